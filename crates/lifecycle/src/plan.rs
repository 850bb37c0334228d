//! What follows from a snapshot.

use std::time::Duration;

use taskaction_api::{AttemptRecord, TaskActionStatus, Timestamp};

use crate::{Memory, Note, Run};

#[derive(Debug, Default)]
pub struct Plan {
    /// In order. Those after a write of status assume that it has worked.
    pub effects: Vec<Effect>,
    /// Present once the next status has been decided. It replaces the snapshot's memory, and ends its progress.
    pub memory: Option<Memory>,
    /// When to reconcile again, if nothing changes before.
    pub wake_in: Option<Duration>,
}

/// One thing for the controller to do. Each of the first three is the last of its plan: the controller puts
/// the answer into the snapshot, and asks for another plan.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Read the action from the API server, because the cached copy is not enough for what comes next.
    ReadAction,
    AddFinalizers(Vec<&'static str>),
    Ask(Question, Box<Run>),
    WriteStatus(Box<StatusWrite>),
    /// Cancel the job that has this record's handle, and then store [`crate::Snapshot::without_handle`].
    Cancel(Box<AttemptRecord>),
    /// Each workload is given by its index in the snapshot.
    CleanUp(Vec<(usize, Cleanup)>),
    /// Reconcile again when there is no other work. What is left to do can wait until then.
    Postpone,
    DeleteAction,
    /// Delete the unfinished actions that this one has started, which aborts them.
    DeleteChildren,
    /// Tell the sinks of the stored status, and remove the finalizers that are no longer needed.
    FollowUp {
        /// For an action that is being deleted: when our finalizers go, whatever is left undone.
        deletion_deadline: Option<Timestamp>,
        awaits_workloads: bool,
    },
}

/// What the plugin is asked about a run. The answer goes to [`crate::Snapshot::answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Observe,
    /// Whether its target is known to refuse, which takes no request. "No" is [`crate::Observation::Absent`].
    Precheck,
    Launch,
}

#[derive(Debug, Default, PartialEq)]
pub struct StatusWrite {
    pub status: TaskActionStatus,
    pub notes: Vec<Note>,
    /// To be added first.
    pub finalizers: Vec<&'static str>,
    /// For an end: how much longer the write waits for a sink that has not received it.
    pub wait_for_sinks: Duration,
}

/// What must be done to one workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cleanup {
    /// Stop everything of it that still runs.
    pub stop: bool,
    /// Remove our finalizer, because status has recorded the result.
    pub release: bool,
    /// Delete it, and with it its logs.
    pub remove: bool,
    /// Suspend it, or resume it.
    pub set_suspended: Option<bool>,
}

impl Plan {
    pub(crate) fn wake_after(&mut self, pause: Duration) {
        self.wake_in = Some(self.wake_in.map_or(pause, |sooner| sooner.min(pause)));
    }

    pub(crate) fn wake_at(&mut self, time: Timestamp, now: Timestamp) {
        self.wake_after(time.duration_since(now).try_into().unwrap_or_default());
    }
}
