//! Keeps the actions that a ResourceQuota or a 429 told to wait, so that they make no requests meanwhile.
//!
//! The queue lives in memory. After a restart, each waiting action tries once more and rejoins it.

mod demand;
mod waiters;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{api::core::v1::ResourceQuota, apimachinery::pkg::api::resource::Quantity};
use kube::{Client, api::ApiResource};
use parking_lot::Mutex;
use serde_json::Value;
use taskaction_api::quantity;
use taskaction_cluster::{Cache, CacheOptions, Cached, Collection, Key, RawObject};
use taskaction_lifecycle::{Action, Cause, Fault, QuotaRefusal, Verdict};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use self::waiters::{Amounts, Headroom, Waiter, Waiters};

/// Asks for an action to be reconciled.
pub type Waker = Arc<dyn Fn(&Key) + Send + Sync>;

/// A waiter is woken when its turn comes. Its own timer is only a safeguard, and makes no request.
const RECHECK: Duration = Duration::from_hours(1);
/// How often we look for waiters that were woken and have not come.
const SWEEP: Duration = Duration::from_secs(5);

type ByNamespace = Mutex<HashMap<String, Waiters>>;

/// In each method, `namespace` is the one on the target in which the action wants to create a workload.
pub struct AdmissionQueue {
    queues: Arc<ByNamespace>,
    quotas: Arc<Cache<Headroom>>,
    changed: Arc<Changed>,
    _waker: AbortOnDropHandle<()>,
}

/// The namespaces in which a waiter may be able to go on.
#[derive(Default)]
struct Changed {
    namespaces: Mutex<HashSet<String>>,
    notify: Notify,
}

impl Changed {
    fn add(&self, namespace: &str) {
        self.namespaces.lock().insert(namespace.to_owned());
        self.notify.notify_one();
    }
}

impl Cached for Headroom {
    fn owner(&self) -> Option<&Key> {
        Some(&self.namespace)
    }
}

impl AdmissionQueue {
    pub fn start(client: Client, scope: &CacheOptions, wake: Waker) -> Self {
        let queues = Arc::<ByNamespace>::default();
        let changed = Arc::<Changed>::default();
        let notify = changed.clone();
        let quotas = Cache::start(
            &Collection::of::<ResourceQuota>(client),
            scope,
            headroom,
            move |quota, _| notify.add(&quota.namespace),
        );
        let quotas = Arc::new(quotas);
        let waker = tokio::spawn(wake_in_order(
            queues.clone(),
            quotas.clone(),
            changed.clone(),
            wake,
        ));
        Self {
            queues,
            quotas,
            changed,
            _waker: AbortOnDropHandle::new(waker),
        }
    }

    /// Repeats the last refusal, without a request, until it is the action's turn.
    pub fn take_turn(&self, namespace: &str, action: &Action) -> Result<(), Fault> {
        let queues = self.queues.lock();
        let waiter = queues.get(namespace).and_then(|queue| queue.get(&action.key()));
        match waiter.filter(|waiter| waiter.action_uid == action.uid && waiter.woken_at.is_none()) {
            Some(waiter) => Err(Fault {
                retry_after: Some(RECHECK),
                ..waiter.refusal.clone()
            }),
            None => Ok(()),
        }
    }

    /// Applies an edit of a waiter's priority.
    pub fn update_rank(&self, namespace: &str, action: &Action) {
        if let Some(queue) = self.queues.lock().get_mut(namespace) {
            queue.set_rank(&action.key(), action.rank());
        }
    }

    /// Whether the action is new to a namespace in which others wait for a quota. Its create could take
    /// the room that has just been freed for them, so it must ask by a dry run first.
    pub fn must_ask_by_dry_run(&self, namespace: &str, action: &Action) -> bool {
        self.queues
            .lock()
            .get(namespace)
            .is_some_and(|queue| queue.get(&action.key()).is_none() && queue.heads().next().is_some())
    }

    /// Puts the action in line if `admitted`, the answer to its dry run, needs what others are waiting for.
    pub fn join_if_competing(
        &self,
        namespace: &str,
        action: &Action,
        admitted: &Value,
        kind: &ApiResource,
    ) -> Result<(), Fault> {
        let count = [format!("count/{}", kind.plural), kind.group.clone()].join(".");
        let mut queues = self.queues.lock();
        let Some(queue) = queues.get_mut(namespace) else {
            return Ok(());
        };
        let shared = queue.heads().find_map(|head| {
            let (quota, theirs) = head.needs.as_ref().filter(|(quota, _)| {
                self.quotas
                    .get(&Key::new(namespace, quota))
                    .is_some_and(|room| !room.value.is_scoped)
            })?;
            let ours = theirs.keys().map(|resource| {
                (
                    resource.clone(),
                    demand::of(admitted, count.trim_end_matches('.'), resource),
                )
            });
            Some((
                quota.clone(),
                ours.filter(|(_, amount)| *amount > 0).collect::<Amounts>(),
            ))
            .filter(|(_, ours)| !ours.is_empty())
        });
        let Some(needs) = shared else { return Ok(()) };
        let refusal = Fault::new(
            Verdict::Wait,
            Cause::Quota,
            format!("waiting behind other actions for room in the quota {}", needs.0),
        );
        queue.insert(
            action.key(),
            action.rank(),
            waiter(action, &refusal, Some(needs), None),
        );
        self.changed.add(namespace);
        Err(Fault {
            retry_after: Some(RECHECK),
            ..refusal
        })
    }

    /// Adds the action to the queue if the server's answer was to wait, and takes it out otherwise.
    pub fn record<T>(&self, namespace: &str, action: &Action, answer: Result<T, Fault>) -> Result<T, Fault> {
        let mut queues = self.queues.lock();
        let earlier = queues
            .get_mut(namespace)
            .and_then(|queue| queue.remove(&action.key()));
        let mut refusal = match answer {
            Err(refusal) if refusal.verdict == Verdict::Wait && refusal.cause != Cause::PreviousWorkload => {
                refusal
            }
            other => {
                if let Some((queue, earlier)) = queues.get_mut(namespace).zip(earlier) {
                    queue.record_accepted(&earlier, Instant::now());
                    // After a create, the quota's own event says what room is left.
                    if other.is_err() || earlier.needs.is_none() {
                        self.changed.add(namespace);
                    }
                }
                return other;
            }
        };
        let needs = QuotaRefusal::parse(&refusal.message).filter(|_| self.quotas.is_current(namespace));
        if refusal.message.contains("count/pods=") {
            refusal.message +=
                "; finished Pods count towards count/pods until ttlSecondsAfterFinished removes them";
        }
        let waiter = waiter(
            action,
            &refusal,
            needs.map(|it| (it.quota, it.requested)),
            earlier.and_then(|it| it.woken_at_version),
        );
        queues
            .entry(namespace.to_owned())
            .or_default()
            .insert(action.key(), action.rank(), waiter);
        // The quota may have gained room since the refusal.
        self.changed.add(namespace);
        Err(Fault {
            retry_after: Some(RECHECK),
            ..refusal
        })
    }

    pub fn forget(&self, namespace: &str, action: &Key) {
        if self
            .queues
            .lock()
            .get_mut(namespace)
            .and_then(|queue| queue.remove(action))
            .is_some()
        {
            self.changed.add(namespace);
        }
    }
}

fn waiter(
    action: &Action,
    refusal: &Fault,
    needs: Option<(String, Amounts)>,
    woken_at_version: Option<String>,
) -> Waiter {
    Waiter {
        action_uid: action.uid.clone(),
        refusal: refusal.clone(),
        needs,
        refused_at: Instant::now(),
        woken_at: None,
        woken_at_version,
    }
}

/// An event costs the same however many namespaces have waiters. Only a timer goes through them all.
async fn wake_in_order(
    queues: Arc<ByNamespace>,
    quotas: Arc<Cache<Headroom>>,
    changed: Arc<Changed>,
    wake: Waker,
) {
    let mut sweep_at = Instant::now() + SWEEP;
    loop {
        let _ = timeout_at(sweep_at, changed.notify.notified()).await;
        // A create raises the quota's usage before it is answered. Let that event arrive.
        sleep(Duration::from_millis(50)).await;
        let now = Instant::now();
        let mut queues = queues.lock();
        let mut due = std::mem::take(&mut *changed.namespaces.lock());
        if sweep_at <= now {
            sweep_at = now + SWEEP;
            queues.retain(|_, queue| !queue.is_empty());
            due.extend(queues.keys().cloned());
        }
        for namespace in due {
            let Some(queue) = queues.get_mut(&namespace) else {
                continue;
            };
            let rooms = quotas.owned_by(&Key::new(&namespace, "")).into_iter();
            queue.headroom = rooms
                .map(|(quota, room)| (quota.name.into(), Headroom::clone(&room)))
                .collect();
            queue.wake_next(now).iter().for_each(|action| wake(action));
            sweep_at = queue.next_probe().map_or(sweep_at, |probe| probe.min(sweep_at));
        }
    }
}

fn headroom(quota: &RawObject) -> Headroom {
    let ResourceQuota { spec, status, .. } = quota.parse().unwrap_or_default();
    let spec = spec.unwrap_or_default();
    let status = status.unwrap_or_default();
    let is_scoped = spec.scope_selector.is_some() || spec.scopes.is_some_and(|scopes| !scopes.is_empty());
    let used: BTreeMap<String, Quantity> = status.used.unwrap_or_default();
    let free = status.hard.into_iter().flatten().filter_map(|(resource, hard)| {
        let used = used
            .get(&resource)
            .and_then(|used| quantity::nanos(&used.0))
            .unwrap_or(0);
        Some((resource, quantity::nanos(&hard.0)?.saturating_sub(used)))
    });
    Headroom {
        namespace: Key::new(quota.key().namespace, ""),
        version: quota.resource_version().to_owned(),
        free: free.collect(),
        is_scoped,
    }
}
