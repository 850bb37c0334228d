//! Derives the state of a workload such as a Job from the object itself and from its member Pods.
//!
//! The object's status gives the outcome. The Pods give everything else: why it cannot start, why it
//! failed, and whether it has stopped. Each Pod's [`State`] comes from the same code that judges a
//! workload which is a single Pod.

use std::{collections::BTreeSet, time::Duration};

use taskaction_api::Timestamp;

use crate::{Cause, Failure, Fault, Outcome, Report, State, Verdict, after};

/// An object that fails this soon after one of its Pods was lost is taken to have failed because of it.
const LOSS_TO_FAILURE: Duration = Duration::from_mins(2);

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
    /// How many Pods its controller has counted as failed, for a kind whose success rests on its Pods' phases.
    pub failed_pods: Option<usize>,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct Member {
    pub name: String,
    pub state: State,
    pub stopped: bool,
    pub has_run: bool,
    /// Its phase is `Succeeded`, which is also the phase of a killed Pod whose containers exited 0.
    pub looks_successful: bool,
    /// See [`Report::start_step`].
    pub start_step: Option<Cause>,
    /// The object's outcome is this Pod's, and its controller never replaces it.
    pub is_primary: bool,
    /// The latest failure of a container that the kubelet restarts, as a [`State::Ended`].
    pub last_crash: Option<State>,
    /// Its termination message, if it has succeeded.
    pub result: Option<String>,
}

/// What the members have shown so far. Their controller may delete them before it reports an outcome.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub has_run: bool,
    /// The name and the end of the first Pod that failed by itself.
    first_failure: Option<(String, State)>,
    /// When we last saw a Pod that was evicted, pre-empted or lost with its node, and its state.
    last_loss: Option<(Timestamp, State)>,
    primary_loss: Option<State>,
    /// The names of the lost Pods that look successful.
    false_successes: BTreeSet<String>,
    /// A kubelet's rejection of a Pod.
    rejection: Option<State>,
}

impl History {
    pub fn add(&mut self, members: &[Member], now: Timestamp) {
        self.has_run |= members.iter().any(|member| member.has_run);
        let failures = members.iter().flat_map(|member| {
            [&member.state]
                .into_iter()
                .chain(&member.last_crash)
                .map(move |state| (member, state))
        });
        let failures = failures.filter_map(|(member, state)| match state {
            State::Ended {
                at,
                outcome: Outcome::Failed(_),
                ..
            } => Some((*at, &member.name, state)),
            _ => None,
        });
        if let Some((_, name, state)) = failures.min_by_key(|(at, name, _)| (*at, *name)) {
            self.first_failure
                .get_or_insert_with(|| (name.clone(), state.clone()));
        }
        for member in members {
            match &member.state {
                State::Lost { .. } if member.is_primary => self.primary_loss = Some(member.state.clone()),
                // A controller deletes its own Pods when it fails, so a plain delete explains nothing.
                State::Lost { cause, .. } if *cause != Cause::Deleted => {
                    self.last_loss = Some((now, member.state.clone()));
                    self.false_successes
                        .extend(member.looks_successful.then(|| member.name.clone()));
                }
                State::Refused(_) => self.rejection = Some(member.state.clone()),
                _ => {}
            }
        }
    }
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
}

/// The state of the whole workload. `history` must already include `members`.
pub fn combine(parent: &Parent, members: &[Member], history: &History, now: Timestamp) -> Report {
    // An outcome never proves a stop: no Pod may be able to run, and none may be able to appear.
    let stopped = parent.creates_no_pods && members.iter().all(|member| member.stopped);
    let (state, obstacle) = match (&parent.state, &history.primary_loss) {
        // A killed Pod can exit 0, which its controller then reports as a success.
        (State::Ended { .. } | State::Running { .. } | State::Queued { cause: None, .. }, Some(loss)) => {
            (loss.clone(), None)
        }
        (
            State::Ended {
                outcome: Outcome::Succeeded,
                ..
            },
            _,
        ) if let Some((_, loss)) = &history.last_loss
            && parent
                .failed_pods
                .is_some_and(|failed| failed < history.false_successes.len()) =>
        {
            (loss.clone(), None)
        }
        (
            State::Ended {
                outcome: Outcome::Failed(_),
                ..
            }
            | State::Running { .. }
            | State::Queued { cause: None, .. },
            _,
        ) if let Some(rejection) = history.rejection.as_ref().filter(|_| !history.has_run) => {
            (rejection.clone(), None)
        }
        // Some controllers give up at the first refusal of a Pod.
        (
            State::Ended {
                outcome: Outcome::Failed(_),
                ..
            },
            _,
        ) if let Some(denial) = parent
            .refusal
            .as_ref()
            .filter(|it| it.verdict == Verdict::Denied && !history.has_run) =>
        {
            (State::Refused(denial.clone()), None)
        }
        (
            State::Ended {
                at,
                outcome: Outcome::Failed(failure),
                ..
            },
            _,
        ) if failure.retryable => (explain_failure(*at, failure, history, now), None),
        (State::Running { .. } | State::Queued { cause: None, .. }, _) => progress(parent, members, history),
        (state, _) => (state.clone(), None),
    };
    let start_step = members.iter().find_map(|member| member.start_step);
    Report {
        stopped,
        winding_down: parent.creates_no_pods,
        pods_started: history.has_run,
        obstacle,
        start_step,
        result: result_of(members),
        ..Report::new(state)
    }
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
        .max_by_key(|member| (member.is_primary, ended_at(member)))?
        .result
        .clone()
}

fn explain_failure(at: Timestamp, failure: &Failure, history: &History, now: Timestamp) -> State {
    match (&history.first_failure, &history.last_loss) {
        (
            Some((
                pod,
                State::Ended {
                    started_at,
                    exit_code,
                    outcome: Outcome::Failed(of_the_pod),
                    ..
                },
            )),
            _,
        ) => {
            let failure = Failure {
                cause: Some(Cause::Code(of_the_pod.fixed_code())),
                message: format!(
                    "{}; in Pod {pod}, {}",
                    failure.message.trim_end_matches('.'),
                    of_the_pod.message
                ),
                needs_memory: of_the_pod.needs_memory.clone(),
                ..failure.clone()
            };
            State::Ended {
                started_at: *started_at,
                at,
                exit_code: *exit_code,
                outcome: Outcome::Failed(failure),
            }
        }
        (_, Some((seen_at, loss))) if now <= after(*seen_at, LOSS_TO_FAILURE) => loss.clone(),
        _ => State::ended(at, Outcome::Failed(failure.clone())),
    }
}

/// The state of a workload that has not ended, and what delays a part of it.
fn progress(parent: &Parent, members: &[Member], history: &History) -> (State, Option<(Cause, String)>) {
    let has_live_member = members.iter().any(|member| !member.stopped);
    // A denial will never change. Any other refusal must not end Pods that did get created.
    if let Some(refusal) = parent
        .refusal
        .as_ref()
        .filter(|it| it.verdict == Verdict::Denied || !has_live_member)
    {
        return (State::Refused(refusal.clone()), None);
    }
    let stuck = members.iter().filter_map(|member| {
        let mut state = member.state.clone();
        let (grace, cause, message) = match &mut state {
            State::Blocked {
                cause,
                message,
                grace,
                ..
            } => {
                *message = format!("in Pod {}, {message}", member.name);
                (*grace, *cause, message.clone())
            }
            State::Queued {
                cause: Some(cause),
                message,
            } => (Duration::MAX, *cause, message.clone()),
            _ => return None,
        };
        Some((grace, cause, message, state))
    });
    // The same cause must be chosen each time, or its grace period would start again.
    let obstacle = match stuck.min_by_key(|(grace, cause, ..)| (*grace, cause.name())) {
        Some((.., state)) if !history.has_run => return (state, None),
        Some((_, cause, message, _)) => Some((cause, message)),
        None => parent.refusal.as_ref().map(|refusal| {
            let cause = if refusal.verdict == Verdict::Wait {
                refusal.cause
            } else {
                Cause::SystemFailure
            };
            (cause, refusal.message.clone())
        }),
    };
    let is_on_a_node =
        |member: &&Member| matches!(member.state, State::Initializing { .. } | State::Running { .. });
    let state = match (&parent.state, members.iter().find(is_on_a_node)) {
        (
            State::Queued { .. },
            Some(Member {
                state: starting @ State::Initializing { .. },
                ..
            }),
        ) => starting.clone(),
        (State::Queued { .. }, Some(member)) => State::Initializing {
            message: format!("Pod {} is starting", member.name),
        },
        // Short Pods can end before their controller has reported a start. That is no return to the queue.
        (State::Queued { .. }, None)
            if !members.is_empty() && members.iter().all(|member| member.looks_successful) =>
        {
            State::Initializing {
                message: "its Pods have succeeded, and its controller has yet to say so".to_owned(),
            }
        }
        (state, _) => state.clone(),
    };
    (state, obstacle)
}
