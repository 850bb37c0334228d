//! While a workload exists: its progress, its loss, and the wait for it to stop.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{AttemptRecord, Phase, Timestamp, duration};

use super::{Note, Step, launch::DEFAULT_WAIT};
use crate::{
    Cause, Failure, Fault, Outcome, Report, Stage, State, Verdict, after, code, run::was_lost, status,
};

impl Step<'_> {
    pub(super) fn absent(&mut self) {
        match self.run.stage {
            Stage::Unlaunched => self.launch_when_due(),
            Stage::Launched => {
                self.lost(self.now, Cause::DELETED, &format!("{} no longer exists", self.run.name));
                self.mark_stopped();
            }
            Stage::Stopping { .. } => self.make_way(),
        }
    }

    pub(super) fn seen(&mut self, report: Report) {
        if let Some(pause) = report.recheck_after {
            self.wake_after(pause);
        }
        match self.run.stage {
            Stage::Unlaunched => self.open_record(),
            Stage::Launched => {}
            Stage::Stopping { .. } if self.ended_before_its_loss(&report.state) => self.reopen_record(),
            Stage::Stopping { .. } if report.stopped => return self.make_way(),
            Stage::Stopping { .. } => return self.await_stop(),
        }
        self.follow(report.state);
        if report.stopped {
            self.mark_stopped();
        }
    }

    fn follow(&mut self, state: State) {
        match state {
            State::Queued { cause: None, message } => self.show(Phase::Queued, &message),
            State::Queued { cause: Some(cause), message } => {
                let since = self.wait(Phase::Queued, cause, &message);
                self.leave_if_unschedulable(since, &message);
            }
            State::Initializing { message } => self.show(Phase::Initializing, &message),
            State::Blocked { cause, message, grace, retryable } => {
                let since = self.wait(Phase::Initializing, cause, &message);
                let grace_is_over = self.reached(after(since, grace));
                if !self.leave_if_blocked(cause, &message, grace, grace_is_over) && grace_is_over {
                    let message = self.with_other_targets(message);
                    self.attempt_failed(self.now, Failure { retryable, ..Failure::task(cause.0, message) });
                }
            }
            State::Refused(fault) => self.refused_after_launch(fault),
            State::Running { since } => {
                self.mark_started(since);
                self.end_streak();
                self.show(Phase::Running, &format!("{} is running", self.run.name));
            }
            State::Ended { started_at, at, exit_code, outcome } => {
                if let Some(started_at) = started_at {
                    self.mark_started(started_at);
                }
                self.edit_record(|record| record.exit_code = exit_code);
                match outcome {
                    Outcome::Succeeded => self.succeed(at),
                    Outcome::Failed(failure) => self.attempt_failed(at, failure),
                }
            }
            State::Lost { at, cause, message } => self.lost(at.unwrap_or(self.now), cause, &message),
        }
    }

    /// The verdicts of a launch, for a workload that already exists and so must stop before the next.
    fn refused_after_launch(&mut self, fault: Fault) {
        match fault.verdict {
            // Some of it has run, and the rest follows when there is room.
            Verdict::Wait if self.started_at().is_some() => {}
            // At the last target it keeps its place, instead of being created again for each round.
            Verdict::Wait if !self.has_target_after_this() => {
                let message = self.with_other_targets(fault.message);
                self.wait(Phase::Queued, fault.cause, &message);
            }
            // Once it has run, only the limit on relaunches bounds the cycle.
            Verdict::System if !self.has_choice() || self.started_at().is_some() => {
                self.lost(self.now, fault.cause, &fault.message);
            }
            _ if self.has_choice() => {
                let ends_round = !self.has_target_after_this();
                self.leave(&fault);
                // A round of creates and deletes costs too much to repeat at once.
                if ends_round && !self.status.is_final() && self.status.next_attempt_at.is_none() {
                    self.pause(DEFAULT_WAIT);
                }
            }
            _ => self.apply_verdict(fault),
        }
    }

    fn lost(&mut self, at: Timestamp, cause: Cause, message: &str) {
        self.close_record(at, Some(&Failure::system(code::WORKLOAD_LOST, cause, message)));
        self.setback(cause, message);
        if self.status.is_final() {
            return;
        }
        if self.status.relaunches >= self.policy.max_relaunches {
            let message = format!("lost again after {} relaunches: {message}", self.status.relaunches);
            return self.fail(Failure::system(code::MAX_RELAUNCHES_EXCEEDED, cause, message));
        }
        self.status.relaunches += 1;
        self.forget_targets();
        if self.started_at().is_some() {
            self.status.queued_at = self.status.next_attempt_at.clone();
        }
        self.wake_at(self.now);
    }

    /// A kubelet can report an exit after the delete that it preceded. That result counts.
    fn ended_before_its_loss(&self, state: &State) -> bool {
        let (State::Ended { at, .. }, Some(record)) = (state, self.status.attempt_history.last()) else {
            return false;
        };
        was_lost(record)
            && record.finished_at.as_ref().is_some_and(|lost| at.as_second() < lost.0.as_second())
    }

    fn await_stop(&mut self) {
        let Some(finished) = self.status.attempt_history.last().and_then(|last| last.finished_at.clone())
        else {
            return;
        };
        let (name, tolerance) = (self.run.name.clone(), self.policy.outage_tolerance);
        if self.reached(after(finished.0, tolerance)) {
            let message = format!(
                "{name} was not confirmed stopped within {} and its node is neither gone nor out of \
                 service, so running the task again could run it twice",
                duration::format(tolerance)
            );
            self.fail(Failure::system(code::WORKLOAD_UNCONFIRMED, Cause::NODE_FAILURE, message));
        } else if self.pause_is_over() {
            self.wait(Phase::Queued, Cause::PREVIOUS_WORKLOAD, &format!("waiting for {name} to stop"));
        }
    }

    /// The next run begins with the next step, once this one is stored.
    fn make_way(&mut self) {
        self.mark_stopped();
        if self.started_at().is_some() {
            self.status.queued_at = Some(MicroTime(self.queued_at().max(self.now)));
        }
        self.wake_at(self.now);
    }

    fn open_record(&mut self) {
        status::push_record(&mut self.status, self.run.record(self.now));
        self.status.target = Some(self.run.target.clone());
        self.status.next_attempt_at = None;
        if !self.replaces_lost_workload() {
            self.end_streak();
        }
    }

    fn reopen_record(&mut self) {
        self.status.target = Some(self.run.target.clone());
        self.status.relaunches = self.status.relaunches.saturating_sub(1).max(0);
        self.edit_record(|record| (record.finished_at, record.error, record.stopping) = (None, None, false));
    }

    /// Records the end of the workload in hand, if there is one.
    pub(super) fn close_record(&mut self, at: Timestamp, failure: Option<&Failure>) {
        self.edit_record(|record| {
            if record.finished_at.is_none() {
                record.finished_at = Some(MicroTime(at));
                record.error = failure.map(|failure| failure.to_state_within(status::HISTORY_MESSAGE_LIMIT));
                record.stopping = true;
            }
        });
    }

    pub(super) fn mark_stopped(&mut self) {
        self.edit_record(|record| record.stopping = false);
    }

    fn mark_started(&mut self, at: Timestamp) {
        if self.started_at().is_none() {
            self.edit_record(|record| record.started_at = Some(MicroTime(at)));
            let queued_for = Duration::try_from(at.duration_since(self.queued_at())).unwrap_or_default();
            self.notes.push(Note::Started { queued_for });
        }
    }

    pub(super) fn started_at(&self) -> Option<Timestamp> {
        Some(self.status.attempt_history.last()?.started_at.as_ref()?.0)
    }

    fn edit_record(&mut self, edit: impl FnOnce(&mut AttemptRecord)) {
        if let Some(record) = self.status.attempt_history.last_mut() {
            edit(record);
        }
    }
}
