//! What a plugin reports about a workload.

use std::time::Duration;

use taskaction_api::{Amounts, MemberFindings, Timestamp};
use taskaction_items::Progress;

use crate::{Cause, Failure, Fault};

/// The state of a workload, and whether it has stopped. These are separate facts: a Job can have
/// failed while some of its Pods still run. Build one from [`Report::new`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct Report {
    pub state: State,
    /// None of its containers is running or can start.
    pub stopped: bool,
    /// It has stopped, or will without being asked.
    pub winding_down: bool,
    pub stop_request: StopRequest,
    /// Its record has been closed, but it turns out to have ended before anyone could stop it.
    pub is_own_end: bool,
    /// Its Pod is being deleted, but had exited before that. Its final phase, which is yet to come, may not show this.
    pub exited_before_delete: bool,
    /// The node of its Pod, or of the member that was lost.
    pub node: Option<String>,
    /// Observe it again after this long, because no watch will report its next change.
    pub recheck_after: Option<Duration>,
    /// The UID of the workload's object, which status then records.
    pub uid: Option<String>,
    /// The id of a job outside Kubernetes, by which the plugin finds it again. Status stores it at once.
    pub handle: Option<String>,
    /// For a workload with member Pods: one of them has been running.
    pub pods_started: bool,
    /// What status must keep of those Pods. It comes back as [`crate::Run::members`].
    pub members: Option<Box<MemberFindings>>,
    /// Too few of them are running for it to go on, and that is more than the gap between two.
    pub is_idle: bool,
    /// Some have finished their share of the work, which a new workload would repeat.
    pub has_finished_shards: bool,
    /// It can be suspended and resumed, and then keeps those shards.
    pub can_suspend: bool,
    /// It is a Pod of several containers, which must all succeed.
    pub awaits_all_containers: bool,
    /// Why a part of the workload cannot start. This is shown in status, and fails nothing.
    pub obstacle: Option<(Cause, String)>,
    /// What a workload that is [`State::Initializing`] is busy with. Status shows it if that takes long.
    pub start_step: Option<Cause>,
    /// What a workload that has succeeded leaves for `status.result`.
    pub result: Option<String>,
    /// What the runner has left in its Pod's termination message.
    pub progress: Option<Box<Progress>>,
    pub image: Option<Image>,
    /// What its Pods request at present.
    pub requests: Amounts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub name: Box<str>,
    /// Empty until it has been pulled.
    pub digest: Box<str>,
}

impl Report {
    /// A report for work that leaves nothing running once it has ended, and that needs no polling.
    pub fn new(state: State) -> Self {
        let stopped = matches!(state, State::Ended { .. });
        Self {
            state,
            stopped,
            winding_down: stopped,
            stop_request: StopRequest::Unknown,
            is_own_end: false,
            exited_before_delete: false,
            node: None,
            recheck_after: None,
            uid: None,
            handle: None,
            pods_started: false,
            members: None,
            is_idle: false,
            has_finished_shards: false,
            can_suspend: false,
            awaits_all_containers: false,
            obstacle: None,
            start_step: None,
            result: None,
            progress: None,
            image: None,
            requests: Amounts::default(),
        }
    }
}

/// Whether a workload has been told to stop. Its node is not blamed for the time before that, nor for its grace period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopRequest {
    Unknown,
    NotSent,
    Sent { grace_ends_at: Timestamp },
}

/// What came of asking a plugin to observe, check or launch the current run's workload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "it lives for one reconcile")]
pub enum Observation {
    /// It does not exist. For a workload that once did, a live read has confirmed this.
    Absent,
    Seen(Report),
    /// The read failed, so the state of the workload is unknown.
    Unreadable(Fault),
    /// It could not be launched.
    Refused(Fault),
    /// The launch was not sent, because too many are in flight. The action is woken when its turn comes.
    NoTurn,
    /// The action cannot go on, whatever its workload does.
    Fatal(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// The action is an array, which has children in place of a workload.
    Array(Box<crate::array::ArrayReport>),
    /// Ends an action that was [`Self::Paused`]. `Ok` has the message of its success.
    Resolved(Result<String, Failure>),
}

impl State {
    /// An end with no exit code and no time of the start.
    pub fn ended(at: Timestamp, outcome: Outcome) -> Self {
        Self::Ended {
            started_at: None,
            at,
            exit_code: None,
            outcome,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed(Failure),
}
