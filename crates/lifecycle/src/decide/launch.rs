//! Before a workload exists: when to launch, and what a refusal means.

use std::time::Duration;

use taskaction_api::Phase;

use super::{Effect, Step};
use crate::{Cause, Failure, Fault, Residue, Verdict, code};

pub(super) const DEFAULT_WAIT: Duration = Duration::from_secs(30);

impl Step<'_> {
    pub(super) fn launch_when_due(&mut self) {
        if self.pause_is_over() {
            self.effect = Some(if self.choose_target() { Effect::ChooseTarget } else { Effect::Launch });
        }
    }

    pub(super) fn refused(&mut self, fault: Fault) {
        match (self.has_choice() && fault.depends_on_target(), fault.residue) {
            (false, _) => self.apply_verdict(fault),
            (true, Residue::None) => self.move_on(&fault),
            (true, _) => {
                let message = format!(
                    "{} may have the workload, so no other target is tried: {fault}",
                    self.run.target
                );
                let verdict = if fault.verdict == Verdict::Wait { Verdict::Wait } else { Verdict::System };
                self.apply_verdict(Fault { verdict, message, ..fault });
            }
        }
    }

    pub(super) fn apply_verdict(&mut self, fault: Fault) {
        match fault.verdict {
            Verdict::Denied => self.fail(Failure {
                cause: Some(fault.cause),
                ..Failure::permanent(code::ADMISSION_DENIED, fault.message)
            }),
            Verdict::Invalid => self.fail(Failure::permanent(fault.cause.0, fault.message)),
            Verdict::System => self.launch_failed(&fault),
            Verdict::Wait => {
                // The quota is the last gate, so whatever failed before it works again.
                if fault.cause == Cause::QUOTA && !self.replaces_lost_workload() {
                    self.end_streak();
                }
                self.status.next_attempt_at = None;
                self.wait(Phase::WaitingForResources, fault.cause, &fault.message);
                self.wake_after(fault.retry_after.unwrap_or(DEFAULT_WAIT));
            }
        }
    }

    pub(super) fn launch_failed(&mut self, fault: &Fault) {
        if self.pause_is_over() {
            self.setback(fault.cause, &fault.message);
        }
    }
}
