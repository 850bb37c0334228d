//! What to stop and release. It follows from stored status alone, so any replica can finish it.

use taskaction_api::{AttemptRecord, TaskActionStatus, Timestamp};

use super::{ActionView, WorkloadView};
use crate::{Cleanup, DeletionPolicy, cleanup, current_run};

/// The steps that `workload` still needs. `action` is the action of the name that it refers to.
pub fn cleanup_due(action: Option<&ActionView<'_>>, workload: &WorkloadView<'_>, now: Timestamp) -> Cleanup {
    let owner =
        action.filter(|action| action.subject.uid == workload.action_uid && action.deleted_at.is_none());
    let wanted = match owner.map(|action| (action, action.status)) {
        Some((_, Some(status))) if is_impostor(status, workload) => {
            Cleanup::without_action(DeletionPolicy::Disowned, false)
        }
        Some((action, Some(status))) => {
            cleanup(status, &current_run(action.subject, status, action.policy, now), workload.run)
        }
        // Without a status we cannot tell which workload is current, so all are left alone.
        Some((_, None)) => Cleanup::default(),
        None => Cleanup::without_action(
            workload.deletion_policy,
            action.is_some_and(|action| action.is_orphaning),
        ),
    };
    wanted.outstanding(workload.deletion_policy, workload.needs_abort, workload.needs_finalize)
}

/// Whether `workload` has the name and labels of one that we created, but another UID.
fn is_impostor(status: &TaskActionStatus, workload: &WorkloadView<'_>) -> bool {
    record_of(status, workload)
        .and_then(|record| record.uid.as_deref())
        .is_some_and(|uid| uid != workload.uid)
}

fn record_of<'a>(status: &'a TaskActionStatus, workload: &WorkloadView<'_>) -> Option<&'a AttemptRecord> {
    let run = workload.run;
    status
        .attempt_history
        .iter()
        .rfind(|record| (&record.workload, &record.target) == (&run.name, &run.target))
}

/// Our cached action may be stale. It must be read again before we stop a workload that it does not list.
pub fn needs_live_read(action: Option<&ActionView<'_>>, workload: &WorkloadView<'_>) -> bool {
    action.filter(|action| action.subject.uid == workload.action_uid).is_none_or(|action| {
        let is_listed =
            |status: &TaskActionStatus| status.is_final() || record_of(status, workload).is_some();
        action.deleted_at.is_none() && !action.status.is_some_and(is_listed)
    })
}

/// Whether this cleanup may wait until the queue is idle. In a burst, writing the results of other
/// actions is more urgent than removing the finalizer from a Pod whose result is stored.
pub fn can_postpone(action: Option<&ActionView<'_>>, workload: &WorkloadView<'_>) -> bool {
    let status = action.filter(|action| action.deleted_at.is_none()).and_then(|action| action.status);
    !workload.needs_abort && status.is_some_and(TaskActionStatus::is_final)
}

/// The records of workloads outside Kubernetes that must be cancelled, each by its handle.
pub fn handles_to_cancel<'a>(action: &ActionView<'a>) -> impl Iterator<Item = &'a AttemptRecord> + use<'a> {
    let is_deleting = action.deleted_at.is_some();
    let records = action.status.into_iter().flat_map(|status| &status.attempt_history);
    records.filter(move |record| record.handle.is_some() && (is_deleting || record.finished_at.is_some()))
}

/// The status to store once `workload` has been cancelled.
pub fn without_handle(mut status: TaskActionStatus, workload: &str) -> TaskActionStatus {
    status
        .attempt_history
        .iter_mut()
        .filter(|record| record.workload == workload)
        .for_each(|record| record.handle = None);
    status
}
