//! Keeps admission in step with statuses and workloads.

use std::time::Duration;

use taskaction_cluster::Key;
use taskaction_lifecycle::admission::{Claims, Slot, claims};

use super::{CarryOver, Reconcile, Reconciler};

/// No event says that work has been out of sight for long enough, or that it is not among what is listed again.
const UNSEEN_WORK_RECHECK: Duration = Duration::from_secs(10);

impl Reconciler {
    /// Counts the claims under these names, and opens the namespaces whose caches are current. Returns whether all are.
    pub fn restore_claims(&self, names: Vec<Key>) -> bool {
        let handlers = self.handlers();
        let targets = &handlers.translators.targets;
        let with_claims = |key: Key| {
            let claims = Reconcile::from_caches(self, &handlers, &key, CarryOver::default()).claims();
            (key, claims)
        };
        let found: Vec<_> = names.into_iter().map(with_claims).collect();
        // An action stays until its workloads on other targets are gone, so its status speaks for those.
        let is_complete = |namespace: &str| {
            let mut beside_actions = targets.all().iter().filter(|it| it.is_beside_actions());
            self.actions.cache.is_current(namespace)
                && beside_actions.all(|target| handlers.is_current(&target.name, namespace))
        };
        let locate = |action: &Key, target: &str| {
            let there = targets.get(target)?.destination(&action.namespace).ok()?;
            let are_quotas_watched = self.admission.are_quotas_watched(&there);
            Some((there, are_quotas_watched))
        };
        self.admission
            .with(|admission, now| admission.restore(found, is_complete, locate, now));
        is_complete("")
    }
}

impl Reconcile<'_> {
    pub fn update_claims(&mut self) {
        let claims = self.claims();
        if claims.slots.is_for_unseen_work {
            self.wake_in(UNSEEN_WORK_RECHECK);
        }
        let needed = self.snapshot.action.as_ref().and_then(Slot::of);
        self.snapshot.has_slot = self.reconciler.admission.with(|admission, now| {
            admission.update(self.key, claims, now);
            needed.is_some_and(|slot| admission.has_slot(self.key, &slot))
        });
    }

    fn claims(&mut self) -> Claims {
        self.read_clocks();
        self.snapshot.follow_late_create();
        let is_watched = |target: &str| self.handlers.is_current(target, &self.key.namespace);
        claims(&self.snapshot, &self.handlers.live_work(self.key), is_watched)
    }
}
