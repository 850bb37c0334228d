//! One reconcile of one action: load a snapshot, decide, execute.
//!
//! `load` fills the snapshot from the caches. `taskaction_lifecycle::decide` turns it into a plan, and `execute`
//! carries that out. Where an answer changes what follows, as that of a launch does, the answer goes into the
//! snapshot and the decision is made again.

mod carry_over;
mod claims;
mod execute;
mod family;
mod load;
mod report;
mod write;

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use taskaction_api::Timestamp;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Effect, Failure, Fault, Plan, Policy, Snapshot, decide};
use taskaction_plugin::{Plugin, Task, Watches};
use taskaction_targets::AdmissionQueue;
use tokio::time::Instant;

use self::{carry_over::CarryOver, load::ActionSpec};
use crate::{
    Handlers, Metrics,
    actions::Actions,
    arrays::ArrayPlugin,
    cached::CachedAction,
    events::Events,
    queue::{Queue, Requeue},
};

/// How often an action that needs the whole list of actions looks for it.
const LIST_RECHECK: Duration = Duration::from_secs(2);

/// What all reconciles share.
pub struct Reconciler {
    pub queue: Arc<Queue>,
    pub actions: Arc<Actions>,
    pub arrays: ArrayPlugin,
    pub admission: Arc<AdmissionQueue>,
    pub policy: Policy,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub term: Mutex<Term>,
}

/// What is remembered for one period of leadership.
pub struct Term {
    began: Instant,
    /// Only an action that has left something for its next reconcile has an entry.
    pub carried: HashMap<Key, CarryOver>,
    /// The controller is stopping, so no further create is announced that cannot be repeated.
    pub is_stopping: bool,
    /// The actions for which such a create has been announced, and its answer not stored yet.
    pub unsettled_creates: HashSet<Key>,
}

impl Term {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            carried: HashMap::new(),
            is_stopping: false,
            unsettled_creates: HashSet::new(),
        }
    }
}

struct Reconcile<'a> {
    reconciler: &'a Reconciler,
    handlers: &'a Handlers,
    key: &'a Key,
    snapshot: Snapshot,
    /// The version of the action that the snapshot shows.
    version: Option<Arc<CachedAction>>,
    spec: Option<ActionSpec>,
    /// See [`Self::may_lack_its_array`].
    awaits_its_array: bool,
    /// The action's task and its plugin, or why there is none. Absent if nothing is to be run or cancelled.
    task: Option<Result<(Task, &'a dyn Plugin), Failure>>,
    /// For each workload of the snapshot, the watches that show it.
    watches: Vec<&'a dyn Watches>,
    carried: CarryOver,
    wake_at: Option<Instant>,
    first_error: Option<Fault>,
}

/// How to go on after an effect.
enum Flow {
    Continue,
    DecideAgain,
    Stop,
}

impl Reconciler {
    pub async fn reconcile(&self, key: &Key) -> Requeue {
        let started = Instant::now();
        let mut carried = self.term.lock().carried.remove(key).unwrap_or_default();
        let was_postponed = mem::take(&mut carried.is_postponed);
        let handlers = self.handlers();
        let mut reconcile = Reconcile::from_caches(self, &handlers, key, carried);
        self.admission.with(|admission, _| admission.begin(key));
        if reconcile
            .version
            .as_ref()
            .is_some_and(|action| action.has_ended())
        {
            self.queue.mark_not_urgent(key);
        }
        // The former leader may have written a version that the watch has not shown yet.
        reconcile.snapshot.memory.needs_live_read |= self.actions.cache.is_behind(&key.namespace);
        // A reconcile for another reason, such as a new label, does not end the wait of postponed cleanup.
        reconcile.snapshot.may_postpone &= !was_postponed || self.queue.is_postponed(key);
        let answered = reconcile
            .snapshot
            .status
            .as_ref()
            .and_then(|status| status.observed_generation);
        if !reconcile.is_left_alone() && reconcile.carried.pause_left().is_none() {
            reconcile.run().await;
        }
        reconcile
            .wake_children(answered != reconcile.snapshot.action.as_ref().map(|action| action.generation));
        let requeue = reconcile.finish(was_postponed);
        self.metrics
            .reconcile_seconds
            .observe(started.elapsed().as_secs_f64());
        requeue
    }

    pub fn handlers(&self) -> Arc<Handlers> {
        self.actions.handlers.read().clone()
    }
}

impl Reconcile<'_> {
    /// Whether the action is another executor's. An Event says so once.
    fn is_left_alone(&mut self) -> bool {
        let stored = self.snapshot.action.as_ref().zip(self.snapshot.status.as_ref());
        let mut translators = self.handlers.translators.all.iter();
        let why =
            stored.and_then(|(action, status)| translators.find_map(|it| it.leaves_alone(action, status)));
        let has_said_so = mem::replace(&mut self.carried.is_left_alone, why.is_some());
        if let Some(why) = why.filter(|_| !has_said_so && self.snapshot.active().is_some()) {
            self.warn("LeftAlone", why);
        }
        why.is_some()
    }

    /// An error ends only the part that it belongs to, so workloads are cleaned up even if status cannot be written.
    async fn run(&mut self) {
        if let Err(fault) = self.load().await {
            self.note_error(fault);
        }
        'decide: loop {
            if self.awaits_its_array {
                return self.wake_in(LIST_RECHECK);
            }
            self.read_clocks();
            let Plan {
                effects,
                memory,
                wake_in,
            } = decide(&self.snapshot);
            if let Some(memory) = memory {
                self.snapshot.memory = memory;
                self.snapshot.progress = None;
            }
            wake_in.inspect(|pause| self.wake_in(*pause));
            for effect in effects {
                // A `Retry-After` puts off everything but storing what has been learnt.
                let is_for_status =
                    self.snapshot.progress.is_some() || matches!(effect, Effect::WriteStatus(_));
                if self.carried.pause_left().is_some() && !is_for_status {
                    return;
                }
                match self.execute(effect).await {
                    Flow::Continue => {}
                    Flow::DecideAgain => continue 'decide,
                    Flow::Stop => return,
                }
            }
            return;
        }
    }

    fn finish(mut self, was_postponed: bool) -> Requeue {
        let Reconciler {
            admission,
            metrics,
            term,
            ..
        } = self.reconciler;
        if let Some(error) = self.first_error.take() {
            let pause = self.carried.count_error();
            tracing::warn!(error = error.message, retry_in = ?pause, "reconcile failed");
            metrics.reconcile_errors.inc();
            self.wake_in(pause);
        } else if self.carried.pause_left().is_none() {
            self.carried.errors = 0;
        }
        self.wake_for_overdue_stops();
        self.update_claims();
        admission.with(|admission, _| admission.finish(self.key, self.snapshot.has_announced_a_create()));
        let is_announced = self
            .snapshot
            .active()
            .is_some_and(|(_, status)| status.creating.is_some());
        if !is_announced && !self.snapshot.memory.needs_live_read {
            term.lock().unsettled_creates.remove(self.key);
        }
        let pause = self.carried.pause_left();
        let requeue = Requeue {
            after: pause.or(self.wake_at.map(|time| time - Instant::now())),
            at_low_priority: self.carried.is_postponed && !was_postponed,
            has_pending_status: self.snapshot.memory.draft.is_some(),
            is_large: self.version.is_some_and(|action| action.is_large),
        };
        self.carried.memory = self.snapshot.memory;
        if self.carried != CarryOver::default() {
            term.lock().carried.insert(self.key.clone(), self.carried);
        }
        requeue
    }

    fn read_clocks(&mut self) {
        self.snapshot.now = now();
        self.snapshot.uptime = self.reconciler.term.lock().began.elapsed();
    }

    fn wake_in(&mut self, pause: Duration) {
        // No timer lasts this long, and a longer pause could overflow.
        let time = Instant::now() + pause.min(Duration::from_hours(24));
        self.wake_at = Some(self.wake_at.map_or(time, |sooner| sooner.min(time)));
    }

    fn note_error(&mut self, fault: Fault) {
        self.carried.pause_for(fault.retry_after);
        self.first_error.get_or_insert(fault);
    }
}

/// The time in whole milliseconds, so that a status reads back exactly as it was written.
fn now() -> Timestamp {
    #[cfg(test)]
    let now = taskaction_testbed::wait::now();
    #[cfg(not(test))]
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
