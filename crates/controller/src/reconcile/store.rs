//! Writes status: only on change, never over a newer one, and as seldom as is safe.

use std::{sync::Arc, time::Duration};

use taskaction_api::TaskActionStatus;
use taskaction_cluster::RawObject;
use taskaction_lifecycle::{Cause, Decision, Fault, Note, abridged, is_routine};
use taskaction_plugins::fault;
use tokio::time::Instant;

use super::{AT_ONCE, Next, Reconciler, State};
use crate::action::Action;

/// How long routine progress waits for the next change, so that both share one write.
const WRITE_DELAY: Duration = Duration::from_secs(1);

/// A status that has been decided, but not yet written.
pub struct PendingStatus {
    base: Arc<Action>,
    pub status: TaskActionStatus,
    notes: Vec<Note>,
    due: Instant,
}

impl PendingStatus {
    /// Whether the stored status is still the one from which this was derived.
    pub fn is_based_on(&self, action: &Action) -> bool {
        self.base.uid == action.uid && self.base.status == action.status
    }
}

impl Reconciler {
    /// Writes the decided status, or keeps it pending.
    pub(super) async fn store(
        &self,
        action: &Arc<Action>,
        Decision { status, notes: new_notes, .. }: Decision,
        plugin: &'static str,
        pending: Option<Box<PendingStatus>>,
        state: &mut State,
    ) -> Next {
        let Some(stored) = action.status.as_ref().ok().filter(|stored| **stored != status) else {
            return Ok(None);
        };
        let (mut notes, due) = pending
            .map_or((Vec::new(), Instant::now() + WRITE_DELAY), |pending| (pending.notes, pending.due));
        notes.extend(new_notes);
        // A write may wait only if a new leader would learn the same from the workload's own object.
        if is_routine(stored, &status)
            && !self.plugins.workloads(&action.key).is_empty()
            && Instant::now() < due
        {
            state.pending = Some(Box::new(PendingStatus { base: action.clone(), status, notes, due }));
            return Ok(Some(due - Instant::now()));
        }
        if self.write_status(action, &status, state).await?.is_none() {
            return AT_ONCE;
        }
        self.report_ignored_field(action, stored, &status);
        for note in &notes {
            self.report(action, plugin, note);
        }
        Ok(None)
    }

    pub(super) async fn write_status(
        &self,
        action: &Action,
        status: &TaskActionStatus,
        state: &mut State,
    ) -> Result<Option<Arc<Action>>, Fault> {
        let response = match self.api.put_status(&action.key, &action.resource_version, status).await {
            Err(error) if fault(&error).cause == Cause::TOO_LARGE => {
                self.api.put_status(&action.key, &action.resource_version, &abridged(status)).await
            }
            response => response,
        };
        self.cache_response(action, response, state)
    }

    /// Puts the response to a write of the action into the cache. `None` means that someone changed or
    /// deleted the action first. That is not an error, and the caller should reconcile again.
    pub(super) fn cache_response(
        &self,
        action: &Action,
        response: Result<RawObject, kube::Error>,
        state: &mut State,
    ) -> Result<Option<Arc<Action>>, Fault> {
        state.lifecycle.wrote(response.is_ok());
        match response {
            Ok(object) => {
                self.actions.update(&object);
                Ok(self.cached(&object.key()))
            }
            Err(kube::Error::Api(refusal))
                if refusal.reason == "Conflict" || refusal.reason == "NotFound" =>
            {
                Ok(None)
            }
            Err(error) => {
                let fault = fault(&error);
                if matches!(error, kube::Error::Api(_)) {
                    self.report_refused_update(action, &fault, state.errors);
                }
                Err(fault)
            }
        }
    }
}
