//! Holds actions that a ResourceQuota or a 429 told to wait, so that they make no requests meanwhile.
//!
//! The queue lives in memory. After a restart, each waiting action tries once more and rejoins it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::{api::core::v1::ResourceQuota, apimachinery::pkg::api::resource::Quantity};
use kube::Client;
use parking_lot::Mutex;
use taskaction_api::quantity;
use taskaction_cluster::{Cache, CacheOptions, Cached, Collection, Key, RawObject};
use taskaction_lifecycle::{Cause, Fault, QuotaRefusal, Subject, Verdict};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::waiters::{Headroom, Position, Waiter, Waiters};
use crate::Waker;

/// The first pause before trying again, when the quota's watch will report new headroom.
const WATCHED_PAUSE: Duration = Duration::from_mins(1);
/// The same, when nothing will report that it is worth trying.
const UNWATCHED_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

type ByNamespace = Mutex<HashMap<String, Waiters>>;

pub struct AdmissionQueue {
    queues: Arc<ByNamespace>,
    quotas: Arc<Cache<Headroom>>,
    changed: Arc<Notify>,
    _waker: AbortOnDropHandle<()>,
}

impl Cached for Headroom {}

impl AdmissionQueue {
    pub fn start(client: Client, scope: &CacheOptions, wake: Waker) -> Self {
        let (queues, changed) = (Arc::<ByNamespace>::default(), Arc::new(Notify::new()));
        let notify = changed.clone();
        let quotas = Cache::start(&Collection::of::<ResourceQuota>(client), scope, headroom, move |_, _| {
            notify.notify_one();
        });
        let quotas = Arc::new(quotas);
        let waker = tokio::spawn(wake_in_order(queues.clone(), quotas.clone(), changed.clone(), wake));
        Self { queues, quotas, changed, _waker: AbortOnDropHandle::new(waker) }
    }

    /// Repeats the last refusal, without a request, until it is the action's turn.
    pub fn take_turn(&self, namespace: &str, action: &Subject) -> Result<(), Fault> {
        let queues = self.queues.lock();
        let waiter = queues.get(namespace).and_then(|queue| queue.waiters.get(&position(action)));
        match waiter.filter(|waiter| waiter.action_uid == action.uid && Instant::now() < waiter.due) {
            Some(waiter) => {
                Err(Fault { retry_after: Some(waiter.due - Instant::now()), ..waiter.refusal.clone() })
            }
            None => Ok(()),
        }
    }

    /// Adds the action to the queue if the server's answer was to wait, and takes it out otherwise.
    pub fn record<T>(&self, namespace: &str, action: &Subject, answer: Result<T, Fault>) -> Result<T, Fault> {
        let mut queues = self.queues.lock();
        let earlier = queues.get_mut(namespace).and_then(|queue| queue.waiters.remove(&position(action)));
        let mut refusal = match answer {
            Err(refusal) if refusal.verdict == Verdict::Wait && refusal.cause != Cause::PREVIOUS_WORKLOAD => {
                refusal
            }
            other => {
                // The headroom that was reserved for it goes to the next waiter.
                if earlier.is_some() && other.is_err() {
                    self.changed.notify_one();
                }
                return other;
            }
        };
        let needs = QuotaRefusal::parse(&refusal.message).filter(|_| self.quotas.is_current(namespace));
        if refusal.message.contains("count/pods=") {
            refusal.message +=
                "; finished Pods count towards count/pods until ttlSecondsAfterFinished removes them";
        }
        let (refusals, woken_at_version) =
            earlier.map_or((0, None), |earlier| (earlier.refusals, earlier.woken_at_version));
        let first_pause = if needs.is_some() { WATCHED_PAUSE } else { UNWATCHED_PAUSE };
        let backoff = ExponentialBuilder::new()
            .with_min_delay(first_pause)
            .with_max_delay(LONGEST_PAUSE)
            .with_jitter()
            .without_max_times();
        let pause = backoff.build().nth(refusals.min(10) as usize).unwrap_or(LONGEST_PAUSE);
        let pause = pause.max(refusal.retry_after.unwrap_or_default().min(LONGEST_PAUSE));
        refusal.retry_after = Some(pause);
        let waiter = Waiter {
            action_uid: action.uid.clone(),
            refusal: refusal.clone(),
            needs,
            refusals: refusals.saturating_add(1),
            due: Instant::now() + pause,
            woken_at_version,
            woken: false,
        };
        queues.entry(namespace.to_owned()).or_default().waiters.insert(position(action), waiter);
        // The quota may have gained headroom since the refusal.
        self.changed.notify_one();
        Err(refusal)
    }
}

async fn wake_in_order(
    queues: Arc<ByNamespace>,
    quotas: Arc<Cache<Headroom>>,
    changed: Arc<Notify>,
    wake: Waker,
) {
    loop {
        // A woken waiter may have been deleted. The timeout gives its reserved headroom to the next.
        let _ = timeout(Duration::from_secs(2), changed.notified()).await;
        // A create raises the quota's usage before it is answered. Let that event arrive.
        sleep(Duration::from_millis(50)).await;
        let mut queues = queues.lock();
        queues.retain(|_, queue| !queue.waiters.is_empty());
        if queues.is_empty() {
            continue;
        }
        queues.values_mut().for_each(|queue| queue.headroom.clear());
        for (key, room) in quotas.all() {
            if let Some(queue) = queues.get_mut(key.namespace.as_str()) {
                queue.headroom.insert(key.name.into(), Headroom::clone(&room));
            }
        }
        queues
            .values_mut()
            .flat_map(|queue| queue.wake_next(Instant::now()))
            .for_each(|action| wake(&action));
    }
}

fn position(action: &Subject) -> Position {
    (action.created_at, Key::new(&action.namespace, &action.name))
}

fn headroom(quota: &RawObject) -> Headroom {
    let status = quota.parse::<ResourceQuota>().ok().and_then(|quota| quota.status).unwrap_or_default();
    let used: BTreeMap<String, Quantity> = status.used.unwrap_or_default();
    let free = status.hard.into_iter().flatten().filter_map(|(resource, hard)| {
        let used = used.get(&resource).and_then(|used| quantity::nanos(&used.0)).unwrap_or(0);
        Some((resource, quantity::nanos(&hard.0)?.saturating_sub(used)))
    });
    Headroom { version: quota.resource_version().to_owned(), free: free.collect() }
}
