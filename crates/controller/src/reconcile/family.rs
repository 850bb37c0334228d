//! What an array and its children need to know of each other. All of it comes from the cache.

use std::sync::Arc;

use taskaction_api::ARRAY_FINALIZER;
use taskaction_lifecycle::{Action, Cause, array::has_recorded};

use super::Reconcile;
use crate::cached::CachedAction;

impl Reconcile<'_> {
    /// `action`, steered by its array if it is a child of one.
    pub fn following_its_array(&self, mut action: Action, child: &CachedAction) -> Action {
        let Some((key, array)) = child.array().zip(self.array_of(child)) else {
            return action;
        };
        let spec = array.decode_spec().fields;
        action = action.following(&spec);
        action.array_span = self
            .reconciler
            .policy
            .has_traces
            .then(|| array.to_action(key).span());
        // After `kubectl delete --cascade=orphan`, the children go on by themselves.
        action.abort |= !array.is_active() && array.finalizers.iter().all(|name| name != "orphan");
        // Its array has yet to learn which items it has finished, so it first ends as after an abort.
        if child.is_deleted() && array.is_active() && !child.has_ended() {
            action.deleted_at = None;
            action.abort = true;
        }
        let actions = &self.reconciler.actions;
        let parallelism = spec.array.map_or(usize::MAX, |array| array.parallelism());
        if !child.has_ended() && actions.cache.count_owned_by(key) > parallelism {
            let siblings = actions.active_children(key, &array.uid);
            action.is_beyond_parallelism = siblings.iter().skip(parallelism).any(|(key, _)| key == self.key);
        }
        action
    }

    /// Whether this is a child whose array may only be missing from an incomplete list. Taking that array for gone would
    /// let the child go before its Pod has stopped, or before its items are recorded.
    pub fn may_lack_its_array(&self, child: &CachedAction) -> bool {
        child.array().is_some()
            && self.array_of(child).is_none()
            && !self.reconciler.actions.cache.is_current(&self.key.namespace)
    }

    /// Whether this is a deleted child that no array needs any more.
    pub fn may_leave_its_array(&self) -> bool {
        let is_held = |it: &&Arc<CachedAction>| {
            it.is_deleted() && it.finalizers.iter().any(|name| name == ARRAY_FINALIZER)
        };
        let Some(child) = self.version.as_ref().filter(is_held) else {
            return false;
        };
        let Some(array) = self.array_of(child).filter(|array| array.is_active()) else {
            return true;
        };
        let part = self
            .snapshot
            .action
            .as_ref()
            .and_then(|action| action.part.as_ref());
        let recorded = array
            .decode_status()
            .and_then(|status| status.array)
            .unwrap_or_default();
        (part.zip(self.snapshot.status.as_ref()))
            .is_some_and(|(part, status)| status.is_final() && has_recorded(&recorded, &part.indexes, status))
    }

    /// Wakes the children that the array's present state concerns. All are concerned if it `was_edited`.
    pub fn wake_children(&self, was_edited: bool) {
        let actions = &self.reconciler.actions;
        if self.version.as_ref().is_some_and(|action| !action.is_array) {
            return;
        }
        let array = self.version.as_ref().filter(|array| array.is_active());
        for (key, child) in actions.cache.owned_by(self.key) {
            if child.array().is_some()
                && (child.is_deleted() || (!child.has_ended() && (was_edited || array.is_none())))
            {
                actions.queue.add(&key);
            }
        }
        let Some((array, spec)) = array.and_then(|array| Some((array, array.decode_spec().fields.array?)))
        else {
            return;
        };
        for (key, child) in actions
            .active_children(self.key, &array.uid)
            .iter()
            .take(spec.parallelism())
        {
            if child
                .summary
                .as_ref()
                .and_then(|it| it.waiting)
                .is_some_and(|(cause, _)| cause == Cause::Parallelism)
            {
                actions.queue.add(key);
            }
        }
    }

    /// Whether a child of this array has logs that have yet to be archived. It wakes the array once they are.
    pub fn has_unarchived_child(&self) -> bool {
        let children = self.reconciler.actions.cache.owned_by(self.key);
        children
            .iter()
            .any(|(_, child)| child.array().is_some() && child.awaits_sinks())
    }

    fn array_of(&self, child: &CachedAction) -> Option<Arc<CachedAction>> {
        let found = self.reconciler.actions.cache.get(child.array()?)?.value;
        (found.is_array && child.is_child_of(&found.uid)).then_some(found)
    }
}
