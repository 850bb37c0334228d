//! How attempts and actions end.

use std::time::Duration;

use taskaction_api::{ExitCodeAction, Phase, Timestamp, condition, duration, reason};

use super::{Machine, Note};
use crate::{Cause, Failure, code, policy::least_retry_pause, status};

impl Machine<'_> {
    pub(super) fn succeed(&mut self, at: Timestamp) {
        self.reset_system_failures();
        self.close_record(at, None);
        let message = match &self.status.array {
            Some(items) => format!("{0} of {0} items succeeded", items.total),
            None => "the task succeeded".to_owned(),
        };
        self.finish(Phase::Success, condition::SUCCEEDED, reason::COMPLETED, &message);
        self.notes.push(Note::Succeeded);
    }

    /// Ends an action that waited for a signal. Such an action has no `pluginPhase`.
    pub(super) fn resolve(&mut self, resolution: Result<String, Failure>) {
        let (kind, why) = match &resolution {
            Ok(message) => (condition::SUCCEEDED, ("Signaled", message.as_str())),
            Err(failure) => (condition::FAILED, (failure.reason, failure.message.as_str())),
        };
        status::set_progress(&mut self.status, false, why, self.now);
        status::set_condition(&mut self.status, kind, true, why, self.now);
        self.status.error_state = resolution
            .as_ref()
            .err()
            .map(|it| it.to_state(status::MESSAGE_LIMIT));
        self.notes
            .push(resolution.map_or_else(Note::Failed, |_| Note::Succeeded));
    }

    /// The task has exited with this code, which `onExitCodes` may give a meaning.
    pub(super) fn exited(&mut self, at: Timestamp, exit_code: Option<i32>, failure: Failure) {
        match self.exit_code_rule(exit_code) {
            Some(ExitCodeAction::Ignore) if failure.retryable => self.run_again(at, failure),
            Some(ExitCodeAction::Fail) => self.attempt_failed(
                at,
                Failure {
                    retryable: false,
                    ..failure
                },
            ),
            _ => self.attempt_failed(at, failure),
        }
    }

    pub(super) fn exit_code_rule(&self, exit_code: Option<i32>) -> Option<ExitCodeAction> {
        let code = exit_code?;
        let mut rules = self.action.on_exit_codes.iter();
        rules
            .find(|rule| rule.values.contains(&code))
            .map(|rule| rule.action)
    }

    pub(super) fn run_again(&mut self, at: Timestamp, failure: Failure) {
        self.reset_system_failures();
        self.close_record(at, Some(&failure));
        if self.status.relaunches >= self.relaunch_limit() {
            let message = format!(
                "failed again after {} relaunches: {}",
                self.status.relaunches,
                failure.marked_message()
            );
            return self.fail(Failure::permanent(code::MAX_RELAUNCHES_EXCEEDED, message));
        }
        self.status.relaunches += 1;
        let message = format!("running again, as onExitCodes says: {}", failure.marked_message());
        self.back_off(least_retry_pause(self.status.relaunches), &message, failure);
    }

    pub(super) fn back_off(&mut self, pause: Duration, message: &str, failure: Failure) {
        self.status.raised_memory.extend(failure.needs_memory.clone());
        self.start_over();
        self.pause(pause);
        self.status.queued_at = self.status.next_attempt_at.clone();
        self.announce_wait(Phase::Queued, Cause::RetryBackoff, message);
        self.notes.push(Note::Retrying(failure));
        self.wake_at(self.now);
    }

    /// The task's own failure: it spends a retry, or ends the action.
    pub(super) fn attempt_failed(&mut self, at: Timestamp, failure: Failure) {
        let repeats = if self.has_finished_shards() {
            ", its finished shards included, as spec.retries allows"
        } else {
            ""
        };
        self.reset_system_failures();
        self.close_record(at, Some(&failure));
        let attempt = self.status.attempts;
        let limits = &self.action.limits;
        if !failure.retryable || attempt > limits.retries {
            return self.fail(failure);
        }
        let pause = limits.retry_pause(attempt);
        self.status.attempts = attempt.saturating_add(1);
        let message = format!(
            "attempt {attempt} failed, retrying after {}{repeats}: {}",
            duration::format(pause),
            failure.marked_message()
        );
        self.back_off(pause, &message, failure);
    }

    /// A child of an array ends only once its work has stopped. Until then it may yet finish items, and another child that
    /// ran them would run them twice.
    pub(super) fn abort(&mut self, is_unreachable: bool) {
        let is_child = self.action.part.is_some();
        let why = if is_child {
            "stopped with its array, or by an abort or a delete"
        } else {
            "stopped by spec.abort"
        };
        let failure = Failure::permanent(code::ABORTED, why).with_reason(reason::ABORTED);
        let last = self.status.attempt_history.last();
        let has_no_work =
            !is_unreachable && last.is_none_or(|record| record.finished_at.is_some() && !record.stopping);
        if !is_child || has_no_work {
            self.fail(failure);
        } else if !is_unreachable && self.open_record().is_some() {
            self.close_record(self.now, Some(&failure));
            self.wake_at(self.now);
        }
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        let phase = if failure.reason == reason::ABORTED {
            Phase::Aborted
        } else {
            Phase::PermanentFailure
        };
        self.close_record(self.now, Some(&failure));
        self.status.error_state = Some(failure.to_state(status::MESSAGE_LIMIT));
        self.finish(phase, condition::FAILED, failure.reason, &failure.message);
        self.notes.push(Note::Failed(failure));
    }

    fn finish(&mut self, phase: Phase, kind: &str, reason: &str, message: &str) {
        status::set_phase(&mut self.status, phase, reason, message, self.now);
        status::set_condition(&mut self.status, kind, true, (reason, message), self.now);
        // `stopping` only delays the next workload, and there will be none. Cleanup still stops this one.
        self.mark_stopped();
        if let Some(items) = &mut self.status.array {
            items.running = 0;
        }
        self.status.waiting = None;
        self.status.creating = None;
        self.give_up_slot();
        self.status.next_attempt_at = None;
        self.launch = None;
        self.wake_at = None;
    }
}
