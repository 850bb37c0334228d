//! A webhook can hold a create where no read sees it. One that got no answer may be held so, and so may any that a
//! former leader sent.
//!
//! It cannot be taken back. Until it has taken effect or no longer can, the action stays on its target, its slot goes to no
//! other action, and an aborted child does not end.

use std::time::Duration;

use crate::{
    Action, Cause, CreateOutcome, Fault, Memory, Observation, Run, Snapshot, Stage, admission::Slot, after,
    current_run,
};

/// The API server gives up a create after 34 s, however long its webhooks take.
const LONGEST_CREATE: Duration = Duration::from_secs(35);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LateCreate {
    workload: String,
    /// The slot that it was sent under. The action may have given that up since, or be gone.
    pub slot: Option<Slot>,
    /// The uptime from which it can no longer take effect.
    until: Duration,
}

impl LateCreate {
    /// One that a former leader may have sent, if a slot or an array depends on it.
    fn of_a_former_leader(snapshot: &Snapshot) -> Option<Self> {
        if snapshot.uptime >= LONGEST_CREATE || snapshot.memory.is_first_create {
            return None;
        }
        let (action, status) = snapshot.action.as_ref().zip(snapshot.status.as_ref())?;
        let slot = (status.admitted_under.as_ref()).map(|key| Slot::new(key, &action.uid));
        // A creation time is rounded down to the second.
        let precedes_us = after(action.created_at, snapshot.uptime + Duration::from_secs(1)) <= snapshot.now;
        let matters = slot.is_some() || (action.part.is_some() && action.concurrency.is_none());
        let has_a_target = action.targets.len() <= 1 || status.target.is_some();
        if status.is_final() || !precedes_us || !matters || !has_a_target {
            return None;
        }
        let run = current_run(action, status, &snapshot.policy, snapshot.now);
        (run.stage == Stage::Unlaunched).then_some(Self {
            workload: run.name,
            slot,
            until: LONGEST_CREATE,
        })
    }
}

impl Memory {
    pub(crate) fn note_if_unanswered(
        &mut self,
        (action, run): (&Action, &Run),
        answer: &Observation,
        uptime: Duration,
    ) {
        if matches!(answer, Observation::Refused(fault) if fault.create_outcome == CreateOutcome::Unknown) {
            self.late_create = Some(Box::new(LateCreate {
                workload: run.name.clone(),
                slot: Slot::of(action),
                until: uptime + LONGEST_CREATE,
            }));
        }
    }

    /// What it means that a read has found no workload.
    pub(crate) fn absence(&self, uptime: Duration) -> Observation {
        self.late_create.as_ref().map_or(Observation::Absent, |create| {
            let message = format!("{} may yet be created", create.workload);
            Observation::Unreadable(Fault::wait(
                Cause::PreviousWorkload,
                create.until.saturating_sub(uptime),
                message,
            ))
        })
    }

    /// Turns a refusal into a wait on the same target, for as long as an earlier create may take effect there.
    pub(crate) fn keeping_the_target(
        &self,
        answer: Observation,
        may_be_a_repeat: bool,
        uptime: Duration,
    ) -> Observation {
        let until = self.late_create.as_ref().map(|create| create.until);
        let until = until
            .or(may_be_a_repeat.then_some(LONGEST_CREATE))
            .unwrap_or_default();
        match answer {
            Observation::Refused(fault)
                if fault.create_outcome == CreateOutcome::NotCreated && uptime < until =>
            {
                Observation::Refused(Fault {
                    create_outcome: CreateOutcome::Unknown,
                    ..Fault::wait(
                        Cause::PreviousWorkload,
                        until.saturating_sub(uptime),
                        fault.message,
                    )
                })
            }
            answer => answer,
        }
    }
}

impl Snapshot {
    /// Notes a create that may yet take effect, and forgets one that has or no longer can. Claims depend on this.
    pub fn follow_late_create(&mut self) {
        let known = self.memory.late_create.take();
        let possible = known.or_else(|| LateCreate::of_a_former_leader(self).map(Box::new));
        let last_seen = self
            .latest_status()
            .and_then(|status| status.attempt_history.last());
        self.memory.late_create = possible.filter(|create| {
            self.uptime < create.until
                && last_seen.is_none_or(|record| record.workload != create.workload)
                && (create.slot.is_some() || self.active().is_some())
        });
    }
}
