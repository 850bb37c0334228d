//! The state machine. A [`Step`] carries one decision through the modules below, each of which
//! owns one part of the failure policy.

mod ending;
mod holds;
mod launch;
mod limits;
mod starting;
mod system_failures;
mod targets;
mod workload;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{Phase, TaskActionStatus, Timestamp, Waiting, condition};

use crate::{
    Cause, Controls, Failure, Fault, Observation, Observed, Policy, Run, Stage, State, Subject, Verdict,
    after, code, current_run, health, reconcile::Inputs, status,
};

/// The next status of an action, and what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub status: TaskActionStatus,
    pub effect: Option<Effect>,
    /// When to decide again if nothing changes before.
    pub wake_at: Option<Timestamp>,
    /// What to report in logs, metrics and Events once `status` is stored.
    pub notes: Vec<Note>,
}

impl Decision {
    /// The decision to change nothing.
    pub fn keeping(status: TaskActionStatus) -> Self {
        Self { status, effect: None, wake_at: None, notes: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Launch the current run, and decide again on the answer.
    Launch,
    /// The decided status names a new target, or takes a concurrency slot. It must be stored before the launch.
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

/// An [`Observation`] that keeps the extra facts of [`Observed`].
#[expect(clippy::large_enum_variant, reason = "it is passed on once, and never stored")]
pub(crate) enum Input {
    Absent,
    Seen(Observed),
    Unreadable(Fault),
    Refused(Fault),
    /// The action cannot go on, whatever its workload does.
    Fatal(Failure),
}

impl From<Observation> for Input {
    fn from(observation: Observation) -> Self {
        match observation {
            Observation::Absent => Self::Absent,
            Observation::Seen(report) => Self::Seen(report.into()),
            Observation::Unreadable(fault) => Self::Unreadable(fault),
            Observation::Refused(fault) => Self::Refused(fault),
        }
    }
}

/// Takes one step for an action, given what was observed of its [`current_run`].
pub fn decide(
    subject: &Subject,
    status: &TaskActionStatus,
    observation: Observation,
    policy: &Policy,
    now: Timestamp,
) -> Decision {
    step(&Inputs::new(subject, policy), status, observation.into(), now)
}

pub(crate) fn step(inputs: &Inputs<'_>, status: &TaskActionStatus, input: Input, now: Timestamp) -> Decision {
    let Inputs { subject, policy, controls, has_slot, .. } = *inputs;
    let mut step = Step {
        subject,
        policy,
        controls,
        has_slot,
        now,
        run: current_run(subject, status, policy, now),
        status: status.clone(),
        effect: None,
        wake_at: None,
        notes: Vec::new(),
    };
    if !status.is_final() {
        step.advance(input);
        step.show_ignored_field(inputs.ignored_field);
        health::set_conditions(&mut step.status, now);
    }
    if step.status.is_final() {
        step.expire();
    }
    Decision { status: step.status, effect: step.effect, wake_at: step.wake_at, notes: step.notes }
}

struct Step<'a> {
    subject: &'a Subject,
    policy: &'a Policy,
    controls: &'a Controls,
    has_slot: bool,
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
    fn advance(&mut self, input: Input) {
        let has_no_attempts = matches!(&input, Input::Seen(it) if matches!(it.report.state, State::Paused { .. } | State::Resolved(_)));
        if !has_no_attempts {
            self.status.attempts = self.status.attempts.max(1);
        }
        self.end_hold_if_over();
        let mut is_unreachable = false;
        match input {
            Input::Fatal(failure) => self.fail(failure),
            Input::Refused(fault) => self.refused(fault),
            // Nothing is created on one of several targets before status names it, so nothing is missed.
            // Nor is anything created while the action is held.
            Input::Unreadable(_)
                if self.run.stage == Stage::Unlaunched
                    && (self.must_choose_target() || self.is_held() || self.controls.suspend) =>
            {
                self.absent();
            }
            Input::Unreadable(fault)
                if self.run.stage == Stage::Unlaunched && fault.cause == Cause::Throttled =>
            {
                if self.pause_is_over() {
                    self.apply_verdict(Fault { verdict: Verdict::Wait, ..fault });
                }
            }
            Input::Unreadable(fault) if self.run.stage == Stage::Unlaunched => self.launch_failed(&fault),
            Input::Unreadable(fault) => {
                is_unreachable = true;
                self.workload_unreachable(&fault);
            }
            Input::Absent => {
                self.workload_reachable();
                self.absent();
            }
            Input::Seen(observed) => {
                self.workload_reachable();
                self.seen(observed);
            }
        }
        if !self.status.is_final() && self.subject.abort {
            self.abort();
        }
        // Work that we cannot see is not given up, since nothing could stop it now.
        if !self.status.is_final() && self.controls.suspend && !is_unreachable {
            self.suspend();
        }
        // Work that we cannot see may have finished in time.
        if !self.status.is_final() && !is_unreachable {
            self.enforce_limits();
        }
    }

    fn show_ignored_field(&mut self, problem: Option<&Fault>) {
        let (is_ignored, why) = match problem {
            Some(problem) => (true, (code::INVALID_SPEC, problem.message.as_str())),
            None if self.status.true_condition(condition::FIELD_IGNORED).is_some() => {
                (false, ("Corrected", ""))
            }
            None => return,
        };
        status::set_condition(&mut self.status, condition::FIELD_IGNORED, is_ignored, why, self.now);
    }

    fn is_waiting_for(&self, cause: Cause) -> bool {
        self.status.waiting.as_ref().is_some_and(|waiting| waiting.cause == cause.name())
    }

    fn show(&mut self, phase: Phase, message: &str) {
        self.status.waiting = None;
        status::set_phase(&mut self.status, phase, phase.reason(), message, self.now);
    }

    /// Shows a wait, and returns when it began. Only its first message is kept: a scheduler or a
    /// kubelet rewords the same cause often, and each rewording would cost a write.
    fn wait(&mut self, phase: Phase, cause: Cause, message: &str) -> Timestamp {
        if let Some(since) =
            self.status.waiting.as_ref().filter(|it| it.cause == cause.name()).map(|it| it.since.0)
        {
            // With several Pods, one can go on waiting for the same cause while the phase changes.
            if self.status.reason() != phase.reason() {
                self.announce_wait(phase, cause, message);
            }
            return since;
        }
        self.announce_wait(phase, cause, message);
        self.notes.push(Note::Waiting { cause, message: message.to_owned() });
        self.now
    }

    fn announce_wait(&mut self, phase: Phase, cause: Cause, message: &str) {
        let same = self.status.waiting.take().filter(|waiting| waiting.cause == cause.name());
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

    /// Lengthens a pause that is shorter than the server's `Retry-After`.
    fn pause_at_least(&mut self, retry_after: Option<Duration>) {
        if let (Some(due), Some(least)) = (&mut self.status.next_attempt_at, retry_after) {
            due.0 = due.0.max(after(self.now, least));
        }
    }

    /// Makes the next workload wait for a slot, and start from the first target.
    fn start_over(&mut self) {
        self.status.admitted = false;
        self.forget_targets();
    }

    fn queued_at(&self) -> Timestamp {
        self.status.queued_at.as_ref().map_or(self.subject.created_at, |time| time.0)
    }
}
