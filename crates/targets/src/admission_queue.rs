//! Gives the pure [`Admission`] its clock and each target's ResourceQuotas, and wakes the actions that it lets go on.

mod demand;
mod quota;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::{Client, api::ApiResource};
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use taskaction_cluster::{Cache, CacheOptions, Collection, Key};
use taskaction_lifecycle::{
    Action, Fault,
    admission::{Admission, Destination, Quotas},
};
use tokio::{sync::Notify, time::timeout_at};
use tokio_util::task::AbortOnDropHandle;

use self::quota::Quota;

/// Asks for an action to be reconciled.
pub type Waker = Arc<dyn Fn(&Key) + Send + Sync>;

/// There is one for all targets.
pub struct AdmissionQueue {
    admission: Mutex<Admission>,
    /// By target.
    quotas: RwLock<HashMap<String, Arc<Cache<Quota>>>>,
    wake: Waker,
    timer_changed: Arc<Notify>,
    _timer: AbortOnDropHandle<()>,
}

impl AdmissionQueue {
    pub fn start(concurrency: usize, wake: Waker) -> Arc<Self> {
        let timer_changed = Arc::<Notify>::default();
        Arc::new_cyclic(|this| Self {
            admission: Mutex::new(Admission::new(concurrency)),
            quotas: RwLock::default(),
            wake,
            _timer: AbortOnDropHandle::new(tokio::spawn(keep_time(this.clone(), timer_changed.clone()))),
            timer_changed,
        })
    }

    /// Calls `decide` with the time, and then wakes the actions that may go on as a result.
    pub fn with<T>(&self, decide: impl FnOnce(&mut Admission, Instant) -> T) -> T {
        let mut admission = self.admission.lock();
        let timer = admission.next_due();
        let result = decide(&mut admission, tokio::time::Instant::now().into_std());
        if admission.next_due() != timer {
            self.timer_changed.notify_one();
        }
        admission
            .take_woken()
            .iter()
            .for_each(|action| (self.wake)(action));
        result
    }

    /// Waits until the first list of a target's quotas has ended, in success or in an error.
    pub async fn synced(&self, target: &str) {
        let cache = self.quotas.read().get(target).cloned();
        if let Some(cache) = cache {
            cache.synced().await;
        }
    }

    pub fn are_quotas_watched(&self, there: &Destination) -> bool {
        let quotas = self.quotas.read();
        (quotas.get(there.target.as_str())).is_some_and(|cache| cache.is_current(&there.namespace))
    }

    /// See [`Admission::join_if_competing`]. `admitted` is the answer to the action's dry run.
    pub fn join_if_competing(
        &self,
        there: &Destination,
        action: &Action,
        admitted: &Value,
        kind: &ApiResource,
    ) -> Result<(), Fault> {
        let count = [format!("count/{}", kind.plural), kind.group.clone()].join(".");
        let demand = |resource: &str| demand::of(admitted, count.trim_end_matches('.'), resource);
        let quotas = self.quotas_at(there);
        self.with(|admission, now| admission.join_if_competing(there, action, (&quotas, demand), now))
    }

    /// See [`Admission::record_answer`].
    pub fn record<T>(
        &self,
        there: &Destination,
        action: &Action,
        answer: Result<T, Fault>,
    ) -> Result<T, Fault> {
        let there = (there, self.are_quotas_watched(there));
        self.with(|admission, now| admission.record_answer(there, action, answer, now))
    }

    pub(crate) fn watch_quotas(self: &Arc<Self>, target: &str, client: Client, scope: &CacheOptions) {
        let this = Arc::downgrade(self);
        let name = target.to_owned();
        let changed = move |quota: &Key, _: &Arc<Quota>| {
            let there = Destination {
                target: name.as_str().into(),
                namespace: quota.namespace.clone(),
            };
            if let Some(this) = this.upgrade() {
                this.with(|admission, now| admission.quota_changed(&there, now));
            }
        };
        let cache = Cache::start(
            &Collection::of::<ResourceQuota>(client),
            scope,
            quota::decode,
            changed,
        );
        self.quotas.write().insert(target.to_owned(), Arc::new(cache));
    }

    fn quotas_at(&self, there: &Destination) -> Quotas {
        let quotas = self.quotas.read();
        let of_the_target = quotas.get(there.target.as_str()).into_iter();
        of_the_target
            .flat_map(|cache| cache.owned_by(&Key::new(&there.namespace, "")))
            .map(|(key, quota)| (key.name.into(), quota.headroom.clone()))
            .collect()
    }
}

async fn keep_time(queue: Weak<AdmissionQueue>, changed: Arc<Notify>) {
    loop {
        let due = queue.upgrade().and_then(|queue| {
            queue.with(|admission, now| {
                admission.wake_due(|there| queue.quotas_at(there), now);
                admission.next_due()
            })
        });
        let idle = || tokio::time::Instant::now() + Duration::from_hours(1);
        let _ = timeout_at(due.map_or_else(idle, Into::into), changed.notified()).await;
    }
}
