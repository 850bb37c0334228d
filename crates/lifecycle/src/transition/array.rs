//! An array. It has no workload and no attempts: all of that is its children's.

use taskaction_api::{ArrayStatus, Phase};

use super::Machine;
use crate::{
    Verdict,
    array::{ArrayReport, ArrayStage},
};

impl Machine<'_> {
    pub(super) fn follow_array(
        &mut self,
        ArrayReport {
            items,
            new_usage,
            stage,
        }: ArrayReport,
    ) {
        let has_begun = items.running + items.succeeded + items.failed > 0;
        let message = counts(&items);
        let ended = |items: &ArrayStatus| items.succeeded + items.failed;
        // A wait counts from the latest end of an item, so that a backlog which moves does not look stuck.
        if self.status.array.as_deref().map(ended) < Some(ended(&items)) && !self.action.suspend {
            self.status.waiting = None;
        }
        self.status.unlisted_usage = self.status.unlisted_usage + new_usage;
        self.status.array = (items.total > 0).then(|| Box::new(items));
        if !matches!(stage, ArrayStage::Refused(_)) {
            self.reset_system_failures();
        }
        match stage {
            ArrayStage::Ended(None) => self.succeed(self.now),
            ArrayStage::Ended(Some(failure)) => self.fail(failure),
            ArrayStage::Refused(fault) if fault.verdict == Verdict::Invalid => self.apply_verdict(fault),
            _ if self.action.suspend => {}
            ArrayStage::UnderWay => {
                self.show(if has_begun { Phase::Running } else { Phase::Queued }, &message);
            }
            // The child has warned of it.
            ArrayStage::Waiting(cause, why) => {
                self.announce_wait(
                    if has_begun { Phase::Running } else { Phase::Queued },
                    cause,
                    &why,
                );
            }
            ArrayStage::Refused(fault) if fault.verdict == Verdict::Wait => {
                let since = self.wait(Phase::WaitingForResources, fault.cause, &fault.message);
                self.enforce_queue_timeout(since, "no child could be created");
            }
            ArrayStage::Refused(fault) => self.apply_verdict(fault),
        }
    }
}

fn counts(
    ArrayStatus {
        total,
        running,
        succeeded,
        failed,
        ..
    }: &ArrayStatus,
) -> String {
    format!("{succeeded} of {total} items have succeeded, {failed} failed, {running} running")
}
