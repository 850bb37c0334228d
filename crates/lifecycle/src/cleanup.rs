//! What is owed to an action's workloads once status has moved on from them.

use taskaction_api::TaskActionStatus;

use crate::{Run, Stage, code};

/// What is owed to one of an action's workloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cleanup {
    /// Nothing of it may keep running.
    pub stop: bool,
    /// Status has all that it needs from it, so it may disappear.
    pub release: bool,
    /// It goes altogether, logs and all.
    pub remove: bool,
}

impl Cleanup {
    pub fn is_due(self) -> bool {
        self.stop || self.release || self.remove
    }
}

/// `status` must be stored, not merely decided: a result is recorded before its source may go.
pub fn cleanup(status: &TaskActionStatus, current: &Run, workload: &Run) -> Cleanup {
    let is_current =
        !status.is_final() && (&current.name, &current.target) == (&workload.name, &workload.target);
    Cleanup {
        stop: !is_current || matches!(current.stage, Stage::Stopping { .. }),
        release: !is_current,
        // What we lost sight of has a result that status does not tell, and would only mislead.
        remove: status.error_state.as_ref().is_some_and(|error| error.code == code::TARGET_UNREACHABLE),
    }
}
