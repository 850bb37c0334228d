//! Failover between several targets.
//!
//! A *round* tries each target once, in order. A target that does not take the workload is recorded in
//! `targetsTried`, and the next is tried at once. When none is left, the round as a whole gets one verdict.

use std::time::Duration;

use taskaction_api::{Phase, Timestamp, TriedTarget, text};

use super::{Machine, Note, launch::DEFAULT_WAIT};
use crate::{Cause, Failure, Fault, Verdict, after, code, run::is_final_answer, status::MESSAGE_LIMIT};

impl Machine<'_> {
    pub(super) fn has_several_targets(&self) -> bool {
        self.action.targets.len() > 1
    }

    /// Whether status must name the run's target before anything is created there.
    pub(super) fn must_choose_target(&self) -> bool {
        self.has_several_targets() && self.status.target.as_ref() != Some(&self.run.target)
    }

    /// Names the run's target in status, and returns whether that changed it.
    pub(super) fn choose_target(&mut self) -> bool {
        if !self.must_choose_target() {
            return false;
        }
        if self
            .status
            .targets_tried
            .iter()
            .any(|tried| tried.target == self.run.target)
        {
            // A new round begins. Targets that refused for good stay recorded, and are not tried again.
            self.status.targets_tried.retain(is_final_answer);
            self.status
                .targets_tried
                .retain(|tried| tried.target != self.run.target);
        }
        self.status.target = Some(self.run.target.clone());
        self.wake_at(self.now);
        true
    }

    /// Makes the next workload start again from the first target.
    pub(super) fn forget_targets(&mut self) {
        self.status.target = None;
        self.status.targets_tried.clear();
    }

    pub(super) fn fail_over(&mut self, fault: &Fault) {
        let target = self.run.target.clone();
        self.status.target = None;
        self.status.targets_tried.push(TriedTarget {
            target: target.clone(),
            verdict: fault.verdict.as_str().to_owned(),
            cause: fault.cause.to_string(),
            // The round's final message quotes every target, and must fit in one message's limit.
            message: text::capped(
                &fault.message,
                (MESSAGE_LIMIT / self.action.targets.len()).saturating_sub(128),
            ),
        });
        if !self.has_untried_target() {
            return self.end_round(fault.retry_after);
        }
        if self.status.waiting.is_none() {
            self.show(
                Phase::Queued,
                &format!("trying the next target after {target}: {fault}"),
            );
        }
        self.notes.push(Note::FailedOver {
            target,
            cause: fault.cause,
            message: fault.message.clone(),
        });
        self.wake_at(self.now);
    }

    /// Gives up a workload that has been unschedulable for too long, if another target might take it.
    pub(super) fn fail_over_if_unschedulable(&mut self, since: Timestamp, message: &str) {
        let patience = self
            .action
            .targets
            .iter()
            .find(|it| it.name == self.run.target)
            .and_then(|it| it.unschedulable_after);
        let refused = self
            .status
            .targets_tried
            .iter()
            .filter(|tried| is_final_answer(tried))
            .count();
        if refused + 1 < self.action.targets.len()
            && !self.has_finished_shards()
            && patience.is_some_and(|patience| self.reached(after(since, patience)))
        {
            self.abandon_workload(&Fault::new(Verdict::Wait, Cause::Unschedulable, message));
        }
    }

    /// Gives up a workload that cannot start, if another target may do better. A missing Secret or
    /// ConfigMap gets no grace period while targets remain, since the next one may have it.
    pub(super) fn fail_over_if_blocked(
        &mut self,
        cause: Cause,
        message: &str,
        grace: Duration,
        grace_is_over: bool,
    ) -> bool {
        let lacks_config = [
            Cause::CreateContainerConfigError,
            Cause::FailedMount,
            Cause::FailedResourceClaim,
        ]
        .contains(&cause)
            && grace != Duration::MAX;
        let others_remain = self.has_target_after_this();
        let others_may_change = !self.status.targets_tried.iter().all(is_final_answer);
        let leaves = !self.has_finished_shards()
            && ((lacks_config && others_remain) || (grace_is_over && (others_remain || others_may_change)));
        if leaves {
            self.abandon_workload(&Fault::new(Verdict::Invalid, cause, message));
        }
        leaves
    }

    /// Prefixes `message` with the answers of the targets that were tried before.
    pub(super) fn with_other_targets(&self, message: String) -> String {
        if self.status.targets_tried.is_empty() {
            message
        } else {
            format!("{}; {}: {message}", self.listing(), self.run.target)
        }
    }

    /// Whether the round has a target to try after the run's own.
    pub(super) fn has_target_after_this(&self) -> bool {
        self.action.targets.len() > self.status.targets_tried.len() + 1
    }

    /// Ends the record of a workload that exists, so that it is stopped, and fails over.
    pub(super) fn abandon_workload(&mut self, fault: &Fault) {
        self.close_record_as_refused(fault);
        self.status.waiting = None;
        self.fail_over(fault);
        self.wake_at(self.now);
    }

    pub(super) fn close_record_as_refused(&mut self, fault: &Fault) {
        let failure = Failure::system(code::TARGET_GAVE_WAY, fault.cause, &fault.message);
        self.close_record(self.now, Some(&failure));
    }

    fn has_untried_target(&self) -> bool {
        let tried = &self.status.targets_tried;
        self.action
            .targets
            .iter()
            .any(|target| tried.iter().all(|tried| tried.target != target.name))
    }

    /// Applies the most hopeful of the round's verdicts: a wait, else a system failure, else a refusal.
    fn end_round(&mut self, retry_after: Option<Duration>) {
        let first_to_say = |verdict: Verdict| {
            let tried = self
                .status
                .targets_tried
                .iter()
                .find(|tried| tried.verdict == verdict.as_str())?;
            Some((verdict, Cause::named(&tried.cause)))
        };
        let said = [Verdict::Wait, Verdict::System, Verdict::Denied, Verdict::Invalid]
            .into_iter()
            .find_map(first_to_say);
        let (verdict, cause) = said.unwrap_or((Verdict::System, Cause::Unknown));
        let fault = Fault::new(
            verdict,
            cause,
            format!("no target took the workload: {}", self.listing()),
        );
        self.apply_verdict(Fault {
            retry_after: retry_after.map(|pause| pause.min(DEFAULT_WAIT)),
            ..fault
        });
    }

    fn listing(&self) -> String {
        let tried = self.action.targets.iter().filter_map(|target| {
            self.status
                .targets_tried
                .iter()
                .find(|tried| tried.target == target.name)
        });
        let lines = tried.map(|tried| format!("{} ({}): {}", tried.target, tried.cause, tried.message));
        lines.collect::<Vec<_>>().join("; ")
    }
}
