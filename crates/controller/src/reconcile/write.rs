//! Writes to the action itself, never over a newer version.
//!
//! Each returns false if someone changed or deleted the action first. That is no error: the reconcile is repeated.

use std::time::Duration;

use serde_json::{Value, json};
use taskaction_api::TaskActionStatus;
use taskaction_cluster::{ManagedFields, RawObject};
use taskaction_lifecycle::{Cause, Fault, abridged};
use taskaction_plugin::fault;

use super::Reconcile;

impl Reconcile<'_> {
    pub async fn write_status(&mut self, status: &TaskActionStatus) -> Result<bool, Fault> {
        let Some(action) = self.version.clone() else {
            return Ok(false);
        };
        let api = &self.reconciler.actions.api;
        let response = match api.put_status(self.key, &action.resource_version, status).await {
            Err(error) if fault(&error).cause == Cause::TooLarge => {
                api.put_status(self.key, &action.resource_version, &abridged(status))
                    .await
            }
            response => response,
        };
        if let Ok(object) = &response
            && status.is_final()
            && !action.has_ended()
            && action.array().is_none()
        {
            self.report_record(object);
        }
        self.take_response(response)
    }

    /// Adds and removes finalizers, and sets or removes labels. It makes no request if that changes nothing.
    ///
    /// A finished action loses its `managedFields` with its last finalizer, as a Pod does.
    pub async fn edit_metadata(
        &mut self,
        add: &[&str],
        remove: &[&str],
        labels: Vec<(&str, Option<String>)>,
    ) -> Result<bool, Fault> {
        let Some(action) = self.version.clone() else {
            return Ok(false);
        };
        let actions = &self.reconciler.actions;
        let is_kept = |name: &&str| !remove.contains(name);
        let keeps_finalizers = add.is_empty()
            && action
                .finalizers
                .iter()
                .map(String::as_str)
                .all(|name| is_kept(&name));
        if keeps_finalizers && labels.is_empty() {
            return Ok(true);
        }
        let labels: Value = labels.into_iter().collect();
        let metadata = if keeps_finalizers {
            json!({"uid": action.uid, "labels": labels})
        } else {
            // The write names our version, so it fails if this list is from a newer one.
            let whole = if action.has_more_finalizers {
                actions.load(self.key).await?
            } else {
                None
            };
            let present = whole
                .as_ref()
                .unwrap_or(&action)
                .finalizers
                .iter()
                .map(String::as_str);
            let finalizers: Vec<_> = present.filter(is_kept).chain(add.iter().copied()).collect();
            let mut metadata = json!({"resourceVersion": action.resource_version, "finalizers": finalizers, "labels": labels});
            if finalizers.is_empty() && action.has_ended() && !action.has_an_applier {
                metadata["managedFields"] = ManagedFields::cleared();
            }
            metadata
        };
        let response = actions.api.merge_metadata(self.key, metadata).await;
        self.take_response(response)
    }

    fn take_response(&mut self, response: Result<RawObject, kube::Error>) -> Result<bool, Fault> {
        self.snapshot.memory.needs_live_read |= response.is_err();
        match response {
            Ok(object) => {
                let written = self.reconciler.actions.cache.update(&object);
                self.snapshot.status = serde_json::from_str(&written.status).ok();
                if let Some(action) = &mut self.snapshot.action {
                    action.finalizers = written.finalizers.to_vec();
                }
                // No watch reports our own writes.
                written.array().inspect(|array| self.reconciler.queue.add(array));
                self.version = Some(written);
                Ok(true)
            }
            Err(kube::Error::Api(refusal))
                if refusal.reason == "Conflict" || refusal.reason == "NotFound" =>
            {
                self.wake_in(Duration::ZERO);
                Ok(false)
            }
            Err(error) => {
                let fault = fault(&error);
                if matches!(error, kube::Error::Api(_)) {
                    self.report_refused_update(&fault);
                }
                Err(fault)
            }
        }
    }
}
