//! The limits on time.

use std::time::Duration;

use taskaction_api::{
    Timestamp,
    duration::{format, parse},
    reason,
};

use super::Machine;
use crate::{Cause, Failure, Stage, after, code, current_run};

impl Machine<'_> {
    pub(super) fn enforce_limits(&mut self) {
        let limits = &self.action.limits;
        if let Some(limit) = limits.deadline
            && self.reached(after(self.action.created_at, limit))
        {
            let message = format!("not finished within its deadline of {}", format(limit));
            return self.time_out(code::DEADLINE_EXCEEDED, &message);
        }
        match (
            current_run(self.action, &self.status, self.policy, self.now).stage,
            self.timeout_began_at(),
        ) {
            (Stage::Stopping { .. }, _) => {}
            _ if self.action.is_array || self.status.reason() == reason::PAUSED || self.is_parked() => {}
            (Stage::Launched, Some(started_at)) => {
                // The runner times each item.
                if !self.is_waiting_for(Cause::Suspended) && self.action.batch().is_none() {
                    self.enforce_timeout(started_at);
                }
                if let Some(since) = self.open_record().and_then(|record| record.idle_since.clone()) {
                    self.enforce_queue_timeout(since.0, "not enough of its Pods ran");
                }
            }
            (Stage::Launched | Stage::Unlaunched, _) => {
                self.enforce_queue_timeout(self.queued_at(), "not started");
            }
        }
    }

    fn enforce_timeout(&mut self, started_at: Timestamp) {
        // It is stored, so that a new default ends no work that had started without it.
        let default = self
            .open_record()
            .and_then(|record| parse(record.default_timeout.as_ref()?).ok());
        let Some(limit) = self
            .action
            .limits
            .timeout
            .or(default)
            .filter(|limit| self.reached(after(started_at, *limit)))
        else {
            return;
        };
        let mut failure = Failure::task(
            code::TIMEOUT,
            format!("still running after its timeout of {}", format(limit)),
        );
        // What kept a part of it from running is the likely reason.
        if let Some(waiting) = &self.status.waiting {
            failure.cause = Some(Cause::named(&waiting.cause));
            failure.message = format!("{}: {}", failure.message, self.status.message());
        }
        self.attempt_failed(self.now, failure.with_reason(reason::TIMED_OUT));
    }

    pub(super) fn enforce_queue_timeout(&mut self, since: Timestamp, what: &str) {
        let limit = self
            .action
            .limits
            .queue_timeout
            .unwrap_or(self.policy.queue_timeout);
        if self.reached(after(since, limit)) {
            self.time_out(
                code::QUEUE_TIMEOUT,
                &format!("{what} within its queueTimeout of {}", format(limit)),
            );
        }
    }

    /// When we saw the workload begin to run, moved forward by the time that it has been suspended.
    fn timeout_began_at(&self) -> Option<Timestamp> {
        let record = self.status.attempt_history.last()?;
        let began = record
            .started_at
            .as_ref()
            .map(|by_its_node| record.observed_at.as_ref().unwrap_or(by_its_node))?;
        Some(after(
            began.0,
            Duration::from_millis(record.suspended_millis.try_into().unwrap_or(0)),
        ))
    }

    /// Fails the action, with the cause and the message of its last wait, which say why it ran out of time.
    fn time_out(&mut self, code: &'static str, what: &str) {
        let message = match self.status.message() {
            "" => what.to_owned(),
            last => format!("{what}: {last}"),
        };
        let cause = self
            .status
            .waiting
            .as_ref()
            .map(|waiting| Cause::named(&waiting.cause));
        self.fail(Failure {
            cause,
            ..Failure::permanent(code, message).with_reason(reason::TIMED_OUT)
        });
    }
}
