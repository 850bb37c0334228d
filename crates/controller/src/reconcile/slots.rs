//! Keeps the slots of the concurrency keys in step with statuses and workloads.

use std::time::Duration;

use taskaction_cluster::Key;
use taskaction_lifecycle::slots::{Claims, LiveWork, Slot, claims};

use super::{CarryOver, Reconcile, Reconciler, now};

/// No event says that work has been out of sight for long enough, or that it is not among what is listed again.
const UNSEEN_WORK_RECHECK: Duration = Duration::from_secs(10);

impl Reconciler {
    /// Counts the claims in the caches, and opens the namespaces whose lists are complete. Returns whether all are.
    pub fn restore_slots(&self) -> bool {
        // The lists have queued every action, and the owner of every Pod. The others have had a reconcile.
        let mut keys = self.queue.keys();
        keys.retain(|key| {
            self.actions
                .cache
                .get(key)
                .is_some_and(|found| found.value.has_concurrency)
                || !self.live_work(key).is_empty()
        });
        let found = keys.iter().map(|key| {
            (
                key.clone(),
                Reconcile::from_caches(self, key, CarryOver::default()).claims(),
            )
        });
        let found: Vec<_> = found.collect();
        for granted in self
            .slots
            .lock()
            .restore(found, |namespace| self.is_complete(namespace))
        {
            self.queue.add(&granted);
        }
        self.is_complete("")
    }

    /// An action stays until its workloads on other targets are gone, so its status speaks for those.
    fn is_complete(&self, namespace: &str) -> bool {
        let mut targets = self
            .actions
            .translators
            .targets
            .all()
            .iter()
            .filter(|it| it.is_beside_actions());
        self.actions.cache.is_current(namespace)
            && targets.all(|target| self.is_current(&target.name, namespace))
    }

    fn is_current(&self, target: &str, namespace: &str) -> bool {
        self.plugins
            .watches()
            .all(|watches| watches.is_current(target, namespace))
    }

    fn live_work(&self, action: &Key) -> Vec<LiveWork> {
        self.plugins
            .watches()
            .flat_map(|watches| watches.live_work(action))
            .collect()
    }
}

impl Reconcile<'_> {
    /// Also wakes the actions that get a slot as a result.
    pub fn update_slot(&mut self) {
        let claims = self.claims();
        if claims.is_for_unseen_work {
            self.wake_in(UNSEEN_WORK_RECHECK);
        }
        let mut slots = self.reconciler.slots.lock();
        for granted in slots.update(self.key, claims) {
            self.reconciler.queue.add(&granted);
        }
        let needed = self.snapshot.action.as_ref().and_then(Slot::of);
        self.snapshot.has_slot = needed.is_some_and(|slot| slots.has(self.key, &slot));
    }

    fn claims(&mut self) -> Claims {
        self.snapshot.now = now();
        let is_watched = |target: &str| self.reconciler.is_current(target, &self.key.namespace);
        claims(&self.snapshot, &self.reconciler.live_work(self.key), is_watched)
    }
}
