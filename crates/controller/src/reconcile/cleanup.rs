//! Stops, releases and deletes workloads. A refusal here is retried for ever, and never changes an outcome.

use std::mem;

use taskaction_cluster::Key;
use taskaction_lifecycle::{
    Cleanup, Fault,
    reconcile::{can_postpone, cleanup_due, handles_to_cancel, needs_live_read, without_handle},
};
use taskaction_plugins::{Plugin, Workload};

use super::{AT_ONCE, Next, Reconciler, State, now, view_of};
use crate::action::Action;

/// A workload that needs cleanup.
struct Due<'a> {
    plugin: &'a dyn Plugin,
    workload: Workload,
    steps: Cleanup,
    needs_live_read: bool,
    can_postpone: bool,
}

impl Reconciler {
    pub(super) async fn clean_up(&self, key: &Key, state: &mut State) -> Next {
        // A reconcile for another reason, such as a label that Flyte has set, does not end the wait.
        let has_waited = mem::take(&mut state.has_postponed_cleanup) && !self.queue.is_postponed(key);
        let mut action = self.actions.get(key);
        if let Some(action) = &action
            && self.cancel_by_handle(action, state).await?
        {
            return AT_ONCE;
        }
        let mut due = self.due(key, action.as_deref(), state);
        if due.iter().any(|due| due.needs_live_read) {
            action = self.actions.read_live(key).await?;
            due = self.due(key, action.as_deref(), state);
        }
        state.has_postponed_cleanup =
            !due.is_empty() && due.iter().all(|due| due.can_postpone) && !has_waited && state.errors == 0;
        let mut result = Ok(());
        for Due { plugin, workload, steps, .. } in due.iter().filter(|_| !state.has_postponed_cleanup) {
            if let Err(refusal) = take_steps(*plugin, workload, *steps).await {
                self.report_refused_cleanup(action.as_deref(), &workload.key.name, &refusal, state.errors);
                result = Err(refusal);
            }
        }
        result?;
        let workloads = self.plugins.workloads(key);
        // No watch event reports our own writes, and the action may be waiting for exactly those.
        let has_changed = |due: &Due<'_>| workloads.iter().all(|(_, workload)| *workload != due.workload);
        if action.is_some_and(|action| action.is_active()) && due.iter().any(has_changed) {
            return AT_ONCE;
        }
        let stopping = workloads.iter().filter(|(_, workload)| !workload.stopped);
        Ok(stopping.filter_map(|(plugin, workload)| plugin.abort_again_in(workload)).min())
    }

    fn due(&self, key: &Key, action: Option<&Action>, state: &mut State) -> Vec<Due<'_>> {
        let subject = action.map(|action| action.subject(&self.targets)).unwrap_or_default();
        let status = action
            .and_then(|action| action.status.as_ref().ok())
            .map(|stored| self.completed(&subject, stored, state));
        let action = action.map(|action| action.view(&subject, &self.policy, status.as_deref()));
        let assess = |(plugin, workload)| {
            let (action, view) = (action.as_ref(), view_of(&workload));
            let steps = Some(cleanup_due(action, &view, now())).filter(|steps| steps.is_due())?;
            Some(Due {
                needs_live_read: needs_live_read(action, &view),
                can_postpone: can_postpone(action, &view),
                plugin,
                workload,
                steps,
            })
        };
        self.plugins.workloads(key).into_iter().filter_map(assess).collect()
    }

    /// Cancels one workload outside Kubernetes, and removes its handle from status. False if none is due.
    async fn cancel_by_handle(&self, action: &Action, state: &mut State) -> Result<bool, Fault> {
        let Ok(stored) = &action.status else { return Ok(false) };
        let subject = action.subject(&self.targets);
        let status = self.completed(&subject, stored, state);
        let Some(record) = handles_to_cancel(&action.view(&subject, &self.policy, Some(&status))).next()
        else {
            return Ok(false);
        };
        let (plan, plugin) =
            self.plan(action, &status).map_err(|failure| Fault::invalid_spec(failure.message))?;
        if let Err(refusal) = plugin.cancel(&plan.task, record.handle.as_deref().unwrap_or_default()).await {
            self.report_refused_cleanup(Some(action), &record.workload, &refusal, state.errors);
            return Err(refusal);
        }
        self.write_status(action, &without_handle(status.clone().into_owned(), &record.workload), state)
            .await?;
        Ok(true)
    }
}

/// A step that is refused does not hold up the others.
async fn take_steps(plugin: &dyn Plugin, workload: &Workload, steps: Cleanup) -> Result<(), Fault> {
    let stopped = if steps.stop { plugin.abort(workload).await } else { Ok(()) };
    let released = if steps.release { plugin.finalize(workload).await } else { Ok(()) };
    let removed = if steps.remove { plugin.remove(workload).await } else { Ok(()) };
    stopped.and(released).and(removed)
}
