//! One pass over one action: observe, decide, act.

mod drive;
mod holds;
mod report;
mod store;
mod tidy;

use std::{borrow::Cow, collections::HashMap, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use taskaction_api::{TaskActionStatus, Timestamp};
use taskaction_cluster::{Cache, Collection, Key};
use taskaction_flyte::Flyte;
use taskaction_lifecycle::{Decision, Effect, Fault, Observation, Policy, decide, rebuilt};
use taskaction_plugins::{Registry, fault};
use tokio::time::Instant;

use self::{drive::drive, store::Draft};
use crate::{Targets, action::Action, events::Events, metrics::Metrics, queue::Queue};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub struct Reconciler {
    pub api: Collection,
    pub actions: Cache<Action>,
    pub plugins: Registry,
    pub flyte: Flyte,
    pub targets: Arc<Targets>,
    pub policy: Policy,
    pub queue: Arc<Queue>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub memories: Mutex<HashMap<Key, Memory>>,
}

/// What one reconcile leaves for the next. Losing it costs time or a request, never a promise.
#[derive(Default)]
pub struct Memory {
    draft: Option<Box<Draft>>,
    /// A write failed, so the cache may be behind the server.
    doubt: bool,
    /// The stored target was chosen in this term, and nothing has been sent there since.
    untouched_target: bool,
    /// A release was left for when the queue is idle.
    postponed: bool,
    /// Reconciles in a row that ended in an error.
    errors: u32,
}

impl Reconciler {
    /// Returns when to reconcile again if nothing changes before.
    pub async fn reconcile(&self, key: &Key) -> Option<Duration> {
        let started = Instant::now();
        let mut memory = self.memories.lock().remove(key).unwrap_or_default();
        let advanced = self.advance(key, &mut memory).await;
        let tidied = self.tidy(key, &mut memory).await;
        let followed = self.follow_up(key, &mut memory).await;
        let mut again = [&advanced, &followed].into_iter().filter_map(|step| *step.as_ref().ok()?).min();
        if let Err(error) = advanced.and(tidied).and(followed) {
            let pause = LONGEST_RETRY.min(FIRST_RETRY * (1 << memory.errors.min(16)));
            tracing::warn!(error = error.message, retry_in = ?pause, "reconcile failed");
            self.metrics.reconcile_errors.inc();
            memory.errors = memory.errors.saturating_add(1);
            again = again.into_iter().chain([pause.mul_f64(1.0 + fastrand::f64() / 4.0)]).min();
        } else {
            memory.errors = 0;
        }
        if memory.draft.is_some()
            || memory.errors > 0
            || memory.doubt
            || memory.postponed
            || memory.untouched_target
        {
            self.memories.lock().insert(key.clone(), memory);
        }
        self.metrics.reconcile_seconds.observe(started.elapsed().as_secs_f64());
        again
    }

    async fn advance(&self, key: &Key, memory: &mut Memory) -> Result<Option<Duration>, Fault> {
        let (draft, untouched_target) = (memory.draft.take(), mem::take(&mut memory.untouched_target));
        let action = if memory.doubt { self.reread(key).await? } else { self.cached(key) };
        memory.doubt = false;
        let Some(action) = action.filter(|action| !action.is_deleting()) else { return Ok(None) };
        let Some(action) = self.hold(action, memory).await? else { return Ok(Some(Duration::ZERO)) };
        let stored = match &action.status {
            Ok(status) => self.with_lost_record(&action, status),
            Err(problem) => {
                self.report_undecodable(&action, problem);
                return Ok(None);
            }
        };
        let draft = draft.filter(|draft| draft.builds_on(&action));
        let (mut decision, plugin) =
            self.step(&action, draft.as_ref().map_or(&stored, |draft| &draft.status), untouched_target).await;
        if let Some(flytes) =
            action.as_flytes().filter(|it| it.spec.task_template.is_some() && !stored.is_final())
        {
            self.flyte.dress(&flytes, &mut decision.status, now());
        }
        let (effect, wake_at) = (decision.effect, decision.wake_at);
        memory.untouched_target = effect == Some(Effect::ChooseTarget);
        let write_in = self.store(&action, decision, plugin, draft, memory).await?;
        if effect == Some(Effect::DeleteAction) && !memory.doubt {
            self.api.delete(key, &action.uid, "Background").await.map_err(|error| fault(&error))?;
        }
        Ok(wake_at.map(time_until).into_iter().chain(write_in).min())
    }

    /// Also returns the name of the plugin that was asked.
    async fn step(
        &self,
        action: &Action,
        status: &TaskActionStatus,
        untouched_target: bool,
    ) -> (Decision, &'static str) {
        let without_plugin =
            |observation| (decide(&action.subject(), status, observation, &self.policy, now()), "none");
        if status.is_final() {
            return without_plugin(Observation::Absent);
        }
        if let Some(condition) = action.as_flytes().filter(|it| it.spec.condition_spec.is_some()) {
            return match self.flyte.condition(&condition, status, now()) {
                Ok(_) if condition.subject.abort => without_plugin(Observation::Absent),
                Ok(decision) => (decision, "none"),
                Err(invalid) => without_plugin(Observation::Refused(invalid)),
            };
        }
        match action
            .task(&self.flyte, &self.targets)
            .and_then(|task| Ok((self.plugins.plugin_for(&task.work)?, task)))
        {
            Ok((plugin, task)) => {
                (drive(plugin, &task, status, &self.policy, untouched_target).await, plugin.name())
            }
            Err(invalid) => without_plugin(Observation::Refused(invalid)),
        }
    }

    /// Flyte's services write status back without the fields that they do not know.
    fn with_lost_record<'a>(
        &self,
        action: &Action,
        stored: &'a TaskActionStatus,
    ) -> Cow<'a, TaskActionStatus> {
        let workloads =
            if stored.attempt_history.is_empty() { self.plugins.workloads(&action.key) } else { Vec::new() };
        let own = workloads
            .into_iter()
            .map(|(_, workload)| workload)
            .filter(|workload| workload.action_uid == action.uid);
        let latest = own.max_by_key(|workload| (workload.run.attempt, workload.run.launch));
        latest
            .and_then(|latest| rebuilt(stored, &latest.run, latest.stopped, now()))
            .map_or(Cow::Borrowed(stored), Cow::Owned)
    }

    fn cached(&self, key: &Key) -> Option<Arc<Action>> {
        self.actions.get(key).map(|found| found.value)
    }

    async fn reread(&self, key: &Key) -> Result<Option<Arc<Action>>, Fault> {
        self.actions.read_live(key).await.map_err(|error| fault(&error))
    }
}

/// To the millisecond, which survives being stored.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

fn time_until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}
