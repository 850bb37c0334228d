//! The state machine: from a status and one observation to the next status. Each module below has one part
//! of the failure policy.

mod array;
mod batch;
mod ending;
mod launch;
mod limits;
mod parked;
mod starting;
mod stopping;
mod system_failures;
mod targets;
mod workload;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{AttemptRecord, Phase, TaskActionStatus, Timestamp, Waiting, condition, duration};

pub(crate) use self::{
    parked::SUSPENDED,
    starting::{AWAITS_A_CLAIM, CLAIM_PATIENCE},
};
use crate::{
    Action, Cause, Failure, Observation, Policy, Report, Run, Stage, State, after, code, current_run, health,
    is_accepted, status,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Transition {
    pub status: TaskActionStatus,
    /// Present if the current run is to be launched.
    pub launch: Option<Launch>,
    /// When to decide again if nothing changes before.
    pub wake_at: Option<Timestamp>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Launch {
    Now,
    /// The status names a new target or takes a concurrency slot, and so must be stored first.
    AfterWrite,
}

/// What to report in logs, metrics and Events once a status is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    Waiting {
        cause: Cause,
        message: String,
    },
    Started {
        queued_for: Duration,
    },
    SystemFailure {
        cause: Cause,
        message: String,
    },
    CounterReset,
    FailedOver {
        target: String,
        cause: Cause,
        message: String,
    },
    Retrying(Failure),
    Succeeded,
    Failed(Failure),
}

/// `observation` is about the [`current_run`] of `status`. `has_slot` says that the action's concurrency
/// limit has room for it.
pub(crate) fn transition(
    action: &Action,
    policy: &Policy,
    has_slot: bool,
    status: &TaskActionStatus,
    (now, observation): (Timestamp, Observation),
) -> Transition {
    let mut machine = Machine {
        action,
        policy,
        has_slot,
        now,
        run: current_run(action, status, policy, now),
        status: status.clone(),
        launch: None,
        wake_at: None,
        notes: Vec::new(),
    };
    if !status.is_final() {
        machine.take_in(observation);
        machine.show_ignored_field();
        machine.show_default_ttl();
        health::set_conditions(&mut machine.status, now);
        machine.show_columns();
    }
    let Machine {
        status,
        launch,
        wake_at,
        notes,
        ..
    } = machine;
    Transition {
        status,
        launch,
        wake_at,
        notes,
    }
}

struct Machine<'a> {
    action: &'a Action,
    policy: &'a Policy,
    has_slot: bool,
    now: Timestamp,
    /// The run that the observation is about.
    run: Run,
    status: TaskActionStatus,
    launch: Option<Launch>,
    wake_at: Option<Timestamp>,
    notes: Vec<Note>,
}

impl Machine<'_> {
    /// The observation goes first, so that a finished result beats an abort or a time limit.
    fn take_in(&mut self, observation: Observation) {
        let has_no_attempts = matches!(
            observation,
            Observation::Seen(Report {
                state: State::Paused { .. } | State::Resolved(_) | State::Array(_),
                ..
            })
        );
        if !has_no_attempts {
            self.status.attempts = self.status.attempts.max(1);
        }
        self.unpark_if_due();
        let mut is_unreachable = false;
        let can_suspend = matches!(&observation, Observation::Seen(report) if report.can_suspend);
        match observation {
            Observation::Fatal(failure) => self.fail(failure),
            Observation::Refused(fault) => self.refused(fault.before_a_launch()),
            // Nothing is created on one of several targets before status names it, so nothing is missed.
            // Nor is anything created while the action is parked.
            Observation::Unreadable(_)
                if self.run.stage == Stage::Unlaunched
                    && (self.must_choose_target() || self.is_parked() || self.action.suspend) =>
            {
                self.absent();
            }
            Observation::Unreadable(fault)
                if self.run.stage == Stage::Unlaunched
                    && matches!(fault.cause, Cause::Throttled | Cause::PreviousWorkload) =>
            {
                is_unreachable = self.action.is_an_aborted_child();
                if self.pause_is_over() {
                    self.apply_verdict(fault.before_a_launch());
                }
            }
            Observation::Unreadable(fault) if self.run.stage == Stage::Unlaunched => {
                is_unreachable = self.action.is_an_aborted_child();
                self.launch_failed(&fault);
            }
            Observation::Unreadable(fault) => {
                is_unreachable = true;
                self.workload_unreachable(&fault);
            }
            Observation::Absent | Observation::NoTurn => {
                self.workload_reachable();
                self.absent();
            }
            Observation::Seen(report) => {
                self.workload_reachable();
                self.seen(report);
            }
        }
        if !self.status.is_final() && self.action.abort {
            self.abort(is_unreachable);
        }
        // Work that we cannot see is not given up, since nothing could stop it now.
        if !self.status.is_final() && self.action.suspend && !self.action.abort && !is_unreachable {
            self.suspend(can_suspend);
        }
        // Work that we cannot see may have finished in time.
        if !self.status.is_final() && !is_unreachable {
            self.enforce_limits();
        }
    }

    fn show_ignored_field(&mut self) {
        let limit = self.relaunch_limit();
        let above_ceiling = (self.action.limits.max_relaunches > Some(limit))
            .then(|| format!("spec.maxRelaunches: the operator allows at most {limit}, which applies"));
        let problem = self.action.ignored_field.as_ref().map(|problem| &problem.message);
        let (is_ignored, why) = match problem.or(above_ceiling.as_ref()) {
            Some(message) => (true, (code::INVALID_SPEC, message.as_str())),
            None if self.status.true_condition(condition::FIELD_IGNORED).is_some() => {
                (false, ("Corrected", ""))
            }
            None => return,
        };
        status::set_condition(
            &mut self.status,
            condition::FIELD_IGNORED,
            is_ignored,
            why,
            self.now,
        );
    }

    /// Whoever waits for a set of actions must be able to tell that a failed one may have been deleted.
    fn show_default_ttl(&mut self) {
        let ttl = self
            .policy
            .ttl_after_failure
            .filter(|_| self.action.takes_default_ttl());
        if is_accepted(&self.status) {
            self.status.default_failure_ttl = ttl.map(duration::format);
        }
    }

    /// A column of `kubectl get` can only show a field as it is.
    fn show_columns(&mut self) {
        let seconds = |end: Timestamp| {
            end.duration_since(self.action.created_at)
                .as_secs()
                .try_into()
                .unwrap_or(0)
        };
        self.status.duration = self
            .status
            .finished_at()
            .map(|end| duration::format(std::time::Duration::from_secs(seconds(end))));
        self.status.progress = self
            .status
            .array
            .as_ref()
            .map(|items| format!("{}/{}", items.succeeded, items.total));
    }

    fn relaunch_limit(&self) -> i32 {
        self.policy.relaunch_limit(self.action.limits.max_relaunches)
    }

    /// The record of the current workload, unless its end has been recorded.
    fn open_record(&self) -> Option<&AttemptRecord> {
        self.status
            .attempt_history
            .last()
            .filter(|record| record.finished_at.is_none())
    }

    fn has_finished_shards(&self) -> bool {
        self.open_record()
            .is_some_and(|record| record.has_finished_shards)
    }

    fn is_waiting_for(&self, cause: Cause) -> bool {
        self.status
            .waiting
            .as_ref()
            .is_some_and(|waiting| waiting.cause == cause.name())
    }

    fn show(&mut self, phase: Phase, message: &str) {
        self.status.waiting = None;
        status::set_phase(&mut self.status, phase, phase.reason(), message, self.now);
    }

    /// Shows a wait, and returns when it began. Only its first message is kept: a scheduler or a
    /// kubelet rewords the same cause often, and each rewording would cost a write.
    fn wait(&mut self, phase: Phase, cause: Cause, message: &str) -> Timestamp {
        if let Some(since) = self
            .status
            .waiting
            .as_ref()
            .filter(|it| it.cause == cause.name())
            .map(|it| it.since.0)
        {
            // With several Pods, one can go on waiting for the same cause while the phase changes.
            if self.status.reason() != phase.reason() {
                self.announce_wait(phase, cause, message);
            }
            return since;
        }
        self.announce_wait(phase, cause, message);
        self.notes.push(Note::Waiting {
            cause,
            message: message.to_owned(),
        });
        self.now
    }

    fn announce_wait(&mut self, phase: Phase, cause: Cause, message: &str) {
        let same = self
            .status
            .waiting
            .take()
            .filter(|waiting| waiting.cause == cause.name());
        self.show(phase, message);
        self.status.waiting = same.or(Some(Waiting {
            cause: cause.to_string(),
            since: MicroTime(self.now),
        }));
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
        self.status
            .next_attempt_at
            .clone()
            .is_none_or(|time| self.reached(time.0))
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
        self.give_up_slot();
        self.forget_targets();
    }

    fn queued_at(&self) -> Timestamp {
        self.status
            .queued_at
            .as_ref()
            .map_or(self.action.created_at, |time| time.0)
    }
}
