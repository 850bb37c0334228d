//! The action's own finalizers and labels, which most actions never need.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value, json};
use taskaction_api::TaskActionStatus;
use taskaction_cluster::Key;
use taskaction_flyte::FollowUp;
use taskaction_lifecycle::{Fault, after};
use taskaction_plugins::fault;

use super::{Memory, Reconciler, now, time_until};
use crate::action::Action;

/// The longest that a finalizer of ours holds up the deletion of an action.
const DELETION_PATIENCE: Duration = Duration::from_mins(1);

impl Reconciler {
    /// The action with the finalizers that it needs before anything is launched, or `None` if it
    /// changed meanwhile.
    pub(super) async fn hold(
        &self,
        action: Arc<Action>,
        memory: &mut Memory,
    ) -> Result<Option<Arc<Action>>, Fault> {
        let is_active = action.status.as_ref().is_ok_and(|status| !status.is_final());
        let for_flyte = action.as_flytes().is_some_and(|flytes| self.flyte.needs_finalizer(&flytes));
        if !is_active || !for_flyte || action.has_finalizer(taskaction_flyte::FINALIZER) {
            return Ok(Some(action));
        }
        let finalizers = [&action.finalizers[..], &[taskaction_flyte::FINALIZER.to_owned()]].concat();
        self.edit(&action, json!({"finalizers": finalizers}), memory).await
    }

    /// Tells Flyte of the stored status, and lets go of an action that nobody needs any more.
    pub(super) async fn follow_up(&self, key: &Key, memory: &mut Memory) -> Result<Option<Duration>, Fault> {
        let Some(action) = self.cached(key) else {
            self.flyte.forget(key);
            return Ok(None);
        };
        let deletion_due =
            action.deleted_at.map(|at| after(at, DELETION_PATIENCE.min(self.policy.outage_tolerance)));
        let owed = match action.as_flytes() {
            Some(flytes) => {
                let workloads: Vec<_> =
                    self.plugins.workloads(key).into_iter().map(|(_, workload)| workload).collect();
                let unknown = TaskActionStatus::default();
                self.flyte.follow_up(
                    &flytes,
                    action.status.as_ref().unwrap_or(&unknown),
                    deletion_due,
                    &workloads,
                    now(),
                )
            }
            None => FollowUp { release: true, ..FollowUp::default() },
        };
        let kept: Vec<_> = action
            .finalizers
            .iter()
            .filter(|name| !(owed.release && *name == taskaction_flyte::FINALIZER))
            .collect();
        if kept.len() < action.finalizers.len() || !owed.labels.is_empty() {
            let labels: Map<_, _> =
                owed.labels.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
            if self.edit(&action, json!({"finalizers": kept, "labels": labels}), memory).await?.is_none() {
                return Ok(Some(Duration::ZERO));
            }
        }
        if owed.delete {
            self.api.delete(key, &action.uid, "Background").await.map_err(|error| fault(&error))?;
        }
        Ok(owed.wake_at.map(time_until))
    }

    async fn edit(
        &self,
        action: &Action,
        metadata: Value,
        memory: &mut Memory,
    ) -> Result<Option<Arc<Action>>, Fault> {
        self.absorb(self.api.merge_metadata(&action.key, &action.resource_version, metadata).await, memory)
    }
}
