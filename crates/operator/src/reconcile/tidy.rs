//! Stops and releases workloads. What is owed follows from stored status alone, so it survives a
//! crash at any point, and a refusal here never changes an outcome.

use std::mem;

use taskaction_api::TaskActionStatus;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Cleanup, Fault, cleanup, current_run};
use taskaction_plugins::{Plugin, Workload};

use super::{Memory, Reconciler, now};
use crate::action::Action;

impl Reconciler {
    pub(super) async fn tidy(&self, key: &Key, memory: &mut Memory) -> Result<(), Fault> {
        let (mut workloads, was_postponed) = (self.plugins.workloads(key), mem::take(&mut memory.postponed));
        let mut action = self.cached(key);
        workloads.retain(|(_, workload)| self.owed(action.as_deref(), workload).is_due());
        // A cache that is behind must not cost anyone their work.
        if workloads.iter().any(|(_, workload)| !accounts_for(action.as_deref(), workload)) {
            action = self.reread(key).await?;
        }
        // In a burst, results that are still to be written go before finalizers that only hold old ones.
        let is_over = action
            .as_ref()
            .is_some_and(|action| action.status.as_ref().is_ok_and(TaskActionStatus::is_final));
        let can_wait =
            is_over && !workloads.is_empty() && workloads.iter().all(|(_, workload)| !workload.needs_abort);
        memory.postponed = can_wait && !was_postponed && memory.errors == 0;
        if memory.postponed {
            return Ok(());
        }
        let mut result = Ok(());
        for (plugin, workload) in &workloads {
            if let Err(refusal) = settle(*plugin, workload, self.owed(action.as_deref(), workload)).await {
                self.report_refused_cleanup(action.as_deref(), workload, &refusal, memory.errors);
                result = Err(refusal);
            }
        }
        result
    }

    fn owed(&self, action: Option<&Action>, workload: &Workload) -> Cleanup {
        let owner = action.filter(|action| action.uid == workload.action_uid && !action.is_deleting());
        let owed = match owner.map(|action| (action, &action.status)) {
            Some((action, Ok(stored))) => {
                let status = self.with_lost_record(action, stored);
                let current = current_run(&action.placed(&self.targets), &status, &self.policy, now());
                cleanup(&status, &current, &workload.run)
            }
            Some((_, Err(_))) => Cleanup::default(),
            None => workload.owed_without_action(action.is_some_and(|action| action.has_finalizer("orphan"))),
        };
        workload.outstanding(owed)
    }
}

fn accounts_for(action: Option<&Action>, workload: &Workload) -> bool {
    action.filter(|action| action.uid == workload.action_uid).is_some_and(|action| {
        let status = action.status.as_ref();
        let recorded = status.is_ok_and(|status| {
            status.attempt_history.iter().any(|record| record.workload == workload.key.name)
        });
        action.is_deleting() || recorded || status.is_ok_and(TaskActionStatus::is_final)
    })
}

/// One refusal does not hold up the other steps.
async fn settle(plugin: &dyn Plugin, workload: &Workload, owed: Cleanup) -> Result<(), Fault> {
    let stopped = if owed.stop { plugin.abort(workload).await } else { Ok(()) };
    let released = if owed.release { plugin.finalize(workload).await } else { Ok(()) };
    let removed = if owed.remove { plugin.remove(workload).await } else { Ok(()) };
    stopped.and(released).and(removed)
}
