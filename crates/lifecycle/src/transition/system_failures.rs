//! The counter of consecutive system failures, and the stored pause between them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{Phase, condition, duration};

use super::{Machine, Note};
use crate::{
    Cause, Failure, Fault, LOCAL_TARGET, after, code,
    name::stable_hash,
    run::{failed_over_after_fault, was_lost},
    status,
};

impl Machine<'_> {
    /// Counts a system failure that left the action without a workload, and pauses or gives up.
    pub(super) fn record_system_failure(&mut self, cause: Cause, message: &str) {
        self.count_failure(cause, message);
        let failures = self.status.system_failures;
        let limit = self.policy.max_system_failures;
        if failures > limit {
            return self.give_up(cause, message);
        }
        // One drain is routine. The count is worth telling once the replacement has failed too.
        let message = if failures == 1 && matches!(cause, Cause::Evicted | Cause::Preempted) {
            format!("it will run again, which spends no retry: {message}")
        } else {
            format!("system failure {failures} of {limit} allowed: {message}")
        };
        self.announce_wait(Phase::Queued, Cause::SystemFailure, &message);
    }

    /// The workload cannot be read, but may be running well. The action therefore fails only when the
    /// counter is above its limit and the outage tolerance has passed too.
    pub(super) fn workload_unreachable(&mut self, fault: &Fault) {
        let first = self.status.true_condition(condition::DEGRADED).is_none();
        if first {
            self.status.failing_since = None;
        }
        if first || self.pause_is_over() {
            self.count_failure(fault.cause, &fault.message);
            let why = (fault.cause.name(), fault.message.as_str());
            status::set_condition(&mut self.status, condition::DEGRADED, true, why, self.now);
        }
        let since = self.status.failing_since.get_or_insert(MicroTime(self.now)).0;
        let outlasted = self.reached(after(since, self.policy.outage_tolerance));
        if outlasted && self.status.system_failures > self.policy.max_system_failures {
            if self.run.target == LOCAL_TARGET || fault.cause == Cause::Storage {
                return self.give_up(fault.cause, &fault.message);
            }
            let message = format!(
                "target {} has been unreachable for {}: {fault}",
                self.run.target,
                duration::format(self.policy.outage_tolerance)
            );
            self.fail(Failure::system(code::TARGET_UNREACHABLE, fault.cause, message));
        }
    }

    pub(super) fn workload_reachable(&mut self) {
        if self.status.true_condition(condition::DEGRADED).is_some() {
            let why = ("Recovered", "the workload can be seen again");
            status::set_condition(&mut self.status, condition::DEGRADED, false, why, self.now);
            self.reset_system_failures();
            // The outage's own pauses overwrote that of a pending retry, which `queuedAt` still has.
            self.status.next_attempt_at = self.status.queued_at.clone().filter(|due| due.0 > self.now);
        }
    }

    pub(super) fn reset_system_failures(&mut self) {
        if self.status.system_failures != 0 {
            self.notes.push(Note::CounterReset);
        }
        self.status.system_failures = 0;
        self.status.failing_since = None;
        self.status.next_attempt_at = None;
    }

    /// True if the previous workload was lost, or left its target after a system error. The counter then
    /// resets when the new workload runs, not when it is created.
    pub(super) fn replaces_lost_workload(&self) -> bool {
        let previous = self
            .status
            .attempt_history
            .iter()
            .rfind(|record| record.finished_at.is_some());
        previous.is_some_and(|record| was_lost(record) || failed_over_after_fault(record))
    }

    fn count_failure(&mut self, cause: Cause, message: &str) {
        let failures = self.status.system_failures.max(0).saturating_add(1);
        self.status.system_failures = failures;
        self.status.failing_since.get_or_insert(MicroTime(self.now));
        self.pause(
            self.policy
                .system_pause(failures, stable_hash(&self.action.uid, failures)),
        );
        self.notes.push(Note::SystemFailure {
            cause,
            message: message.to_owned(),
        });
    }

    fn give_up(&mut self, cause: Cause, last_error: &str) {
        let message = format!(
            "{} system failures in a row; the last: {last_error}",
            self.status.system_failures
        );
        self.fail(Failure::system(
            code::MAX_SYSTEM_FAILURES_EXCEEDED,
            cause,
            message,
        ));
    }
}
