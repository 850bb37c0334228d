//! Adds and removes the finalizers on the action itself. Most actions never need one.

use std::sync::Arc;

use serde_json::{Map, json};
use taskaction_api::TaskActionStatus;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Fault, reconcile::Elsewhere};

use super::{AT_ONCE, Next, Reconciler, State, now, time_until};
use crate::{FollowUp, action::Action};

/// Makes the deletion of an action wait for workloads that the garbage collector cannot reach.
pub const WORKLOADS_FINALIZER: &str = "taskaction.flyte.org/workloads";

impl Reconciler {
    /// Returns the action with the finalizers that it needs before anything is launched, or `None` if
    /// someone changed it meanwhile. Its frontend's finalizer is needed only once it `has_begun` in status.
    pub(super) async fn add_finalizers(
        &self,
        action: &Arc<Action>,
        stores_handle: bool,
        has_begun: bool,
        state: &mut State,
    ) -> Result<Option<Arc<Action>>, Fault> {
        let subject = action.subject(&self.targets);
        let may_launch =
            stores_handle || subject.targets.iter().any(|target| self.targets.is_elsewhere(&target.name));
        let view = action.view(&subject, &self.policy, action.status.as_ref().ok());
        let for_workloads =
            view.needs_workloads_finalizer(Elsewhere { may_launch, may_have_workloads: false }, now());
        let frontend = action
            .frontend(&self.targets)
            .filter(|(frontend, action)| has_begun && frontend.needs_finalizer(action));
        let needed = frontend
            .map(|(frontend, _)| frontend.finalizer())
            .into_iter()
            .chain(for_workloads.then_some(WORKLOADS_FINALIZER));
        let missing: Vec<_> = needed.filter(|name| !action.has_finalizer(name)).map(str::to_owned).collect();
        if missing.is_empty() {
            return Ok(Some(action.clone()));
        }
        let finalizers = [self.actions.all_finalizers(action).await?, missing].concat();
        // If the watch has brought a newer version meanwhile, the caller's plan is out of date.
        let response = self
            .actions
            .api
            .merge_metadata(&action.key, &action.resource_version, json!({"finalizers": finalizers}))
            .await;
        let edited = self.cache_response(action, response, state)?;
        Ok(edited.filter(|edited| edited.deleted_at.is_none() && edited.status == action.status))
    }

    /// Tells the action's frontend of the stored status, and removes the finalizers that are not needed.
    pub(super) async fn follow_up(&self, key: &Key, state: &mut State) -> Next {
        let Some(action) = self.actions.get(key) else {
            self.frontends.iter().for_each(|frontend| frontend.forget(key));
            return Ok(None);
        };
        self.abort_children(&action).await?;
        // The rest is as little urgent as releasing a finished workload, and is done with that.
        if state.has_postponed_cleanup || (action.lacks_parts && action.is_active()) {
            return Ok(None);
        }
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
        let label = |(key, value): (&str, String)| {
            (key.to_owned(), json!(Some(value).filter(|value| !value.is_empty())))
        };
        let labels: Map<_, _> = wanted.labels.into_iter().map(label).collect();
        let response = if action.finalizers.iter().any(|name| !is_kept(&name)) {
            let all = self.actions.all_finalizers(&action).await?;
            let kept: Vec<_> = all.iter().filter(is_kept).collect();
            Some(
                self.actions
                    .api
                    .merge_metadata(
                        key,
                        &action.resource_version,
                        json!({"finalizers": kept, "labels": labels}),
                    )
                    .await,
            )
        } else if labels.is_empty() {
            None
        } else {
            Some(self.actions.api.merge_labels(key, &action.uid, labels.into()).await)
        };
        if let Some(response) = response
            && self.cache_response(&action, response, state)?.is_none()
        {
            return AT_ONCE;
        }
        if wanted.delete {
            self.delete(key, &action.uid).await?;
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

    /// Nobody will read the results of the actions that a failed one has started. Deleting them aborts them.
    async fn abort_children(&self, parent: &Action) -> Result<(), Fault> {
        if parent.status.as_ref().is_ok_and(|status| status.error_state.is_some()) {
            for (key, child) in self.actions.cache.owned_by(&parent.key) {
                if child.is_active() && child.parent().is_some_and(|(_, uid)| *uid == parent.uid) {
                    self.delete(&key, &child.uid).await?;
                }
            }
        }
        Ok(())
    }
}
