//! The state machine. A [`Step`] carries one decision through the modules below, each of which
//! owns one part of the failure policy.

mod ending;
mod launch;
mod limits;
mod streak;
mod targets;
mod workload;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{Phase, TaskActionStatus, Timestamp, Waiting};

use crate::{Cause, Failure, Observation, Policy, Run, Stage, Subject, after, current_run, status};

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub status: TaskActionStatus,
    pub effect: Option<Effect>,
    /// When to decide again if nothing changes before.
    pub wake_at: Option<Timestamp>,
    /// What to tell people once `status` is stored.
    pub notes: Vec<Note>,
}

impl Decision {
    /// To do nothing.
    pub fn keeping(status: TaskActionStatus) -> Self {
        Self { status, effect: None, wake_at: None, notes: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Launch the current run, and decide again on the answer.
    Launch,
    /// The decided status names a new target. It must be stored before anything is launched there.
    ChooseTarget,
    /// The action has outlived `ttlSecondsAfterFinished`.
    DeleteAction,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    Waiting { cause: Cause, message: String },
    Started { queued_for: Duration },
    SystemFailure { cause: Cause, message: String },
    CounterReset,
    FailedOver { target: String, cause: Cause, message: String },
    Retrying(Failure),
    Succeeded,
    Failed(Failure),
}

/// Takes one step for an action, given what was observed of its [`current_run`].
pub fn decide(
    subject: &Subject,
    status: &TaskActionStatus,
    observation: Observation,
    policy: &Policy,
    now: Timestamp,
) -> Decision {
    let mut step = Step {
        subject,
        policy,
        now,
        run: current_run(subject, status, policy, now),
        status: status.clone(),
        effect: None,
        wake_at: None,
        notes: Vec::new(),
    };
    if !status.is_final() {
        step.advance(observation);
    }
    if step.status.is_final() {
        step.expire();
    }
    Decision { status: step.status, effect: step.effect, wake_at: step.wake_at, notes: step.notes }
}

struct Step<'a> {
    subject: &'a Subject,
    policy: &'a Policy,
    now: Timestamp,
    /// The run that the observation is about.
    run: Run,
    status: TaskActionStatus,
    effect: Option<Effect>,
    wake_at: Option<Timestamp>,
    notes: Vec<Note>,
}

impl Step<'_> {
    /// The observation goes first, so that a finished result beats an abort or a time limit.
    fn advance(&mut self, observation: Observation) {
        self.status.attempts = self.status.attempts.max(1);
        let mut blind = false;
        match observation {
            Observation::Refused(fault) => self.refused(fault),
            Observation::Unreadable(fault) if self.run.stage == Stage::Unlaunched => {
                self.launch_failed(&fault);
            }
            Observation::Unreadable(fault) => {
                blind = true;
                self.lose_sight(&fault);
            }
            Observation::Absent => {
                self.regain_sight();
                self.absent();
            }
            Observation::Seen(report) => {
                self.regain_sight();
                self.seen(report);
            }
        }
        if !self.status.is_final() && self.subject.abort {
            self.abort();
        }
        // Work that we cannot see may have finished in time.
        if !self.status.is_final() && !blind {
            self.enforce_limits();
        }
    }

    fn show(&mut self, phase: Phase, message: &str) {
        self.status.waiting = None;
        status::set_phase(&mut self.status, phase, phase.reason(), message, self.now);
    }

    /// Shows a wait, and returns when it began. Only its first message is kept: a scheduler or a
    /// kubelet rewords the same cause often, and each rewording would cost a write.
    fn wait(&mut self, phase: Phase, cause: Cause, message: &str) -> Timestamp {
        if let Some(waiting) = self.status.waiting.as_ref().filter(|waiting| waiting.cause == cause.0) {
            return waiting.since.0;
        }
        self.announce_wait(phase, cause, message);
        self.notes.push(Note::Waiting { cause, message: message.to_owned() });
        self.now
    }

    fn announce_wait(&mut self, phase: Phase, cause: Cause, message: &str) {
        let same = self.status.waiting.take().filter(|waiting| waiting.cause == cause.0);
        self.show(phase, message);
        self.status.waiting = same.or(Some(Waiting { cause: cause.to_string(), since: MicroTime(self.now) }));
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(time, |sooner| sooner.min(time)));
    }

    fn wake_after(&mut self, pause: Duration) {
        self.wake_at(after(self.now, pause));
    }

    /// Whether `time` has come. If not, the action is woken when it does.
    fn reached(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.wake_at(time);
        }
        self.now >= time
    }

    fn pause_is_over(&mut self) -> bool {
        self.status.next_attempt_at.clone().is_none_or(|time| self.reached(time.0))
    }

    fn pause(&mut self, length: Duration) {
        self.status.next_attempt_at = Some(MicroTime(after(self.now, length)));
        self.wake_after(length);
    }

    fn queued_at(&self) -> Timestamp {
        self.status.queued_at.as_ref().map_or(self.subject.created_at, |time| time.0)
    }
}
