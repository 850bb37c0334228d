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
    /// It is being deleted, was asked to stop, or has finished and is stopping its Pods by itself.
    Stopping {
        is_overdue: bool,
    },
    Stopped,
}

impl StopProgress {
    /// Whether a workload that must not keep running needs a request now. Unless it can be asked, it is deleted.
    pub fn needs_request(self) -> bool {
        matches!(self, Self::Live { .. } | Self::Stopping { is_overdue: true })
    }
}
