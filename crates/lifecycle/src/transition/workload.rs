//! While a workload exists: its progress, and its loss.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{AttemptRecord, Phase, Timestamp, reason, text};

use super::{Machine, Note, batch::silent_runner, launch::DEFAULT_WAIT};
use crate::{Backoff, Cause, Failure, Fault, Image, Outcome, Report, Stage, State, Verdict, code, status};

/// A time from a node is taken as ours if it is this close. Kubernetes stores it in whole seconds.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);
/// Between two workloads that each give up when their first Pod is told to wait.
const PAUSE_AFTER_GIVING_UP: Backoff = Backoff {
    first: Duration::from_secs(10),
    factor: 2.0,
    cap: Duration::from_mins(5),
};
/// Room for a whole termination message, with the mark that says that the kubelet has cut it.
const RESULT_LIMIT: usize = 4096 + 32;

impl Machine<'_> {
    pub(super) fn absent(&mut self) {
        match self.run.stage {
            Stage::Unlaunched => self.launch_when_due(),
            Stage::Launched => {
                self.lost(
                    self.now,
                    Cause::Deleted,
                    &format!("{} no longer exists", self.run.name),
                );
                self.mark_stopped();
            }
            Stage::Stopping { .. } => self.confirm_stopped(),
        }
    }

    pub(super) fn seen(&mut self, report: Report) {
        if let Some(pause) = report.recheck_after {
            self.wake_after(pause);
        }
        let batch = self.action.batch();
        if let Some((batch, progress)) = batch.zip(report.progress.as_deref()) {
            self.take_in_progress(batch, progress);
        }
        let has_workload = !matches!(
            report.state,
            State::Skipped | State::Paused { .. } | State::Resolved(_) | State::Array(_)
        );
        if self.run.stage == Stage::Unlaunched && has_workload {
            self.add_record();
        }
        if has_workload {
            self.edit_record(|record| record.exited_before_delete = report.exited_before_delete);
        }
        match self.run.stage {
            Stage::Unlaunched | Stage::Launched => {}
            Stage::Stopping { .. } if self.overrules_the_stop(&report) => self.reopen_record(),
            Stage::Stopping { .. } if report.stopped => return self.confirm_stopped(),
            Stage::Stopping { .. } => return self.await_stop(report.stop_request),
        }
        if has_workload {
            let now = MicroTime(self.now);
            self.edit_record(|record| {
                record.node = report.node.or(record.node.take());
                record.members = report.members;
                record.requests = record.requests.with(report.requests, i64::max);
                // Of several Pods, the first stands.
                if let Some(Image { name, digest }) = report.image.filter(|_| record.image_digest.is_none()) {
                    record.image = Some(name.into());
                    record.image_digest = Some(digest.into()).filter(|it: &String| !it.is_empty());
                }
                record.has_finished_shards = report.has_finished_shards
                    // An object that is gone no longer tells.
                    || (record.has_finished_shards && report.uid.is_none());
                record.idle_since = (report.is_idle && record.started_at.is_some())
                    .then(|| record.idle_since.take().unwrap_or(now));
                record.uid = report.uid.or(record.uid.take());
                record.handle = report.handle.or(record.handle.take());
                record.pods_started |= report.pods_started;
            });
            self.status.awaits_all_containers |= report.awaits_all_containers;
        }
        if self.has_suspended_workload() && !matches!(report.state, State::Ended { .. } | State::Lost { .. })
        {
            return self.resume_when_due();
        }
        if !matches!(
            report.state,
            State::Queued {
                cause: Some(Cause::Suspended),
                ..
            }
        ) {
            self.resume_timeout();
        }
        if matches!(
            report.state,
            State::Ended {
                outcome: Outcome::Succeeded,
                ..
            }
        ) {
            self.status.result = report.result.map(|result| text::capped(&result, RESULT_LIMIT));
        }
        match report.state {
            State::Refused(fault) if fault.verdict == Verdict::Wait && report.winding_down => {
                self.gave_up_waiting(&fault);
            }
            State::Ended {
                started_at,
                at,
                exit_code,
                outcome,
            } if let Some(batch) = batch => {
                self.mark_ended(started_at, exit_code);
                match outcome {
                    outcome if report.progress.is_some() => {
                        self.batch_pod_ended(batch, at, exit_code, outcome);
                    }
                    Outcome::Succeeded => self.fail(silent_runner()),
                    Outcome::Failed(failure) => self.attempt_failed(at, failure),
                }
            }
            state => self.follow(state, report.obstacle, report.start_step),
        }
        if report.stopped {
            self.mark_stopped();
        }
    }

    fn follow(&mut self, state: State, obstacle: Option<(Cause, String)>, start_step: Option<Cause>) {
        match state {
            State::Queued { cause: None, message } => {
                self.starting(Phase::Queued, Cause::Pending, &message, obstacle);
            }
            State::Queued {
                cause: Some(Cause::Unschedulable),
                message,
            } => self.unschedulable(&message),
            State::Queued {
                cause: Some(cause),
                message,
            } => drop(self.wait(Phase::Queued, cause, &message)),
            State::Initializing { message } => {
                self.starting(
                    Phase::Initializing,
                    start_step.unwrap_or(Cause::Starting),
                    &message,
                    obstacle,
                );
            }
            State::Blocked {
                cause,
                message,
                grace,
                retryable,
            } => {
                self.blocked(cause, message, grace, retryable);
            }
            State::Refused(fault) => self.refused_after_launch(fault),
            State::Running { since } => {
                self.mark_started(since);
                self.reset_system_failures();
                match obstacle {
                    Some((cause, why)) => drop(self.wait(Phase::Running, cause, &why)),
                    None => self.show(Phase::Running, &format!("{} is running", self.run.name)),
                }
            }
            State::Ended {
                started_at,
                at,
                exit_code,
                outcome,
            } => {
                self.mark_ended(started_at, exit_code);
                match outcome {
                    Outcome::Succeeded => self.succeed(at),
                    Outcome::Failed(failure) => self.exited(at, exit_code, failure),
                }
            }
            State::Lost {
                at,
                cause: Cause::Requeued,
                message,
            } => {
                self.requeued(at.unwrap_or(self.now), &message);
            }
            State::Lost { at, cause, message } => self.lost(at.unwrap_or(self.now), cause, &message),
            State::Skipped => self.succeed(self.now),
            State::Paused { message } => {
                status::set_progress(&mut self.status, true, (reason::PAUSED, &message), self.now);
            }
            State::Array(report) => self.follow_array(*report),
            State::Resolved(resolution) => self.resolve(resolution),
        }
    }

    /// If a running workload was suspended until now, adds that time to its record.
    fn resume_timeout(&mut self) {
        let suspension = self
            .status
            .waiting
            .as_ref()
            .filter(|waiting| waiting.cause == Cause::Suspended.name());
        if let Some(waiting) = suspension.filter(|_| self.started_at().is_some()) {
            let millis = i64::try_from(self.now.duration_since(waiting.since.0).as_millis())
                .unwrap_or(0)
                .max(0);
            self.edit_record(|record| {
                record.suspended_millis = record.suspended_millis.saturating_add(millis);
            });
            self.status.waiting = None;
        }
    }

    /// The workload exists, but the API server refuses its Pods. The verdicts are those of a launch,
    /// except that the workload must be stopped before another is created.
    pub(super) fn refused_after_launch(&mut self, fault: Fault) {
        match fault.verdict {
            // Its controller keeps trying, and another workload would repeat what is done.
            Verdict::System if self.has_finished_shards() => {
                self.wait(Phase::Running, Cause::SystemFailure, &fault.message);
            }
            Verdict::Denied if self.has_finished_shards() => self.apply_verdict(fault),
            // Some of its Pods have run, and the others follow when the quota has room.
            Verdict::Wait if self.started_at().is_some() => {
                self.wait(Phase::Running, fault.cause, &fault.message);
            }
            // On the last target it stays and waits, rather than being deleted and created in every round.
            Verdict::Wait if !self.has_target_after_this() => {
                let message = self.with_other_targets(fault.message);
                self.wait(Phase::Queued, fault.cause, &message);
            }
            // Running resets the failure counter, so a workload that has run must count as a relaunch.
            Verdict::System if !self.has_several_targets() || self.started_at().is_some() => {
                self.lost(self.now, fault.cause, &fault.message);
            }
            _ if self.has_several_targets() => {
                let ends_round = !self.has_target_after_this();
                self.abandon_workload(&fault);
                // A round of creates and deletes costs too much to repeat at once.
                if ends_round && !self.status.is_final() && self.status.next_attempt_at.is_none() {
                    self.pause(DEFAULT_WAIT);
                }
            }
            _ => self.apply_verdict(fault),
        }
    }

    /// The workload's controller took a full quota for an error, so the wait needs a new workload.
    fn gave_up_waiting(&mut self, fault: &Fault) {
        if self.has_several_targets() {
            self.abandon_workload(fault);
        } else {
            self.close_record_as_refused(fault);
            self.wait(Phase::WaitingForResources, fault.cause, &fault.message);
        }
        if !self.status.is_final() && self.status.waiting.is_some() {
            self.pause(PAUSE_AFTER_GIVING_UP.nth(self.run.launch + 1));
        }
    }

    fn lost(&mut self, at: Timestamp, cause: Cause, message: &str) {
        if self.has_finished_shards() {
            let message = format!(
                "{message}; a new workload would repeat finished shards, which only spec.retries allows"
            );
            let failure = Failure::system(code::PROGRESS_LOST, cause, message);
            return self.attempt_failed(
                at,
                Failure {
                    retryable: true,
                    ..failure
                },
            );
        }
        self.close_record(at, Some(&Failure::system(code::WORKLOAD_LOST, cause, message)));
        self.record_system_failure(cause, message);
        if self.status.is_final() {
            return;
        }
        if self.status.relaunches >= self.relaunch_limit() {
            let message = format!(
                "lost again after {} relaunches: {message}",
                self.status.relaunches
            );
            return self.fail(Failure::system(code::MAX_RELAUNCHES_EXCEEDED, cause, message));
        }
        self.status.relaunches += 1;
        self.start_over();
        if self.started_at().is_some() {
            self.status.queued_at = self.status.next_attempt_at.clone();
        }
        self.wake_at(self.now);
    }

    /// Kueue's pre-emption is not a failure, so it counts towards no limit.
    fn requeued(&mut self, at: Timestamp, message: &str) {
        self.close_record(
            at,
            Some(&Failure::system(code::WORKLOAD_LOST, Cause::Requeued, message)),
        );
        self.start_over();
        self.status.queued_at = Some(MicroTime(self.now));
        self.show(Phase::Queued, message);
        self.wake_at(self.now);
    }

    fn add_record(&mut self) {
        status::push_record(&mut self.status, self.run.record(self.now));
        self.status.target = Some(self.run.target.clone());
        self.status.next_attempt_at = None;
        self.status.creating = None;
        if !self.replaces_lost_workload() {
            self.reset_system_failures();
        }
    }

    /// Records the end of the current workload, if there is one.
    pub(super) fn close_record(&mut self, at: Timestamp, failure: Option<&Failure>) {
        let observed_at = self.now_if_far_from(at);
        self.edit_record(|record| {
            if record.finished_at.is_none() {
                record.finished_at = Some(MicroTime(at));
                record.observed_at = observed_at;
                record.error = failure.map(|failure| failure.to_state(status::HISTORY_MESSAGE_LIMIT));
                record.stopping = true;
                record.idle_since = None;
                record.suspended = false;
            }
        });
    }

    pub(super) fn mark_stopped(&mut self) {
        self.edit_record(|record| {
            record.stopping = false;
            record.members.take_if(|_| record.finished_at.is_some());
        });
    }

    fn mark_ended(&mut self, started_at: Option<Timestamp>, exit_code: Option<i32>) {
        if let Some(started_at) = started_at {
            self.mark_started(started_at);
        }
        self.edit_record(|record| record.exit_code = exit_code);
    }

    fn mark_started(&mut self, at: Timestamp) {
        if self.started_at().is_none() {
            let observed_at = self.now_if_far_from(at);
            self.edit_record(|record| {
                record.started_at = Some(MicroTime(at));
                record.observed_at = observed_at;
            });
            let queued_for = Duration::try_from(at.duration_since(self.queued_at())).unwrap_or_default();
            self.notes.push(Note::Started { queued_for });
        }
    }

    fn now_if_far_from(&self, time: Timestamp) -> Option<MicroTime> {
        (self.now.duration_since(time).unsigned_abs() > CLOCK_TOLERANCE).then_some(MicroTime(self.now))
    }

    pub(super) fn started_at(&self) -> Option<Timestamp> {
        Some(self.status.attempt_history.last()?.started_at.as_ref()?.0)
    }

    pub(super) fn edit_record(&mut self, edit: impl FnOnce(&mut AttemptRecord)) {
        if let Some(record) = self.status.attempt_history.last_mut() {
            edit(record);
        }
    }
}
