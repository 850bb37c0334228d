//! Adds and removes the finalizers on the action itself. Most actions never need one.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use taskaction_api::TaskActionStatus;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Fault, reconcile::Elsewhere};

use super::{AT_ONCE, Next, Reconciler, State, now, time_until};
use crate::{FollowUp, action::Action};

/// Makes the deletion of an action wait for workloads that the garbage collector cannot reach.
const WORKLOADS_FINALIZER: &str = "taskaction.flyte.org/workloads";

impl Reconciler {
    /// Returns the action with the finalizers that it needs before anything is launched, or `None` if
    /// someone changed it meanwhile.
    pub(super) async fn add_finalizers(
        &self,
        action: &Arc<Action>,
        stores_handle: bool,
        state: &mut State,
    ) -> Result<Option<Arc<Action>>, Fault> {
        let subject = action.subject(&self.targets);
        let may_launch =
            stores_handle || subject.targets.iter().any(|target| self.targets.is_elsewhere(&target.name));
        let view = action.view(&subject, &self.policy, action.status.as_ref().ok());
        let for_workloads =
            view.needs_workloads_finalizer(Elsewhere { may_launch, may_have_workloads: false }, now());
        let frontend =
            action.frontend(&self.targets).filter(|(frontend, action)| frontend.needs_finalizer(action));
        let needed = frontend
            .map(|(frontend, _)| frontend.finalizer())
            .into_iter()
            .chain(for_workloads.then_some(WORKLOADS_FINALIZER));
        let missing = needed.filter(|name| !action.has_finalizer(name)).map(str::to_owned);
        let finalizers: Vec<_> = action.finalizers.iter().cloned().chain(missing).collect();
        if finalizers.len() == action.finalizers.len() {
            return Ok(Some(action.clone()));
        }
        // If the watch has brought a newer version meanwhile, the caller's plan is out of date.
        let edited = self.edit_metadata(action, json!({"finalizers": finalizers}), state).await?;
        Ok(edited.filter(|edited| edited.deleted_at.is_none() && edited.status == action.status))
    }

    /// Tells the action's frontend of the stored status, and removes the finalizers that are not needed.
    pub(super) async fn follow_up(&self, key: &Key, state: &mut State) -> Next {
        let Some(action) = self.cached(key) else {
            self.frontends.iter().for_each(|frontend| frontend.forget(key));
            return Ok(None);
        };
        let subject = action.subject(&self.targets);
        let status = action.status.as_ref().ok().map(|stored| self.completed(&subject, stored, state));
        let view = action.view(&subject, &self.policy, status.as_deref());
        let deadline = view.deletion_deadline();
        let wanted = action.frontend(&self.targets).map_or(
            FollowUp { release: true, ..FollowUp::default() },
            |(frontend, written)| {
                let workloads: Vec<_> =
                    self.plugins.workloads(key).into_iter().map(|(_, workload)| workload).collect();
                frontend.follow_up(
                    &written,
                    action.status.as_ref().unwrap_or(&TaskActionStatus::default()),
                    deadline,
                    &workloads,
                    now(),
                )
            },
        );
        let awaits_workloads = action.has_finalizer(WORKLOADS_FINALIZER)
            && view.needs_workloads_finalizer(
                Elsewhere {
                    may_launch: true,
                    may_have_workloads: self.may_have_workloads_elsewhere(&action),
                },
                now(),
            );
        let is_kept = |name: &&String| match name.as_str() {
            WORKLOADS_FINALIZER => awaits_workloads,
            name => !wanted.release || self.frontends.iter().all(|frontend| frontend.finalizer() != name),
        };
        let kept: Vec<_> = action.finalizers.iter().filter(is_kept).collect();
        if kept.len() < action.finalizers.len() || !wanted.labels.is_empty() {
            let labels: Map<_, _> =
                wanted.labels.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
            if self
                .edit_metadata(&action, json!({"finalizers": kept, "labels": labels}), state)
                .await?
                .is_none()
            {
                return AT_ONCE;
            }
        }
        if wanted.delete {
            self.delete(&action).await?;
        }
        Ok(wanted.wake_at.into_iter().chain(deadline.filter(|_| awaits_workloads)).min().map(time_until))
    }

    fn may_have_workloads_elsewhere(&self, action: &Action) -> bool {
        let Ok(status) = &action.status else { return true };
        let is_watched =
            |target: &str| self.plugins.is_synced(target) && self.plugins.watch_error(target).is_none();
        let mut used = status.attempt_history.iter().map(|record| &record.target).chain(&status.target);
        used.any(|target| self.targets.is_elsewhere(target) && !is_watched(target))
            || self.plugins.workloads(&action.key).iter().any(|(_, workload)| {
                workload.action_uid == action.uid && self.targets.is_elsewhere(&workload.run.target)
            })
    }

    async fn edit_metadata(
        &self,
        action: &Action,
        metadata: Value,
        state: &mut State,
    ) -> Result<Option<Arc<Action>>, Fault> {
        self.cache_response(
            action,
            self.api.merge_metadata(&action.key, &action.resource_version, metadata).await,
            state,
        )
    }
}
