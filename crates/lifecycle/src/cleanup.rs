//! Which workloads must be stopped, released or deleted.

use taskaction_api::TaskActionStatus;

use crate::{Run, Stage, code};

/// What must be done to one of an action's workloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cleanup {
    /// Stop everything of it that still runs.
    pub stop: bool,
    /// Remove our finalizer, because status has recorded the result.
    pub release: bool,
    /// Delete it, and with it its logs.
    pub remove: bool,
}

/// What happens to a workload when its action is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionPolicy {
    /// Kubernetes' garbage collector deletes it, or it is being deleted already.
    Collected,
    /// The operator must delete it, because it is in another namespace or cluster than its action.
    Ours,
    /// It stays, as after `kubectl delete --cascade=orphan`.
    Disowned,
}

impl Cleanup {
    pub fn is_due(self) -> bool {
        self.stop || self.release || self.remove
    }

    /// The cleanup of a workload whose action is gone or being deleted. `orphaning` is true while a
    /// delete with `--cascade=orphan` is in progress.
    pub fn without_action(policy: DeletionPolicy, orphaning: bool) -> Self {
        Self { stop: !orphaning && policy != DeletionPolicy::Disowned, release: true, remove: true }
    }

    /// The steps that have not been done yet, and that the garbage collector will not do for us.
    pub fn outstanding(self, policy: DeletionPolicy, needs_abort: bool, needs_finalize: bool) -> Self {
        let remove = self.remove && policy == DeletionPolicy::Ours;
        Self { stop: self.stop && needs_abort && !remove, release: self.release && needs_finalize, remove }
    }
}

/// The cleanup of `workload`, given the action's `current` run.
///
/// `status` must be the stored one: a workload may go only once its result is safe in etcd.
pub fn cleanup(status: &TaskActionStatus, current: &Run, workload: &Run) -> Cleanup {
    let is_current =
        !status.is_final() && (&current.name, &current.target) == (&workload.name, &workload.target);
    Cleanup {
        stop: !is_current || matches!(current.stage, Stage::Stopping { .. }),
        release: !is_current,
        // The action failed without learning this workload's result, so keeping it would only mislead.
        remove: status.error_state.as_ref().is_some_and(|error| error.code == code::TARGET_UNREACHABLE),
    }
}
