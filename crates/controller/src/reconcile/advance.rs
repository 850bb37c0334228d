//! Connects the lifecycle's decisions to the plugin that runs the action's work.

use std::time::Duration;

use taskaction_api::{TaskActionStatus, Timestamp};
use taskaction_cluster::Key;
use taskaction_lifecycle::{
    Decision, Effect, Failure, Fault, Observation, Observed, Run, Stage, decide,
    reconcile::{Inputs, Runner, advance, fail, is_accepted},
    refresh_health,
};
use taskaction_plugins::{Plugin, RunContext, Task};

use super::{AT_ONCE, Next, Reconciler, State, now, time_until};
use crate::{
    Queue,
    action::{Action, Plan},
    queue::LaneId,
};

/// The label `plugin` in metrics, for an action that no plugin was asked about.
const NO_PLUGIN: &str = "none";

impl Reconciler {
    /// Takes the action one step further, and stores the result.
    pub(super) async fn advance(&self, key: &Key, state: &mut State) -> Next {
        let pending = state.pending.take();
        let action = if state.lifecycle.needs_live_read {
            self.actions.read_live(key).await?
        } else {
            self.actions.get(key)
        };
        state.lifecycle.needs_live_read = false;
        let Some(action) = action.filter(|action| action.deleted_at.is_none()) else { return Ok(None) };
        let stored = match &action.status {
            Ok(status) => status,
            Err(problem) => {
                self.report_undecodable(&action, problem);
                return Ok(None);
            }
        };
        // The read that began this reconcile has failed, or found another action of this name.
        if action.lacks_parts && !stored.is_final() {
            return Ok(Some(Duration::from_secs(1)));
        }
        let subject = action.subject(&self.targets);
        let pending = pending.filter(|pending| pending.is_based_on(&action));
        self.report_frontends_warning(&action, stored);
        let (decision, plugin, action) = if stored.is_final() {
            self.refresh_final_status(&action, stored, state).await?;
            (decide(&subject, stored, Observation::Absent, &self.policy, now()), NO_PLUGIN, action.clone())
        } else if let Some(ended) = pending.as_ref().filter(|pending| pending.status.is_final()) {
            (Decision::keeping(ended.status.clone()), ended.plugin, action.clone())
        } else {
            let planned = self.plan(&action, pending.as_ref().map_or(stored, |pending| &pending.status));
            let stores_handle = planned.as_ref().is_ok_and(|(plan, plugin)| plugin.stores_handle(&plan.task));
            let Some(current) =
                self.add_finalizers(&action, stores_handle, !stored.conditions.is_empty(), state).await?
            else {
                return AT_ONCE;
            };
            if let Ok((plan, plugin)) = &planned {
                plugin.adopt(&plan.task).await?;
            }
            let status =
                self.completed(&subject, pending.as_ref().map_or(stored, |pending| &pending.status), state);
            let (mut decision, plugin) = match planned {
                Ok((plan, plugin)) => (self.run(&action, &plan, plugin, &status, state).await, plugin.name()),
                Err(failure) => {
                    (fail(&Inputs::new(&subject, &self.policy), &status, failure, now()), NO_PLUGIN)
                }
            };
            // An action that only waits for its turn to launch has nothing to write yet.
            let has_news = !decision.status.conditions.is_empty() || decision.status != *stored;
            if let Some((frontend, action)) = action.frontend(&self.targets).filter(|_| has_news) {
                frontend.decorate(&action, &mut decision.status, now());
            }
            refresh_health(&mut decision.status, action.generation);
            (decision, plugin, current)
        };
        let (effect, wake_at) = (decision.effect, decision.wake_at);
        let write_in = self.store(&action, decision, plugin, pending, state).await?;
        if effect == Some(Effect::DeleteAction) && !state.lifecycle.needs_live_read && state.pending.is_none()
        {
            self.delete(key, &action.uid).await?;
        }
        Ok(wake_at.map(time_until).into_iter().chain(write_in).min())
    }

    /// The action's task, and the plugin that runs it.
    pub(super) fn plan(
        &self,
        action: &Action,
        status: &TaskActionStatus,
    ) -> Result<(Plan, &dyn Plugin), Failure> {
        let has_workload = || {
            self.plugins.workloads(&action.key).iter().any(|(_, workload)| workload.action_uid == action.uid)
        };
        let plan = action.plan(status, &self.targets, is_accepted(status) || has_workload())?;
        let plugin = self.plugins.plugin_for(&plan.task.work)?;
        Ok((plan, plugin))
    }

    async fn run(
        &self,
        action: &Action,
        plan: &Plan,
        plugin: &dyn Plugin,
        status: &TaskActionStatus,
        state: &mut State,
    ) -> Decision {
        let Plan { task, ignored_field, launch_blocker } = plan;
        let inputs = Inputs {
            ignored_field: ignored_field.as_ref(),
            launch_blocker: launch_blocker.as_ref(),
            stores_handle: plugin.stores_handle(task),
            controls: &action.controls,
            has_slot: self.update_slot(&action.key),
            ..Inputs::new(&task.subject, &self.policy)
        };
        let mut runner = PluginRunner { plugin, task, queue: &self.queue, action, status, retry_after: None };
        let decision = advance(&mut runner, &inputs, status, &mut state.lifecycle).await;
        state.hold_for(runner.retry_after);
        decision
    }
}

struct PluginRunner<'a> {
    plugin: &'a dyn Plugin,
    task: &'a Task,
    queue: &'a Queue,
    action: &'a Action,
    status: &'a TaskActionStatus,
    /// The server's `Retry-After` for a read that it refused.
    retry_after: Option<Duration>,
}

impl Runner for PluginRunner<'_> {
    fn now(&self) -> Timestamp {
        now()
    }

    async fn observe(&mut self, run: &Run) -> Result<Option<Observed>, Fault> {
        let record = self.status.attempt_history.last().filter(|_| run.stage != Stage::Unlaunched);
        let context = RunContext::new(self.task, run, record).with_waiting(self.status.waiting.as_ref());
        self.plugin.observe(context).await.inspect_err(|fault| self.retry_after = fault.retry_after)
    }

    fn precheck(&mut self, run: &Run) -> Result<(), Fault> {
        self.plugin.precheck(self.task, run)
    }

    fn may_launch(&mut self, run: &Run) -> bool {
        let Action { key, is_large, .. } = self.action;
        let lane = LaneId {
            namespace: key.namespace.clone(),
            target: run.target.as_str().into(),
            is_for_large_specs: *is_large,
        };
        self.queue.may_launch(key, lane, self.action.rank())
    }

    async fn launch(&mut self, run: &Run) -> Result<Observed, Fault> {
        self.plugin
            .start(
                RunContext::new(self.task, run, None)
                    .with_rank(self.action.rank())
                    .with_inherited(&self.action.inherited),
            )
            .await
    }
}
