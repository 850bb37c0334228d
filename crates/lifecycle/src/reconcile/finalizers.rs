//! When an action needs a finalizer of ours.
//!
//! Most never do: their workloads have owner references, so the garbage collector deletes them with the
//! action. That does not reach another namespace, another cluster, or work outside Kubernetes.

use std::time::Duration;

use taskaction_api::Timestamp;

use super::ActionView;
use crate::after;

/// How long deleting an action waits for workloads on other targets, or for a frontend. Workloads that
/// are left then are deleted when their target is next seen.
const DELETION_PATIENCE: Duration = Duration::from_mins(1);

/// What is known of an action's work that the garbage collector cannot reach.
#[derive(Clone, Copy, Default)]
pub struct Elsewhere {
    /// One of its targets is in another namespace or cluster, or its plugin stores a handle.
    pub may_launch: bool,
    /// It has a workload on such a target, or has used one that cannot be watched now.
    pub may_have_workloads: bool,
}

impl ActionView<'_> {
    /// For an action that is being deleted: when our finalizers are removed, whatever is left undone.
    pub fn deletion_deadline(&self) -> Option<Timestamp> {
        // A handle is lost with the action, so cancelling it gets the whole tolerance.
        let tolerance = self.policy.outage_tolerance;
        let patience = if self.has_handle() { tolerance } else { DELETION_PATIENCE.min(tolerance) };
        self.deleted_at.map(|at| after(at, patience))
    }

    pub fn needs_workloads_finalizer(&self, elsewhere: Elsewhere, now: Timestamp) -> bool {
        let will_launch = self.deleted_at.is_none() && self.status.is_none_or(|status| !status.is_final());
        self.deletion_deadline().is_none_or(|deadline| now < deadline)
            && ((elsewhere.may_launch && will_launch) || elsewhere.may_have_workloads || self.has_handle())
    }

    fn has_handle(&self) -> bool {
        self.status.is_some_and(|status| status.attempt_history.iter().any(|record| record.handle.is_some()))
    }
}
