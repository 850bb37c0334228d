//! How a workload is stopped: gently first, because that keeps its logs, and then by deleting it.

use std::time::Duration;

/// How long a gentle stop may have no effect, on top of the Pods' termination grace period.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// How far stopping a workload has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopProgress {
    /// Nobody has asked it to stop. `can_ask` is false if its kind has no gentle way, or if that way
    /// would keep no log.
    Live {
        can_ask: bool,
    },
    /// It was asked to stop, or has finished and is stopping its Pods by itself.
    Asked {
        is_overdue: bool,
    },
    /// It is being deleted, and its Pods with it.
    Deleting,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopStep {
    /// Ask it to stop. If the API server refuses that, delete it.
    Ask,
    Delete,
}

impl StopProgress {
    /// What to do now to a workload that must not keep running.
    pub fn next_step(self) -> Option<StopStep> {
        match self {
            Self::Live { can_ask: true } => Some(StopStep::Ask),
            Self::Live { can_ask: false } | Self::Asked { is_overdue: true } => Some(StopStep::Delete),
            Self::Asked { is_overdue: false } | Self::Deleting | Self::Stopped => None,
        }
    }
}
