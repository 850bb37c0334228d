//! Before a workload exists: when to launch, and what a refusal means.

use std::time::Duration;

use taskaction_api::Phase;

use super::{Launch, Machine};
use crate::{Cause, CreateOutcome, Failure, Fault, Verdict, code};

pub(super) const DEFAULT_WAIT: Duration = Duration::from_secs(30);

impl Machine<'_> {
    pub(super) fn launch_when_due(&mut self) {
        if !self.end_batch_if_done()
            && !self.action.suspend
            && self.pause_is_over()
            && !self.is_over_its_limit()
        {
            let took_slot = self.take_slot();
            let chose_target = self.choose_target();
            self.launch = Some(if took_slot || chose_target {
                Launch::AfterWrite
            } else {
                Launch::Now
            });
        }
    }

    pub(super) fn refused(&mut self, fault: Fault) {
        match (
            self.has_several_targets() && fault.depends_on_target(),
            fault.create_outcome,
        ) {
            (false, _) => self.apply_verdict(fault),
            (true, CreateOutcome::NotCreated) => self.fail_over(&fault),
            (true, _) => {
                let message = format!(
                    "{} may have the workload, so no other target is tried: {fault}",
                    self.run.target
                );
                let verdict = if fault.verdict == Verdict::Wait {
                    Verdict::Wait
                } else {
                    Verdict::System
                };
                self.apply_verdict(Fault {
                    verdict,
                    message,
                    ..fault
                });
            }
        }
    }

    pub(super) fn apply_verdict(&mut self, fault: Fault) {
        match fault.verdict {
            Verdict::Denied => self.fail(Failure {
                cause: Some(fault.cause),
                ..Failure::permanent(code::ADMISSION_DENIED, fault.message)
            }),
            Verdict::Invalid => self.fail(fault.into()),
            Verdict::System => self.launch_failed(&fault),
            Verdict::Wait => {
                // ResourceQuota is the last admission plugin, so whatever failed before it works again.
                if fault.cause == Cause::Quota && !self.replaces_lost_workload() {
                    self.reset_system_failures();
                }
                self.status.next_attempt_at = None;
                let phase = if fault.cause == Cause::Cache {
                    Phase::WaitingForCache
                } else {
                    Phase::WaitingForResources
                };
                self.wait(phase, fault.cause, &fault.message);
                self.wake_after(fault.retry_after.unwrap_or(DEFAULT_WAIT));
            }
        }
    }

    pub(super) fn launch_failed(&mut self, fault: &Fault) {
        if self.pause_is_over() {
            self.record_system_failure(fault.cause, &fault.message);
            self.pause_at_least(fault.retry_after);
        }
    }
}
