//! What a replica notes while it does not lead, so that it knows where to begin when it does.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    time::Duration,
};

use taskaction_cluster::Key;
use taskaction_lifecycle::{Cause, Rank};
use tokio::time::Instant;

use crate::reconcile::Reconciler;

/// A leader that has died may not have dealt with a change of this age. It is twice the Lease's duration.
const RECENT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Standby {
    changed_at: BTreeMap<Key, Instant>,
    /// The names that may have claims, or that have workloads and no action.
    notable: BTreeSet<Key>,
    /// This replica has led since `notable` was last kept.
    is_outdated: bool,
}

impl Standby {
    /// How often the queue is emptied.
    pub const INTERVAL: Duration = Duration::from_millis(250);

    /// Empties the queue. What the first lists have put there `is_news` to nobody.
    pub fn take_changes(&mut self, reconciler: &Reconciler, is_news: bool) {
        if mem::take(&mut self.is_outdated) {
            let claimants = reconciler.admission.with(|admission, _| admission.reset());
            let actions = reconciler.actions.cache.all().into_iter().map(|(key, _)| key);
            actions
                .chain(claimants)
                .for_each(|key| self.note(reconciler, &key));
        }
        let now = Instant::now();
        self.changed_at.retain(|_, time| now < *time + RECENT);
        for key in reconciler.queue.drain() {
            self.note(reconciler, &key);
            if is_news {
                self.changed_at.insert(key, now);
            }
        }
    }

    /// Queues what has changed lately, and behind that everything else. Returns the names that may have claims.
    pub fn take_over(&mut self, reconciler: &Reconciler) -> Vec<Key> {
        self.take_changes(reconciler, true);
        let Self {
            changed_at, notable, ..
        } = mem::take(self);
        let action = |key: &Key| reconciler.actions.cache.get(key).map(|found| found.value);
        let orphans = notable.iter().filter(|key| action(key).is_none()).cloned();
        let mut first: Vec<_> = changed_at.into_keys().chain(orphans).collect();
        first.sort_by_cached_key(|key| action(key).map(|it| Rank::new(it.priority, it.created_at)));
        for key in &first {
            if action(key).is_some_and(|it| it.is_large) {
                reconciler.queue.add_large(key);
            } else {
                reconciler.queue.add(key);
            }
        }
        reconciler.queue.set_backlog(backlog(reconciler));
        notable.into_iter().collect()
    }

    pub fn step_down(&mut self) {
        self.is_outdated = true;
    }

    fn note(&mut self, reconciler: &Reconciler, key: &Key) {
        let handlers = reconciler.handlers();
        let is_notable = match reconciler.actions.cache.get(key) {
            Some(found) => {
                let waiting = found.value.summary.as_ref().and_then(|summary| summary.waiting);
                found.value.has_concurrency || waiting.is_some_and(|(cause, _)| cause == Cause::Quota)
            }
            None => handlers.plugins.watches().any(|it| !it.workloads(key).is_empty()),
        };
        if is_notable || !handlers.live_work(key).is_empty() {
            self.notable.insert(key.clone());
        } else {
            self.notable.remove(key);
        }
    }
}

/// Every action, and whether it is large. Namespaces take turns, and in each those that have not ended go first, by rank.
pub fn backlog(reconciler: &Reconciler) -> Vec<(Key, bool)> {
    let mut actions = reconciler.actions.cache.all();
    actions.sort_unstable_by(|(left_key, left), (right_key, right)| {
        let [left, right] = [left, right].map(|it| (!it.is_active(), Rank::new(it.priority, it.created_at)));
        (left, left_key).cmp(&(right, right_key))
    });
    let mut counts = HashMap::new();
    actions.sort_by_cached_key(|(key, _)| {
        *counts
            .entry(key.namespace.clone())
            .and_modify(|it| *it += 1)
            .or_insert(0_u32)
    });
    actions
        .into_iter()
        .map(|(key, action)| (key, action.is_large))
        .collect()
}
