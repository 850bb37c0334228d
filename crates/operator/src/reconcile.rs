//! One pass over one action. What follows the status write depends on stored status alone.
//!
//! ```text
//! hold ──> drive: observe, decide, launch ──> store ──> tidy ──> follow up
//! ```

mod drive;
mod holds;
mod memory;
mod report;
mod store;
mod tidy;

use std::{borrow::Cow, mem, sync::Arc, time::Duration};

use taskaction_api::{TaskActionStatus, Timestamp};
use taskaction_cluster::{Cache, Collection, Key};
use taskaction_flyte::Flyte;
use taskaction_lifecycle::{Decision, Effect, Fault, Observation, Policy, decide, rebuilt};
use taskaction_plugins::{Registry, fault};
use tokio::time::Instant;

pub use self::memory::Memories;
use self::{drive::drive, memory::Memory};
use crate::{
    Targets,
    action::{Action, Intent},
    events::Events,
    metrics::Metrics,
    queue::Again,
};

/// Labels the metrics of an action that no plugin was asked about.
const NO_PLUGIN: &str = "none";

pub struct Reconciler {
    pub api: Collection,
    pub actions: Cache<Action>,
    pub plugins: Registry,
    pub flyte: Flyte,
    pub targets: Arc<Targets>,
    pub policy: Policy,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub memories: Memories,
}

impl Reconciler {
    pub async fn reconcile(&self, key: &Key) -> Again {
        let (started, mut memory) = (Instant::now(), self.memories.take(key));
        let advanced = self.advance(key, &mut memory).await;
        let tidied = self.tidy(key, &mut memory).await;
        let followed = self.follow_up(key, &mut memory).await;
        let mut after = [&advanced, &followed].into_iter().filter_map(|step| *step.as_ref().ok()?).min();
        if let Err(error) = advanced.and(tidied).and(followed) {
            let pause = memory.count_error();
            tracing::warn!(error = error.message, retry_in = ?pause, "reconcile failed");
            self.metrics.reconcile_errors.inc();
            after = after.into_iter().chain([pause]).min();
        } else {
            memory.errors = 0;
        }
        let again = Again { after, as_chore: memory.postponed };
        self.memories.keep(key, memory);
        self.metrics.reconcile_seconds.observe(started.elapsed().as_secs_f64());
        again
    }

    /// Takes the action one step, and stores that. Returns when the next is due.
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
        if let Some(flytes) = action.as_flytes().filter(|_| !stored.is_final()) {
            self.flyte.dress(&flytes, &mut decision.status, now());
        }
        let (effect, wake_at) = (decision.effect, decision.wake_at);
        memory.untouched_target = effect == Some(Effect::ChooseTarget);
        let write_in = self.store(&action, decision, plugin, draft, memory).await?;
        if effect == Some(Effect::DeleteAction) && !memory.doubt {
            self.delete(&action).await?;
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
            |observation| (decide(&action.subject(), status, observation, &self.policy, now()), NO_PLUGIN);
        if status.is_final() {
            return without_plugin(Observation::Absent);
        }
        match action.intent(&self.flyte, &self.targets) {
            Ok(Intent::Run(task)) => match self.plugins.plugin_for(&task.work) {
                Ok(plugin) => {
                    (drive(plugin, &task, status, &self.policy, untouched_target).await, plugin.name())
                }
                Err(unclaimed) => without_plugin(Observation::Refused(unclaimed)),
            },
            Ok(Intent::Await(_)) if action.subject().abort => without_plugin(Observation::Absent),
            Ok(Intent::Await(condition)) => (condition.decide(status, now()), NO_PLUGIN),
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

    async fn delete(&self, action: &Action) -> Result<(), Fault> {
        self.api.delete(&action.key, &action.uid, "Background").await.map(drop).map_err(|error| fault(&error))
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
