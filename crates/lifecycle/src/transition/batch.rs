//! A child whose Pod runs several items through the runner.
//!
//! The runner deals with an item's exit code and its timeout. What ends the whole Pod, such as an OOM kill, counts here against
//! the item that was running, and the next Pod goes on from there.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{ArrayStatus, ExitCodeAction, FailedItems, Phase, Timestamp, duration};
use taskaction_items::{Indexes, ItemFailure, Progress};

use super::Machine;
use crate::{
    Failure, Outcome,
    array::{add_failures, add_successes, failure_of_the_whole, is_too_scattered, too_scattered},
    code,
};

impl Machine<'_> {
    /// The same message may be seen any number of times.
    pub(super) fn take_in_progress(&mut self, batch: &Indexes, progress: &Progress) {
        let items = self.batch_status(batch);
        let open = items.unfinished(batch);
        let mut ended = open.within(progress.first..progress.next);
        let has_advanced = !ended.is_empty();
        for (failure, indexes) in &progress.failed {
            let others = ended.without(indexes);
            add_failures(items, describe(*failure, ended.without(&others)));
            ended = others;
        }
        add_successes(items, &ended);
        if has_advanced {
            items.attempts_spent = 0;
        }
        if open.first_from(progress.next) == batch.first_from(progress.next) {
            items.attempts_spent = items.attempts_spent.max(progress.attempt.saturating_sub(1));
        }
        if has_advanced {
            self.status.relaunches = 0;
        }
    }

    /// The Pod has ended by itself, and its runner has said how far it came.
    pub(super) fn batch_pod_ended(
        &mut self,
        batch: &Indexes,
        at: Timestamp,
        exit_code: Option<i32>,
        outcome: Outcome,
    ) {
        self.reset_system_failures();
        let running = self.batch_status(batch).unfinished(batch).first();
        match (outcome, running) {
            (Outcome::Failed(failure), Some(index)) => {
                self.item_failed(batch, index, (at, exit_code), failure);
            }
            _ => self.go_on_in_a_new_pod(at, None),
        }
        self.end_batch_if_done();
    }

    /// Returns whether it has ended the action.
    pub(super) fn end_batch_if_done(&mut self) -> bool {
        let Some(items) = self
            .status
            .array
            .as_deref()
            .filter(|_| self.action.batch().is_some())
        else {
            return false;
        };
        if is_too_scattered(items) {
            self.fail(too_scattered(items));
        } else if items.succeeded + items.failed >= items.total {
            match failure_of_the_whole(items, "") {
                Some(failure) => self.fail(failure),
                None => self.succeed(self.now),
            }
        }
        self.status.is_final()
    }

    fn item_failed(
        &mut self,
        batch: &Indexes,
        index: u32,
        (at, exit_code): (Timestamp, Option<i32>),
        failure: Failure,
    ) {
        let retries = self.action.limits.retries;
        let rule = self.exit_code_rule(exit_code);
        if rule == Some(ExitCodeAction::Ignore) && self.status.relaunches < self.relaunch_limit() {
            return self.run_again(at, failure);
        }
        let items = self.batch_status(batch);
        items.attempts_spent += 1;
        let attempt = i32::try_from(items.attempts_spent).unwrap_or(i32::MAX);
        if attempt <= retries && failure.retryable && rule.is_none() {
            let pause = self.action.limits.retry_pause(attempt);
            let message = format!(
                "attempt {attempt} of item {index} failed, retrying after {}: {}",
                duration::format(pause),
                failure.marked_message()
            );
            self.close_record(at, Some(&failure));
            return self.back_off(pause, &message, failure);
        }
        items.attempts_spent = 0;
        let (code, message) = (failure.code.to_string(), failure.message.clone());
        add_failures(
            items,
            FailedItems {
                code,
                exit_code,
                indexes: index.into(),
                message,
            },
        );
        self.status.relaunches = 0;
        self.go_on_in_a_new_pod(at, Some(&failure));
    }

    fn go_on_in_a_new_pod(&mut self, at: Timestamp, failure: Option<&Failure>) {
        self.close_record(at, failure);
        self.start_over();
        self.show(Phase::Queued, "going on with the next item in a new Pod");
        self.status.queued_at = Some(MicroTime(self.now));
        self.wake_at(self.now);
    }

    fn batch_status(&mut self, batch: &Indexes) -> &mut ArrayStatus {
        let items = self.status.array.get_or_insert_default();
        items.total = batch.len();
        items
    }
}

/// The failure of a Pod that exited 0 without a word from its runner, which no item can be blamed for.
pub(super) fn silent_runner() -> Failure {
    Failure::permanent(
        code::WORKLOAD_FAILED,
        "the Pod exited 0, but its termination message does not say which items have run",
    )
}

fn describe(failure: ItemFailure, indexes: Indexes) -> FailedItems {
    let (code, exit_code, message) = match failure {
        ItemFailure::Exit(code) => ("NonZeroExit", Some(code), format!("exited with code {code}")),
        ItemFailure::Timeout => (code::TIMEOUT, None, "still running after its timeout".to_owned()),
        ItemFailure::Start => (
            "StartError",
            None,
            "its command could not be started; its log says why".to_owned(),
        ),
    };
    FailedItems {
        code: code.to_owned(),
        exit_code,
        indexes,
        message,
    }
}
