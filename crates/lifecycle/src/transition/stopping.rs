//! A workload whose end is recorded, and which has yet to stop.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{Phase, duration};

use super::Machine;
use crate::{
    Cause, Failure, Interruption, Outcome, Report, State, StopRequest, after, code, run::stop_deadline,
};

impl Machine<'_> {
    /// A request to stop never cancels an outcome that came first. A timeout, though, is as good as a failure.
    pub(super) fn overrules_the_stop(&self, report: &Report) -> bool {
        let error = self
            .status
            .attempt_history
            .last()
            .and_then(|record| record.error.as_ref());
        let has_timed_out = error.is_some_and(|error| error.code == code::TIMEOUT);
        report.is_own_end
            && self.run.interruption.is_some()
            && matches!(&report.state, State::Ended { outcome, .. } if *outcome == Outcome::Succeeded || !has_timed_out)
    }

    /// Takes back the end that was recorded, and what it has cost.
    pub(super) fn reopen_record(&mut self) {
        let mut error = None;
        self.edit_record(|record| {
            error = record.error.take();
            record.finished_at = None;
            record.stopping = false;
        });
        let was_requeued = error.and_then(|error| error.cause).as_deref() == Some(Cause::Requeued.name());
        if self.run.interruption == Some(Interruption::Loss) && !was_requeued {
            self.status.relaunches = (self.status.relaunches - 1).max(0);
        }
        self.status.attempts = self.run.attempt;
        self.status.target = Some(self.run.target.clone());
        self.status
            .targets_tried
            .retain(|tried| tried.target != self.run.target);
    }

    pub(super) fn await_stop(&mut self, request: StopRequest) {
        let Some(record) = self.status.attempt_history.last() else {
            return;
        };
        let name = self.run.name.clone();
        let tolerance = self.policy.outage_tolerance;
        let overdue_at = stop_deadline(record, self.policy);
        // Neither a refusal to stop it nor an endless grace period may keep the action waiting for ever.
        let latest = after(overdue_at, self.policy.queue_timeout);
        let deadline = match request {
            StopRequest::Unknown => overdue_at,
            StopRequest::NotSent => latest,
            StopRequest::Sent { grace_ends_at } => after(grace_ends_at, tolerance).clamp(overdue_at, latest),
        };
        // From then on, the plugin also looks at its node.
        self.reached(overdue_at);
        if self.action.suspend && !self.action.abort {
            return;
        }
        if self.reached(deadline) {
            let what = match request {
                StopRequest::NotSent => "could not be told to stop".to_owned(),
                _ if deadline == latest => "is still within its termination grace period".to_owned(),
                _ => format!(
                    "was not confirmed stopped within {} and its node is neither gone nor out of service",
                    duration::format(tolerance)
                ),
            };
            let cause = if deadline == latest {
                Cause::PreviousWorkload
            } else {
                Cause::NodeFailure
            };
            let message = format!("{name} {what}, so running the task again could run it twice");
            self.fail(Failure::system(code::WORKLOAD_UNCONFIRMED, cause, message));
        } else if self.pause_is_over() {
            self.wait(
                Phase::Queued,
                Cause::PreviousWorkload,
                &format!("waiting for {name} to stop"),
            );
        }
    }

    /// Records that the workload has stopped. The next one is launched only once that is stored.
    pub(super) fn confirm_stopped(&mut self) {
        self.mark_stopped();
        if self.started_at().is_some() {
            self.status.queued_at = Some(MicroTime(self.queued_at().max(self.now)));
        }
        self.wake_at(self.now);
    }
}
