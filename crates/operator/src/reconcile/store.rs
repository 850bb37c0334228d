//! Writes status: only on change, never over a newer one, and as seldom as is safe.

use std::{sync::Arc, time::Duration};

use taskaction_api::TaskActionStatus;
use taskaction_cluster::RawObject;
use taskaction_lifecycle::{Cause, Decision, Fault, Note, abridged, is_routine};
use taskaction_plugins::fault;
use tokio::time::Instant;

use super::{Memory, Reconciler};
use crate::action::Action;

/// How long routine progress waits for the next change, to share its write.
const FOLD: Duration = Duration::from_secs(1);

/// A status that has been decided but not written.
pub struct Draft {
    base: Arc<Action>,
    pub status: TaskActionStatus,
    notes: Vec<Note>,
    due: Instant,
}

impl Draft {
    pub fn builds_on(&self, action: &Action) -> bool {
        self.base.uid == action.uid && self.base.status == action.status
    }
}

impl Reconciler {
    /// Writes the decided status or keeps it as a draft. Returns when it needs another reconcile.
    pub(super) async fn store(
        &self,
        action: &Arc<Action>,
        Decision { status, notes: new_notes, .. }: Decision,
        plugin: &'static str,
        draft: Option<Box<Draft>>,
        memory: &mut Memory,
    ) -> Result<Option<Duration>, Fault> {
        let Some(stored) = action.status.as_ref().ok().filter(|stored| **stored != status) else {
            return Ok(None);
        };
        let (mut notes, due) =
            draft.map_or((Vec::new(), Instant::now() + FOLD), |draft| (draft.notes, draft.due));
        notes.extend(new_notes);
        // Without a workload to tell it again after a crash, no progress is routine.
        if is_routine(stored, &status)
            && !self.plugins.workloads(&action.key).is_empty()
            && Instant::now() < due
        {
            memory.draft = Some(Box::new(Draft { base: action.clone(), status, notes, due }));
            return Ok(Some(due - Instant::now()));
        }
        if self.absorb(self.write(action, &status).await, memory)?.is_none() {
            return Ok(Some(Duration::ZERO));
        }
        for note in &notes {
            self.report(action, plugin, note);
        }
        Ok(None)
    }

    /// Takes in the answer to a write of the action. `None` means that someone changed or deleted
    /// it first, which is no fault: look again.
    pub(super) fn absorb(
        &self,
        answer: Result<RawObject, kube::Error>,
        memory: &mut Memory,
    ) -> Result<Option<Arc<Action>>, Fault> {
        memory.doubt |= answer.is_err();
        match answer {
            Ok(object) => {
                self.actions.update(&object);
                Ok(self.cached(&object.key()))
            }
            Err(kube::Error::Api(refusal))
                if refusal.reason == "Conflict" || refusal.reason == "NotFound" =>
            {
                Ok(None)
            }
            Err(error) => Err(fault(&error)),
        }
    }

    async fn write(&self, action: &Action, status: &TaskActionStatus) -> Result<RawObject, kube::Error> {
        match self.api.put_status(&action.key, &action.resource_version, status).await {
            Err(error) if fault(&error).cause == Cause::TOO_LARGE => {
                self.api.put_status(&action.key, &action.resource_version, &abridged(status)).await
            }
            written => written,
        }
    }
}
