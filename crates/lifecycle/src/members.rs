//! Derives the state of a workload such as a Job from the object itself and from its member Pods.
//!
//! The object's status gives the outcome. The Pods give everything else: why it cannot start, why it
//! failed, and whether it has stopped. Each Pod's [`State`] comes from the same code that judges a
//! workload which is a single Pod. Controllers delete their Pods, so `findings` picks out what status must keep.

mod findings;
mod progress;
mod tally;

use std::time::Duration;

use taskaction_api::{Incident, MemberFindings, Timestamp};

pub use self::tally::{SuccessRule, Tally};
use crate::{Cause, Failure, Fault, Outcome, Report, Run, State, after, code};

/// Kubernetes takes up to this long to notice that a node is silent. The Pods on other nodes may notice sooner.
const NODE_MONITOR_GRACE: Duration = Duration::from_mins(1);

/// The object, as its own status describes it.
#[derive(Clone, Debug)]
pub struct Parent {
    /// `Queued`, `Running`, `Ended` or `Lost`.
    pub state: State,
    /// Its controller will create no more Pods.
    pub creates_no_pods: bool,
    /// We labelled its Pod templates, so its Pods are among those that we watch.
    pub has_visible_pods: bool,
    /// The API server's refusal of one of its Pods, as its controller reports it.
    pub refusal: Option<Fault>,
    pub reading: Reading,
}

/// How the Pods of this object are to be read, according to its kind, its spec and its status.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// It runs as soon as one of its Pods does. Otherwise they first form a cluster.
    pub runs_with_its_pods: bool,
    /// Its controller deletes running Pods only when it ends, restarts or is suspended.
    pub keeps_its_pods: bool,
    /// When it was last resumed. Pods that were deleted before then went with the suspension.
    pub resumed_at: Option<Timestamp>,
    /// What it blames, once it has failed.
    pub blame: Blame,
    pub success: SuccessBasis,
    pub needs: Needs,
}

/// Which of its Pods must run for it to go on. With fewer, those that run only wait for the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Needs {
    /// Its Pods take turns, or we cannot tell.
    #[default]
    AnyPod,
    /// As an engine needs those that coordinate it, and one worker.
    AtLeast(usize),
    /// As the ranks of a training job need each other.
    EveryPod,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Blame {
    #[default]
    Unknown,
    /// A limit of its own, whatever became of its Pods.
    Itself,
    /// A Pod that failed, and that its controller would have kept.
    FailedPod,
    MissingPod,
}

/// What its controller's success rests on. A killed Pod whose containers exit 0 has the phase `Succeeded`.
#[derive(Clone, Debug, Default)]
pub enum SuccessBasis {
    /// Something other than its Pods' phases, or something that we cannot check.
    #[default]
    Other,
    /// Any Pod with that phase counts.
    Phases,
    Counts(Box<Tally>),
}

/// A Pod without which the workload cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primary {
    /// Its exit is the outcome, as with Spark's driver.
    GivesOutcome,
    /// The job lives in it, and its controller deletes it after the end, as with Ray's head.
    HoldsTheJob,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct Member {
    pub name: String,
    pub uid: String,
    pub node: Option<String>,
    pub created_at: Timestamp,
    pub state: State,
    pub stopped: bool,
    pub has_run: bool,
    /// Its phase is `Succeeded`, or may have been before it vanished.
    pub looks_successful: bool,
    /// Its node has stopped answering.
    pub is_out_of_reach: bool,
    /// It is lost, but its phase will never say so, so its controller will not replace it.
    pub is_stranded: bool,
    pub is_deleting: bool,
    /// See [`Report::start_step`].
    pub start_step: Option<Cause>,
    pub primary: Option<Primary>,
    /// How a container ended that the kubelet restarts.
    pub last_crash: Option<State>,
    /// Its termination message, if it has succeeded.
    pub result: Option<String>,
}

impl Member {
    pub fn new(name: &str, state: State) -> Self {
        Self {
            name: name.to_owned(),
            uid: String::new(),
            node: None,
            created_at: Timestamp::UNIX_EPOCH,
            stopped: matches!(state, State::Ended { .. }),
            has_run: matches!(state, State::Ended { .. } | State::Running { .. }),
            looks_successful: is_a_success(&state),
            is_out_of_reach: false,
            is_stranded: false,
            is_deleting: false,
            start_step: None,
            primary: None,
            last_crash: None,
            result: None,
            state,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running { .. })
    }

    pub fn has_succeeded(&self) -> bool {
        is_a_success(&self.state)
    }
}

fn is_a_success(state: &State) -> bool {
    matches!(
        state,
        State::Ended {
            outcome: Outcome::Succeeded,
            ..
        }
    )
}

impl Parent {
    /// Whether its controller's Events should be read for a refusal of its Pods.
    pub fn may_lack_pods(&self, members: &[Member]) -> bool {
        match self.state {
            State::Queued { cause: None, .. } => true,
            State::Running { .. } => self.has_visible_pods && members.iter().all(|member| member.stopped),
            _ => false,
        }
    }

    /// Whether its outcome may rest on a Pod that is gone.
    pub fn may_rest_on_a_missing_pod(&self, members: &[Member]) -> bool {
        let successes = members.iter().filter(|member| member.looks_successful).count();
        match (&self.state, &self.reading.success) {
            (state, SuccessBasis::Counts(tally)) if is_a_success(state) => tally.succeeded > successes,
            (state, _) if is_a_success(state) => successes == 0,
            (state, _) => matches!(state, State::Ended { .. }),
        }
    }

    fn is_under_way(&self) -> bool {
        matches!(
            self.state,
            State::Running { .. } | State::Queued { cause: None, .. }
        )
    }

    fn is_suspended(&self) -> bool {
        matches!(
            self.state,
            State::Queued {
                cause: Some(Cause::Suspended),
                ..
            }
        )
    }
}

/// The state of the whole workload, given what the status of its `run` has kept of earlier Pods.
pub fn combine(parent: &Parent, members: &[Member], run: &Run, now: Timestamp) -> Report {
    let findings = findings::updated(run.members.as_deref(), parent, members, now);
    let has_run = run.pods_started || members.iter().any(|member| member.has_run);
    let mut report = if let Some(end) = end_of_the_primary(parent, members, &findings, run) {
        end
    } else if let Some(refusal) = refusal_before_the_start(parent, members).filter(|_| !has_run) {
        Report::new(State::Refused(refusal.clone()))
    } else {
        match &parent.state {
            State::Ended {
                at,
                outcome: Outcome::Succeeded,
                ..
            } => match tally::false_success(parent, members, &findings) {
                Some(killed) => blamed_on(killed, *at, "its controller took a killed Pod for a success"),
                None => Report::new(parent.state.clone()),
            },
            State::Ended {
                at,
                outcome: Outcome::Failed(failure),
                ..
            } if failure.retryable => explain_failure(parent, members, &findings, (*at, failure), now),
            _ if parent.is_under_way() => progress::report(parent, members),
            state => Report::new(state.clone()),
        }
    };
    // An outcome never proves a stop: no Pod may be able to run, and none may be able to appear.
    report.stopped = parent.creates_no_pods && members.iter().all(|member| member.stopped);
    report.winding_down = parent.creates_no_pods;
    report.pods_started = has_run;
    report.is_idle = parent.is_suspended()
        || (parent.is_under_way()
            && parent.has_visible_pods
            && progress::lacks_pods(parent, members, report.obstacle.is_some()));
    report.has_finished_shards = tally::has_finished_shards(parent, members, &findings);
    report.start_step = members.iter().find_map(|member| member.start_step);
    report.result = result_of(members);
    // Its recovery shows in no event.
    report.recheck_after = report
        .recheck_after
        .or(findings.loss.as_ref().map(|_| findings::RECOVERY));
    report.members = (findings != MemberFindings::default()).then(|| Box::new(findings));
    report
}

/// The workload is over with its primary Pod, whatever its controller reports or does next.
fn end_of_the_primary(
    parent: &Parent,
    members: &[Member],
    findings: &MemberFindings,
    run: &Run,
) -> Option<Report> {
    let known = findings.primary_uid.as_ref();
    if let Some(uid) = known
        && parent.is_under_way()
        && members.iter().all(|member| member.uid != *uid)
    {
        let message = "the Pod that ran its job no longer exists".to_owned();
        return Some(Report::new(State::Lost {
            at: None,
            cause: Cause::Deleted,
            message,
        }));
    }
    // A container that was restarted while the cluster formed took no job with it.
    let is_before_the_job = |time| run.started_at.is_none_or(|started_at| time < started_at);
    members.iter().find_map(|member| {
        let matters = match member.primary? {
            Primary::GivesOutcome => parent.is_under_way() || matches!(parent.state, State::Ended { .. }),
            Primary::HoldsTheJob => parent.is_under_way() && known == Some(&member.uid),
        };
        let ends_the_job = |state: &&State| match state {
            State::Ended {
                outcome: Outcome::Failed(_),
                at,
                ..
            } => member.primary == Some(Primary::HoldsTheJob) && !is_before_the_job(*at),
            State::Lost { at: Some(at), .. } if member.primary == Some(Primary::HoldsTheJob) => {
                !is_before_the_job(*at)
            }
            state => matches!(state, State::Lost { .. }),
        };
        let state = member.last_crash.iter().chain([&member.state]).find(ends_the_job);
        let incident = findings::incident(member, state.filter(|_| matters)?)?;
        Some(blamed_on(
            &incident,
            findings::time_of(&incident),
            "its job ended with the Pod that ran it",
        ))
    })
}

/// A kubelet's rejection of a Pod, or the refusal at which its controller has given up.
fn refusal_before_the_start<'a>(parent: &'a Parent, members: &'a [Member]) -> Option<&'a Fault> {
    let has_failed = matches!(
        parent.state,
        State::Ended {
            outcome: Outcome::Failed(_),
            ..
        }
    );
    let rejection = members.iter().find_map(|member| match &member.state {
        State::Refused(rejection) if has_failed || parent.is_under_way() => Some(rejection),
        _ => None,
    });
    rejection.or(parent.refusal.as_ref().filter(|_| has_failed))
}

/// The first cause stands: Pods that fail because one of them was lost are part of that loss.
fn explain_failure(
    parent: &Parent,
    members: &[Member],
    findings: &MemberFindings,
    (at, failure): (Timestamp, &Failure),
    now: Timestamp,
) -> Report {
    let lost = |cause, message| {
        Report::new(State::Lost {
            at: None,
            cause,
            message,
        })
    };
    let blame = parent.reading.blame;
    // A rule of its own may have picked out the Pod.
    let named = members
        .iter()
        .filter(|member| member.has_run && failure.message.contains(&member.name));
    let named = named
        .filter_map(|member| findings::incident(member, &member.state))
        .find(|it| !findings::is_a_loss(it));
    let own = named.as_ref().or(findings.failure.as_ref());
    if blame != Blame::Itself {
        if let Some(loss) = &findings.loss {
            return blamed_on(loss, at, &failure.message);
        }
        if let Some(member) = members.iter().find(|member| member.is_out_of_reach) {
            let message = format!("the node of Pod {} stopped answering", member.name);
            return Report {
                node: member.node.clone(),
                ..lost(Cause::NodeFailure, message)
            };
        }
        let has_failed_pod = own.is_some()
            || members
                .iter()
                .any(|it| it.stopped && it.has_run && !it.looks_successful);
        if blame == Blame::MissingPod || (blame == Blame::FailedPod && !has_failed_pod) {
            return lost(
                Cause::Deleted,
                format!(
                    "{}, and the Pod at fault no longer exists",
                    failure.message.trim_end_matches('.')
                ),
            );
        }
        let time_left = Duration::try_from(after(at, NODE_MONITOR_GRACE).duration_since(now)).ok();
        let is_elsewhere = |live: &Member| {
            members
                .iter()
                .any(|other| other.node.is_some() && other.node != live.node)
        };
        if time_left.is_some()
            && members
                .iter()
                .any(|it| it.has_run && !it.stopped && is_elsewhere(it))
        {
            return Report {
                recheck_after: time_left,
                ..Report::new(State::Running { since: at })
            };
        }
    }
    match own {
        Some(incident) => blamed_on(incident, at, &failure.message),
        None => Report::new(parent.state.clone()),
    }
}

/// The end of a workload that is due to this Pod. `what` says how the workload failed.
fn blamed_on(incident: &Incident, at: Timestamp, what: &str) -> Report {
    let Incident {
        pod, cause, message, ..
    } = incident;
    if findings::is_a_loss(incident) {
        let state = State::Lost {
            at: None,
            cause: Cause::named(cause),
            message: message.clone(),
        };
        return Report {
            node: incident.node.clone(),
            ..Report::new(state)
        };
    }
    let cause = code::OF_TASKS
        .into_iter()
        .chain([code::TIMEOUT])
        .find(|code| code == cause);
    let failure = Failure {
        cause: cause.map(Cause::Code),
        needs_memory: incident.needs_memory.clone().into_iter().next(),
        ..Failure::task(
            code::WORKLOAD_FAILED,
            format!("{}; in Pod {pod}, {message}", what.trim_end_matches('.')),
        )
    };
    Report::new(State::Ended {
        started_at: None,
        at,
        exit_code: incident.exit_code,
        outcome: Outcome::Failed(failure),
    })
}

/// That of the primary Pod, or else of the last to leave one.
fn result_of(members: &[Member]) -> Option<String> {
    let ended_at = |member: &Member| {
        if let State::Ended { at, .. } = member.state {
            Some(at)
        } else {
            None
        }
    };
    let with_results = members.iter().filter(|member| member.result.is_some());
    with_results
        .max_by_key(|member| (member.primary.is_some(), ended_at(member)))?
        .result
        .clone()
}
