//! What a plugin reports about a workload.

use std::time::Duration;

use taskaction_api::Timestamp;

use crate::{Cause, Failure, Fault};

/// The result of observing, or of launching, the current run's workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observation {
    /// It does not exist. For a workload that once did, a live read has confirmed this.
    Absent,
    Seen(Report),
    /// The read failed, so the state of the workload is unknown.
    Unreadable(Fault),
    /// It could not be launched.
    Refused(Fault),
}

/// The state of a workload, and whether it has stopped. These are separate facts: a Job can have
/// failed while some of its Pods still run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub state: State,
    /// None of its containers is running or can start.
    pub stopped: bool,
    /// It has stopped, or will without being asked.
    pub winding_down: bool,
    /// Observe it again after this long, because no watch will report its next change.
    pub recheck_after: Option<Duration>,
}

impl Report {
    /// A report for work that leaves nothing running once it has ended, and that needs no polling.
    pub fn new(state: State) -> Self {
        let stopped = matches!(state, State::Ended { .. });
        Self { stopped, winding_down: stopped, state, recheck_after: None }
    }
}

/// A [`Report`], with the facts that only some plugins have. Build one with [`From`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observed {
    pub report: Report,
    /// The UID of the workload's object, which status then records.
    pub uid: Option<String>,
    /// What the plugin needs to find a workload outside Kubernetes again. Status stores it at once.
    pub handle: Option<String>,
    /// For a workload with member Pods: one of them has been running.
    pub pods_started: bool,
    /// Why a part of the workload cannot start. This is shown in status, and fails nothing.
    pub obstacle: Option<(Cause, String)>,
    /// What a workload that is [`State::Initializing`] is busy with. Status shows it if that takes long.
    pub start_step: Option<Cause>,
    /// What a workload that has succeeded leaves for `status.result`.
    pub result: Option<String>,
}

impl From<Report> for Observed {
    fn from(report: Report) -> Self {
        Self {
            report,
            uid: None,
            handle: None,
            pods_started: false,
            obstacle: None,
            start_step: None,
            result: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It is not on a node yet. The cause is absent while that is only the usual short delay.
    Queued {
        cause: Option<Cause>,
        message: String,
    },
    Initializing {
        message: String,
    },
    /// It cannot start, and fails if it still cannot after `grace`. The cause is the error's code.
    Blocked {
        cause: Cause,
        message: String,
        grace: Duration,
        retryable: bool,
    },
    Running {
        since: Timestamp,
    },
    /// It was accepted, but what it creates is refused, as a Job's Pods may be.
    Refused(Fault),
    /// It came to an end by itself.
    Ended {
        started_at: Option<Timestamp>,
        at: Timestamp,
        exit_code: Option<i32>,
        outcome: Outcome,
    },
    /// It was evicted, pre-empted or deleted, or its node failed. `at` is when that began, if known.
    Lost {
        at: Option<Timestamp>,
        cause: Cause,
        message: String,
    },
    /// The result was already there, as after a cache hit. The action succeeds with no workload.
    Skipped,
    /// The action has no workload and no attempts, and waits for a signal. Only its deadline applies.
    Paused {
        message: String,
    },
    /// Ends an action that was [`Self::Paused`]. `Ok` has the message of its success.
    Resolved(Result<String, Failure>),
}

impl State {
    /// An end with no exit code and no time of the start.
    pub fn ended(at: Timestamp, outcome: Outcome) -> Self {
        Self::Ended { started_at: None, at, exit_code: None, outcome }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed(Failure),
}
