//! Which workloads must be stopped, released or deleted. A workload may go only once its result is safe in etcd.

use taskaction_api::{AttemptRecord, RECORD_FINALIZER, TaskActionStatus, Timestamp};

use crate::{
    Cleanup, DeletionPolicy, Effect, Origin, Snapshot, Stage, Workload, after, code, current_run,
    transition::{AWAITS_A_CLAIM, CLAIM_PATIENCE},
};

/// `status` is the stored one.
pub fn effect(snapshot: &Snapshot, status: Option<&TaskActionStatus>) -> Option<Effect> {
    let is_deleting = snapshot
        .action
        .as_ref()
        .is_some_and(|action| action.deleted_at.is_some());
    let mut jobs = status
        .into_iter()
        .flat_map(|status| &status.attempt_history)
        .filter(|it| it.handle.is_some());
    if let Some(record) = jobs.find(|record| is_deleting || record.finished_at.is_some()) {
        return Some(Effect::Cancel(Box::new(record.clone())));
    }
    let all = snapshot
        .workloads
        .iter()
        .map(|workload| steps_left(snapshot, status, workload));
    let due: Vec<_> = all
        .enumerate()
        .filter(|(_, steps)| *steps != Cleanup::default())
        .collect();
    let workloads = || due.iter().filter_map(|(index, _)| snapshot.workloads.get(*index));
    // In a burst, the results of other actions are more urgent than the finalizer of a Pod whose result is stored.
    let can_wait = snapshot.may_postpone
        && !is_deleting
        && status.is_some_and(TaskActionStatus::is_final)
        && workloads().all(|workload| !workload.needs_abort);
    if due.is_empty() {
        None
    } else if !snapshot.is_live && workloads().any(|workload| is_unexpected(snapshot, status, workload)) {
        Some(Effect::ReadAction)
    } else if can_wait {
        Some(Effect::Postpone)
    } else {
        Some(Effect::CleanUp(due))
    }
}

/// The steps that have not been done yet, and that the garbage collector will not do for us.
fn steps_left(snapshot: &Snapshot, status: Option<&TaskActionStatus>, workload: &Workload) -> Cleanup {
    let only_release = Cleanup {
        release: workload.needs_finalize,
        ..Cleanup::default()
    };
    let Origin::Launched { deletion_policy, .. } = workload.origin else {
        return only_release;
    };
    let action = snapshot.action.as_ref();
    let owner = action.filter(|action| workload.belongs_to(action) && action.deleted_at.is_none());
    let wanted = match (owner, status) {
        (Some(_), Some(status)) if is_impostor(status, workload) => return only_release,
        (Some(action), Some(status)) => {
            let current = current_run(action, status, &snapshot.policy, snapshot.now);
            let is_current = !status.is_final() && workload.is_of(&current);
            if !is_current && workload.holds_claims && workload.stopped && lacks_a_claim(status, snapshot.now)
            {
                return Cleanup {
                    remove: true,
                    ..only_release
                };
            }
            Cleanup {
                stop: !is_current || matches!(current.stage, Stage::Stopping { .. }),
                release: !is_current,
                // The action failed without learning this workload's result, so keeping it would only mislead.
                remove: status
                    .error_state
                    .as_ref()
                    .is_some_and(|error| error.code == code::TARGET_UNREACHABLE),
                set_suspended: record_of(status, workload)
                    .filter(|record| is_current && record.finished_at.is_none())
                    .map(|record| record.suspended),
            }
        }
        // Without a status we cannot tell which workload is current, so all are left alone.
        (Some(_), None) => Cleanup::default(),
        (None, _) => {
            // This finalizer is there while a delete with `--cascade=orphan` is in progress.
            let is_orphaning = action.is_some_and(|action| action.has_finalizer("orphan"));
            Cleanup {
                stop: !is_orphaning && deletion_policy != DeletionPolicy::Disowned,
                release: true,
                // Its logs go with it, and may have yet to be archived.
                remove: action
                    .is_none_or(|it| !workload.belongs_to(it) || !it.has_finalizer(RECORD_FINALIZER)),
                set_suspended: None,
            }
        }
    };
    let remove = wanted.remove && deletion_policy == DeletionPolicy::Ours;
    Cleanup {
        stop: wanted.stop && workload.needs_abort && !remove,
        release: wanted.release && workload.needs_finalize,
        remove,
        set_suspended: wanted
            .set_suspended
            .filter(|wanted| *wanted != workload.is_suspended),
    }
}

/// Whether the current Pod has waited too long for the claim of an ephemeral volume. A quota then has no room for it.
fn lacks_a_claim(status: &TaskActionStatus, now: Timestamp) -> bool {
    status.message().contains(AWAITS_A_CLAIM)
        && status
            .waiting
            .as_ref()
            .is_some_and(|waiting| after(waiting.since.0, CLAIM_PATIENCE) <= now)
}

/// Whether `workload` has the name and labels of one that we created, but another UID.
fn is_impostor(status: &TaskActionStatus, workload: &Workload) -> bool {
    record_of(status, workload)
        .and_then(|record| record.uid.as_ref())
        .is_some_and(|uid| *uid != workload.uid)
}

/// Whether the action does not list this workload, which may mean that our copy of the action is stale.
fn is_unexpected(snapshot: &Snapshot, status: Option<&TaskActionStatus>, workload: &Workload) -> bool {
    let is_listed = status.is_some_and(|status| status.is_final() || record_of(status, workload).is_some());
    let owner = snapshot
        .action
        .as_ref()
        .filter(|action| workload.belongs_to(action));
    workload.origin != Origin::Copied && owner.is_none_or(|action| action.deleted_at.is_none() && !is_listed)
}

fn record_of<'a>(status: &'a TaskActionStatus, Workload { run, .. }: &Workload) -> Option<&'a AttemptRecord> {
    status
        .attempt_history
        .iter()
        .rfind(|record| (&record.workload, &record.target) == (&run.name, &run.target))
}
