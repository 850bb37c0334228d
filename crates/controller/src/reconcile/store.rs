//! Writes status: only on change, never over a newer one, and as seldom as is safe.

use std::{sync::Arc, time::Duration};

use taskaction_api::TaskActionStatus;
use taskaction_cluster::RawObject;
use taskaction_lifecycle::{Cause, Decision, Fault, Note, abridged, is_routine};
use taskaction_plugins::fault;
use tokio::time::Instant;

use super::{AT_ONCE, Next, Reconciler, State, now};
use crate::action::Action;

/// How long routine progress waits for the next change, so that both share one write.
const WRITE_DELAY: Duration = Duration::from_secs(1);

/// A status that has been decided, but not yet written.
pub struct PendingStatus {
    base: Arc<Action>,
    pub status: TaskActionStatus,
    pub plugin: &'static str,
    notes: Vec<Note>,
    /// When the first change that it holds was decided or, if it is final, when the end was.
    since: Instant,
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
        let was_held = pending.as_ref().is_some_and(|pending| pending.status.is_final());
        let (mut notes, since) = match pending {
            Some(pending) => {
                (pending.notes, if was_held == status.is_final() { pending.since } else { Instant::now() })
            }
            None => (Vec::new(), Instant::now()),
        };
        notes.extend(new_notes);
        let delay = self.delay(action, stored, &status).saturating_sub(since.elapsed());
        if !delay.is_zero() {
            state.pending =
                Some(Box::new(PendingStatus { base: action.clone(), status, plugin, notes, since }));
            return Ok(Some(delay));
        }
        // An action that ends with its first write never needs its frontend's finalizer.
        let needs_finalizer = !status.is_final() && stored.conditions.is_empty();
        let current = if needs_finalizer {
            self.add_finalizers(action, false, true, state).await?
        } else {
            Some(action.clone())
        };
        let Some(current) = current else { return AT_ONCE };
        if self.write_status(&current, &status, state).await?.is_none() {
            return AT_ONCE;
        }
        self.report_ignored_field(action, stored, &status);
        self.report_run_time(stored, &status);
        for note in &notes {
            self.report(action, plugin, note);
        }
        // A time to live is counted from the stored end.
        if was_held { AT_ONCE } else { Ok(None) }
    }

    /// How long a decided status may wait before it is written.
    fn delay(&self, action: &Action, stored: &TaskActionStatus, status: &TaskActionStatus) -> Duration {
        let workloads: Vec<_> =
            self.plugins.workloads(&action.key).into_iter().map(|(_, workload)| workload).collect();
        match action.frontend(&self.targets).filter(|_| status.is_final()) {
            // Whoever reads the end in status will ask the frontend for the rest. Meanwhile our finalizer
            // keeps the workload, and with it the result.
            Some((frontend, written)) if !frontend.announce_end(&written, status, &workloads, now()) => {
                self.policy.outage_tolerance
            }
            // A write may wait only if a new leader would learn the same from the workload's own object.
            None if is_routine(stored, status) && !workloads.is_empty() => WRITE_DELAY,
            _ => Duration::ZERO,
        }
    }

    pub(super) async fn write_status(
        &self,
        action: &Action,
        status: &TaskActionStatus,
        state: &mut State,
    ) -> Result<Option<Arc<Action>>, Fault> {
        let response = match self.actions.api.put_status(&action.key, &action.resource_version, status).await
        {
            Err(error) if fault(&error).cause == Cause::TooLarge => {
                self.actions.api.put_status(&action.key, &action.resource_version, &abridged(status)).await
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
                self.actions.cache.update(&object);
                Ok(self.actions.get(&object.key()))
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
