//! Tells the lifecycle's [`Slots`](taskaction_lifecycle::slots::Slots) what each action claims.

use taskaction_cluster::Key;
use taskaction_lifecycle::{Standing, slots::Claim};

use super::{Reconciler, now};

impl Reconciler {
    /// Counts the work that is already running. This must come before the first reconcile.
    pub fn restore_slots(&self) {
        let claim = |key: Key| {
            let claim = self.claim(&key);
            self.actions.close(&key);
            Some((key, claim?))
        };
        // The first lists have queued every action, and the owner of every Pod.
        self.slots.lock().restore(self.queue.keys().into_iter().filter_map(claim));
    }

    /// Returns whether the action has a slot, and wakes those that get one.
    pub(super) fn update_slot(&self, key: &Key) -> bool {
        let (claim, mut slots) = (self.claim(key), self.slots.lock());
        slots.update(key, claim).iter().for_each(|granted| self.queue.add(granted));
        slots.has_slot(key)
    }

    /// Its group is the namespace with the concurrency key.
    fn claim(&self, key: &Key) -> Option<Claim<Key>> {
        let live_work = || self.plugins.iter().find_map(|plugin| plugin.live_work(key));
        let group = |name: &str| Key::new(&key.namespace, name);
        let Some(stored) = self.actions.cache.get(key) else {
            return Some(Claim::Holds(group(&live_work()?.concurrency_key?)));
        };
        let action = stored.value.has_concurrency.then(|| self.actions.get(key))??;
        let concurrency = action.controls.concurrency.as_ref()?;
        let live_work = live_work();
        let status = action.status.as_ref().ok().filter(|_| action.deleted_at.is_none());
        let (group, limit) = (group(&concurrency.key), concurrency.limit.try_into().unwrap_or(1));
        match status.map_or(Standing::Neither, |status| action.controls.standing(status, now())) {
            // Live work under another key is that of an earlier action of this name, and frees no slot here.
            Standing::Waits
                if live_work
                    .as_ref()
                    .is_none_or(|it| it.concurrency_key.as_ref() != Some(&concurrency.key)) =>
            {
                Some(Claim::Wants { group, limit, rank: action.rank() })
            }
            Standing::Neither if live_work.is_none() => None,
            _ => Some(Claim::Holds(group)),
        }
    }
}
