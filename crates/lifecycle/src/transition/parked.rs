//! A *parked* action is kept from running on purpose: it is suspended, or over its concurrency limit.
//!
//! That is no fault. It spends nothing, and `queueTimeout` starts again when it ends.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{Concurrency, Phase, reason};

use super::Machine;
use crate::{Cause, Failure, Stage, code};

pub const SUSPENDED: &str = "suspended by spec.suspend";

impl Machine<'_> {
    /// Stops the workload, if there is one. The attempt gets another when the action is resumed, unless that would
    /// repeat finished shards and this one `can_suspend` itself.
    pub(super) fn suspend(&mut self, can_suspend: bool) {
        // A condition has no work to stop.
        if self.status.reason() == reason::PAUSED {
            return;
        }
        if self.has_suspended_workload() || (can_suspend && self.has_finished_shards()) {
            self.edit_record(|record| record.suspended = true);
        } else if self.open_record().is_some() {
            self.close_record(self.now, Some(&Failure::permanent(code::SUSPENDED, SUSPENDED)));
            self.start_over();
            self.wake_at(self.now);
        }
        self.launch = None;
        self.status.creating = None;
        self.give_up_slot();
        self.park(Cause::Suspended, SUSPENDED);
    }

    pub(super) fn has_suspended_workload(&self) -> bool {
        self.open_record().is_some_and(|record| record.suspended)
    }

    /// Lets the workload that we have suspended go on, once it has a slot. Its time limits start again.
    pub(super) fn resume_when_due(&mut self) {
        if self.action.suspend || self.is_over_its_limit() {
            return;
        }
        self.take_slot();
        let now = Some(MicroTime(self.now));
        self.edit_record(|record| {
            record.suspended = false;
            record.suspended_millis = 0;
            record.idle_since.clone_from(&now);
            record.observed_at = now;
        });
        let message = format!("resuming {}, which keeps its finished shards", self.run.name);
        self.announce_wait(Phase::Queued, Cause::Pending, &message);
    }

    /// Whether the action's concurrency limit keeps it from launching, which status then shows.
    pub(super) fn is_over_its_limit(&mut self) -> bool {
        let (cause, message) = match &self.action.concurrency {
            _ if self.may_run() => return false,
            Some(Concurrency { key, limit }) if !self.action.is_beyond_parallelism => (
                Cause::Concurrency,
                match limit {
                    1 => format!("waiting until no other action of the concurrency key {key} runs"),
                    _ => format!("waiting until fewer than {limit} actions of the concurrency key {key} run"),
                },
            ),
            _ => (
                Cause::Parallelism,
                "waiting until its array's parallelism has room for it".to_owned(),
            ),
        };
        // Its key may have been edited since it was given a slot.
        self.give_up_slot();
        self.park(cause, &message);
        true
    }

    /// Returns whether status must be stored before the launch, so that a new leader counts it.
    pub(super) fn take_slot(&mut self) -> bool {
        let key = self
            .action
            .concurrency
            .as_ref()
            .map(|concurrency| &concurrency.key);
        let Some(key) = key.filter(|key| !self.status.is_admitted_under(key)) else {
            return false;
        };
        self.status.admitted = true;
        self.status.admitted_under = Some(key.clone());
        true
    }

    pub(super) fn give_up_slot(&mut self) {
        self.status.admitted = false;
        self.status.admitted_under = None;
    }

    pub(super) fn is_parked(&self) -> bool {
        // A workload that exists can be suspended by itself, as Kueue does with a Job.
        let has_workload = self.open_record().is_some() && !self.has_suspended_workload();
        self.is_waiting_for(Cause::Concurrency)
            || self.is_waiting_for(Cause::Parallelism)
            || (self.is_waiting_for(Cause::Suspended) && !has_workload)
    }

    pub(super) fn unpark_if_due(&mut self) {
        let is_over = !self.action.suspend && (self.is_waiting_for(Cause::Suspended) || self.may_run());
        // An array shows the wait of its children, and has none of its own to end.
        if !self.is_parked() || !is_over || self.action.is_array {
            return;
        }
        let pause_ends = self.status.next_attempt_at.clone().filter(|due| due.0 > self.now);
        self.status.queued_at = pause_ends.clone().or(Some(MicroTime(self.now)));
        match pause_ends.filter(|_| self.run.stage == Stage::Unlaunched) {
            Some(_) => {
                let cause = if self.status.system_failures > 0 {
                    Cause::SystemFailure
                } else {
                    Cause::RetryBackoff
                };
                self.announce_wait(
                    Phase::Queued,
                    cause,
                    "resumed, and waiting for the end of an earlier pause",
                );
            }
            None => self.show(Phase::Queued, "about to be launched"),
        }
    }

    fn may_run(&self) -> bool {
        let is_admitted = |limit: &Concurrency| self.status.is_admitted_under(&limit.key);
        !self.action.is_beyond_parallelism
            && (self.has_slot || self.action.concurrency.as_ref().is_none_or(is_admitted))
    }

    fn park(&mut self, cause: Cause, message: &str) {
        self.wait(Phase::Queued, cause, message);
        // The limit may have been edited.
        self.announce_wait(Phase::Queued, cause, message);
    }
}
