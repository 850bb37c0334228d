//! One reconcile of one action. Each step is in a module of its own, in this order:
//!
//! 1. `finalizers` adds the finalizers that the action needs before anything is launched.
//! 2. `advance` observes the workload, decides, and launches.
//! 3. `store` writes the decided status, and `report` then logs and counts what happened.
//! 4. `cleanup` stops and releases the workloads that the stored status no longer needs.
//! 5. `finalizers` tells the action's frontend, and removes the finalizers that are no longer needed.
//!
//! Steps 4 and 5 run even if an earlier one failed, and also when the action no longer exists. Only a
//! `Retry-After` from the API server puts off every step.

mod advance;
mod cleanup;
mod concurrency;
mod finalizers;
mod health;
mod report;
mod state;
mod store;

use std::{borrow::Cow, sync::Arc, time::Duration};

use parking_lot::Mutex;
use taskaction_api::{TaskActionStatus, Timestamp};
use taskaction_cluster::Key;
use taskaction_lifecycle::{
    Fault, Policy, Subject,
    reconcile::{Inputs, WorkloadView},
    slots::Slots,
};
use taskaction_plugins::{Registry, Workload, fault};
use tokio::time::Instant;

use self::state::State;
pub use self::{finalizers::WORKLOADS_FINALIZER, state::States};
use crate::{
    Frontend, Metrics, Targets,
    actions::Actions,
    events::Events,
    queue::{Queue, Requeue},
};

/// The result of a step: when the action needs another reconcile, if nothing changes before.
type Next = Result<Option<Duration>, Fault>;

const AT_ONCE: Next = Ok(Some(Duration::ZERO));

enum Step {
    Open,
    Advance,
    CleanUp,
    FollowUp,
}

pub struct Reconciler {
    pub queue: Arc<Queue>,
    pub actions: Actions,
    pub plugins: Registry,
    pub frontends: Vec<Arc<dyn Frontend>>,
    pub targets: Arc<Targets>,
    pub policy: Policy,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub states: States,
    /// By namespace and concurrency key, and then by action.
    pub slots: Mutex<Slots<Key, Key>>,
}

impl Reconciler {
    pub async fn reconcile(&self, key: &Key) -> Requeue {
        let (started, mut state) = (Instant::now(), self.states.take(key));
        let was_postponed = state.has_postponed_cleanup;
        let mut steps = Vec::with_capacity(4);
        for step in [Step::Open, Step::Advance, Step::CleanUp, Step::FollowUp] {
            let next = match (state.hold_left(), step) {
                (Some(pause), _) => Ok(Some(pause)),
                (None, Step::Open) => self.actions.open(key).await.map(|()| None),
                (None, Step::Advance) => self.advance(key, &mut state).await,
                (None, Step::CleanUp) => self.clean_up(key, &mut state).await,
                (None, Step::FollowUp) => self.follow_up(key, &mut state).await,
            };
            state.hold_for(next.as_ref().err().and_then(|fault| fault.retry_after));
            steps.push(next);
        }
        let mut after = steps.iter().filter_map(|step| *step.as_ref().ok()?).min();
        if let Some(error) = steps.into_iter().find_map(Result::err) {
            let pause = state.count_error();
            tracing::warn!(error = error.message, retry_in = ?pause, "reconcile failed");
            self.metrics.reconcile_errors.inc();
            after = after.into_iter().chain([pause]).min();
        } else if state.hold_left().is_none() {
            state.errors = 0;
        }
        self.update_slot(key);
        let action = self.actions.get(key);
        let requeue = Requeue {
            after: after.max(state.hold_left()),
            at_low_priority: state.has_postponed_cleanup && !was_postponed,
            has_pending_status: state.pending.is_some(),
            is_large: action.as_ref().is_some_and(|action| action.is_large),
        };
        if action.is_none_or(|action| !action.is_active() || action.controls.suspend) {
            self.plugins.iter().for_each(|plugin| plugin.forget(key));
        }
        self.actions.close(key);
        self.states.keep(key, state);
        self.metrics.reconcile_seconds.observe(started.elapsed().as_secs_f64());
        requeue
    }

    /// The stored status, with a record of any workload that exists but that it does not list.
    fn completed<'a>(
        &self,
        subject: &Subject,
        stored: &'a TaskActionStatus,
        state: &mut State,
    ) -> Cow<'a, TaskActionStatus> {
        let workloads = self.plugins.workloads(&Key::new(&subject.namespace, &subject.name));
        let views: Vec<_> = workloads.iter().map(|(_, workload)| view_of(workload)).collect();
        state.lifecycle.complete(&Inputs::new(subject, &self.policy), stored, &views, now())
    }

    async fn delete(&self, key: &Key, uid: &str) -> Result<(), Fault> {
        self.actions.api.delete(key, uid, "Background").await.map(drop).map_err(|error| fault(&error))
    }
}

fn view_of(workload: &Workload) -> WorkloadView<'_> {
    WorkloadView {
        uid: &workload.uid,
        action_uid: &workload.action_uid,
        run: &workload.run,
        stopped: workload.stopped,
        needs_abort: workload.needs_abort,
        needs_finalize: workload.needs_finalize,
        deletion_policy: workload.deletion_policy,
    }
}

/// The time in whole milliseconds, so that a status reads back exactly as it was written.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

fn time_until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}
