//! A workload that exists but does not run yet.

use std::time::Duration;

use taskaction_api::Phase;

use super::Machine;
use crate::{Cause, CauseClass, Failure, Fault, after};

/// A workload that has not started this long after its launch counts as waiting.
const SLOW_START: Duration = Duration::from_mins(1);

/// The scheduler's words for a Pod whose ephemeral volume has no claim. That usually lasts a moment.
pub const AWAITS_A_CLAIM: &str = "waiting for ephemeral volume controller";
pub const CLAIM_PATIENCE: Duration = Duration::from_secs(10);

impl Machine<'_> {
    pub(super) fn unschedulable(&mut self, message: &str) {
        let since = self.wait(Phase::Queued, Cause::Unschedulable, message);
        // Cleanup goes by the stored message, and frees the claims of earlier workloads when this has lasted.
        let awaits_a_claim = message.contains(AWAITS_A_CLAIM);
        if awaits_a_claim != self.status.message().contains(AWAITS_A_CLAIM) {
            self.announce_wait(Phase::Queued, Cause::Unschedulable, message);
        }
        if awaits_a_claim {
            self.reached(after(since, CLAIM_PATIENCE));
        }
        self.fail_over_if_unschedulable(since, message);
    }

    /// Nothing is known to be wrong with the workload as a whole. `step` is what it is busy with.
    pub(super) fn starting(
        &mut self,
        phase: Phase,
        step: Cause,
        message: &str,
        obstacle: Option<(Cause, String)>,
    ) {
        if let Some((cause, why)) = obstacle {
            self.wait(phase, cause, &why);
            return;
        }
        let launched_at = self
            .status
            .attempt_history
            .last()
            .and_then(|record| record.launched_at.clone());
        let is_slow = self.started_at().is_none()
            && launched_at.is_some_and(|at| self.reached(after(at.0, SLOW_START)));
        if is_slow {
            self.wait(phase, step, message);
            // The message changes as one init container or image follows another.
            self.announce_wait(phase, step, message);
        } else {
            self.show(phase, message);
        }
    }

    pub(super) fn blocked(&mut self, cause: Cause, message: String, grace: Duration, retryable: bool) {
        let since = self.wait(Phase::Initializing, cause, &message);
        let grace_is_over = self.reached(after(since, grace));
        if Cause::all_in(CauseClass::SystemFault).any(|fault| fault == cause) {
            if grace_is_over {
                self.refused_after_launch(Fault::system(cause, message));
            }
        } else if !self.fail_over_if_blocked(cause, &message, grace, grace_is_over) && grace_is_over {
            let message = self.with_other_targets(message);
            self.attempt_failed(
                self.now,
                Failure {
                    retryable,
                    ..Failure::task(cause.name(), message)
                },
            );
        }
    }
}
