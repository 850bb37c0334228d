//! The action's own finalizers and labels, which most actions never need.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value, json};
use taskaction_api::TaskActionStatus;
use taskaction_cluster::Key;
use taskaction_flyte::FollowUp;
use taskaction_lifecycle::{Fault, after};
use taskaction_plugins::Workload;

use super::{Memory, Reconciler, now, time_until};
use crate::action::Action;

/// The longest that a finalizer of ours holds up the deletion of an action.
const DELETION_PATIENCE: Duration = Duration::from_mins(1);

/// Makes the deletion of an action wait for workloads that no owner reference can reach.
const WORKLOADS_FINALIZER: &str = "taskaction.flyte.org/workloads";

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
        let needed = [
            (taskaction_flyte::FINALIZER, for_flyte),
            (WORKLOADS_FINALIZER, !self.far_targets(&action).is_empty()),
        ];
        let missing = needed
            .into_iter()
            .filter(|(name, is_needed)| is_active && *is_needed && !action.has_finalizer(name));
        let finalizers: Vec<_> =
            action.finalizers.iter().map(String::as_str).chain(missing.map(|(name, _)| name)).collect();
        if finalizers.len() == action.finalizers.len() {
            return Ok(Some(action));
        }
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
        // What is still out of reach after that is removed when its target comes back.
        let awaits_workloads = action.has_finalizer(WORKLOADS_FINALIZER)
            && deletion_due.is_none_or(|due| now() < due)
            && self.may_have_far_workloads(&action);
        let is_kept = |name: &&String| match name.as_str() {
            taskaction_flyte::FINALIZER => !owed.release,
            WORKLOADS_FINALIZER => awaits_workloads,
            _ => true,
        };
        let kept: Vec<_> = action.finalizers.iter().filter(is_kept).collect();
        if kept.len() < action.finalizers.len() || !owed.labels.is_empty() {
            let labels: Map<_, _> =
                owed.labels.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
            if self.edit(&action, json!({"finalizers": kept, "labels": labels}), memory).await?.is_none() {
                return Ok(Some(Duration::ZERO));
            }
        }
        if owed.delete {
            self.delete(&action).await?;
        }
        Ok(owed.wake_at.into_iter().chain(deletion_due.filter(|_| awaits_workloads)).min().map(time_until))
    }

    /// The action's targets on which Kubernetes would not delete its workloads with it.
    fn far_targets(&self, action: &Action) -> Vec<String> {
        let names = action.placed(&self.targets).targets.into_iter().map(|choice| choice.name);
        names
            .filter(|name| self.targets.get(name).is_some_and(|target| !target.is_beside_actions()))
            .collect()
    }

    fn may_have_far_workloads(&self, action: &Action) -> bool {
        let (far, Ok(status)) = (self.far_targets(action), &action.status) else { return true };
        let is_in_sight =
            |target: &str| self.plugins.is_settled(target) && self.plugins.trouble(target).is_none();
        let mut used = status.attempt_history.iter().map(|record| &record.target).chain(&status.target);
        let is_far =
            |workload: &Workload| workload.action_uid == action.uid && far.contains(&workload.run.target);
        !(status.is_final() || action.is_deleting())
            || used.any(|target| far.contains(target) && !is_in_sight(target))
            || self.plugins.workloads(&action.key).iter().any(|(_, workload)| is_far(workload))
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
