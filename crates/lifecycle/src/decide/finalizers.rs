//! When an action needs a finalizer of ours.
//!
//! Most never do: their workloads have owner references, so the garbage collector deletes them with the
//! action. That does not reach another namespace, another cluster, or work outside Kubernetes.

use std::time::Duration;

use taskaction_api::{TaskActionStatus, WORKLOADS_FINALIZER};

use crate::{Action, Effect, Plan, Snapshot, after};

/// How long deleting an action waits for workloads on other targets, or for a sink. Workloads that
/// are left then are deleted when their target is next seen.
const DELETION_PATIENCE: Duration = Duration::from_mins(1);

/// The finalizers that an active action lacks. It needs those of sinks only once its status `has_begun`.
pub fn missing(snapshot: &Snapshot, action: &Action, has_begun: bool) -> Vec<&'static str> {
    let may_launch_elsewhere = action.stores_handle
        || action
            .targets
            .iter()
            .any(|target| snapshot.targets_elsewhere.contains_key(&target.name));
    // An aborted child may be being deleted, and can then get no new finalizer.
    if action.is_an_aborted_child() {
        return Vec::new();
    }
    let for_sinks = snapshot.sink_finalizers.iter().copied().filter(|_| has_begun);
    let needed = for_sinks
        .chain(snapshot.first_finalizers.iter().copied())
        .chain((may_launch_elsewhere && !action.is_array).then_some(WORKLOADS_FINALIZER));
    needed.filter(|name| !action.has_finalizer(name)).collect()
}

/// `status` is the stored one.
pub fn follow_up(snapshot: &Snapshot, status: Option<&TaskActionStatus>, plan: &mut Plan) {
    let action = snapshot.action.as_ref();
    let has_job = status.is_some_and(|status| status.attempt_history.iter().any(|it| it.handle.is_some()));
    // A handle is lost with the action, so cancelling its job gets the whole tolerance.
    let tolerance = snapshot.policy.outage_tolerance;
    let patience = if has_job {
        tolerance
    } else {
        DELETION_PATIENCE.min(tolerance)
    };
    let deletion_deadline = action.and_then(|action| Some(after(action.deleted_at?, patience)));
    let awaits_workloads = action.is_some_and(|action| {
        action.has_finalizer(WORKLOADS_FINALIZER)
            && deletion_deadline.is_none_or(|deadline| snapshot.now < deadline)
            && (has_job || status.is_none_or(|status| may_have_workloads_elsewhere(snapshot, action, status)))
    });
    deletion_deadline
        .filter(|_| awaits_workloads)
        .inspect(|time| plan.wake_at(*time, snapshot.now));
    plan.effects.push(Effect::FollowUp {
        deletion_deadline,
        awaits_workloads,
    });
}

/// It may yet launch one, has one, or has used a target that cannot be watched now.
fn may_have_workloads_elsewhere(snapshot: &Snapshot, action: &Action, status: &TaskActionStatus) -> bool {
    let elsewhere = &snapshot.targets_elsewhere;
    let mut used = status
        .attempt_history
        .iter()
        .map(|record| &record.target)
        .chain(&status.target);
    (action.deleted_at.is_none() && !status.is_final())
        || snapshot
            .workloads
            .iter()
            .any(|it| it.belongs_to(action) && elsewhere.contains_key(&it.run.target))
        || used.any(|target| elsewhere.get(target) == Some(&false))
}
