use std::time::Duration;

use taskaction_api::Timestamp;

use crate::{Cause, Failure, Fault};

/// What came of looking at, or launching, the current run's workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observation {
    /// It does not exist. For a workload that once did, a live read has confirmed this.
    Absent,
    Seen(Report),
    /// The look failed, which says nothing about the workload.
    Unreadable(Fault),
    /// It could not be launched.
    Refused(Fault),
}

/// A plugin's account of a workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub state: State,
    /// Nothing of it runs, or will.
    pub stopped: bool,
    /// It has stopped, or will without being asked.
    pub winding_down: bool,
    /// Look again after this long, since no watch will tell of the next change.
    pub recheck_after: Option<Duration>,
}

impl Report {
    /// The report of a workload that stops when it has ended, and is watched.
    pub fn new(state: State) -> Self {
        let stopped = matches!(state, State::Ended { .. });
        Self { stopped, winding_down: stopped, state, recheck_after: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It has no place to run yet. A cause marks a wait that is more than routine.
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
    /// Something else took it away: `at` is when that began, if known.
    Lost {
        at: Option<Timestamp>,
        cause: Cause,
        message: String,
    },
}

impl State {
    /// An end with no exit code, which says nothing new of the start.
    pub fn ended(at: Timestamp, outcome: Outcome) -> Self {
        Self::Ended { started_at: None, at, exit_code: None, outcome }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed(Failure),
}
