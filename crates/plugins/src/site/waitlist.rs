//! Keeps an action that was told to wait from asking again before there is reason to.
//!
//! It lives in memory: after a restart each waiting action asks once more.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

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

use super::line::{Line, Room, Ticket, Waiter};
use crate::Waker;

/// The first pause when the quota's watch will tell of room, and when nothing will.
const WATCHED_PAUSE: Duration = Duration::from_mins(1);
const BLIND_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

type Lines = Mutex<HashMap<String, Line>>;

pub struct Waitlist {
    lines: Arc<Lines>,
    quotas: Arc<Cache<Room>>,
    changed: Arc<Notify>,
    _caller: AbortOnDropHandle<()>,
}

impl Cached for Room {}

impl Waitlist {
    pub fn start(client: Client, scope: &CacheOptions, wake: Waker) -> Self {
        let (lines, changed) = (Arc::<Lines>::default(), Arc::new(Notify::new()));
        let notify = changed.clone();
        let quotas = Cache::start(&Collection::of::<ResourceQuota>(client), scope, room, move |_, _| {
            notify.notify_one();
        });
        let quotas = Arc::new(quotas);
        let caller = tokio::spawn(call_in_turn(lines.clone(), quotas.clone(), changed.clone(), wake));
        Self { lines, quotas, changed, _caller: AbortOnDropHandle::new(caller) }
    }

    /// Repeats the last refusal, without a request, until it is the action's turn.
    pub fn take_turn(&self, namespace: &str, action: &Subject) -> Result<(), Fault> {
        let lines = self.lines.lock();
        let waiter = lines.get(namespace).and_then(|line| line.waiters.get(&ticket(action)));
        match waiter.filter(|waiter| waiter.action_uid == action.uid && Instant::now() < waiter.due) {
            Some(waiter) => {
                Err(Fault { retry_after: Some(waiter.due - Instant::now()), ..waiter.refusal.clone() })
            }
            None => Ok(()),
        }
    }

    /// Puts the action in line if the server's answer was to wait, and takes it out otherwise.
    pub fn record<T>(&self, namespace: &str, action: &Subject, answer: Result<T, Fault>) -> Result<T, Fault> {
        let mut lines = self.lines.lock();
        let earlier = lines.get_mut(namespace).and_then(|line| line.waiters.remove(&ticket(action)));
        let mut refusal = match answer {
            Err(refusal) if refusal.verdict == Verdict::Wait && refusal.cause != Cause::PREVIOUS_WORKLOAD => {
                refusal
            }
            other => {
                // Room that it did not take is the next waiter's.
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
        let (refusals, called_on) =
            earlier.map_or((0, None), |earlier| (earlier.refusals, earlier.called_on));
        let first_pause = if needs.is_some() { WATCHED_PAUSE } else { BLIND_PAUSE };
        let pause = (first_pause * (1 << refusals.min(10))).max(refusal.retry_after.unwrap_or_default());
        let pause = pause.min(LONGEST_PAUSE).mul_f64(1.0 + fastrand::f64() / 2.0);
        refusal.retry_after = Some(pause);
        let waiter = Waiter {
            action_uid: action.uid.clone(),
            refusal: refusal.clone(),
            needs,
            refusals: refusals.saturating_add(1),
            due: Instant::now() + pause,
            called_on,
            called: false,
        };
        lines.entry(namespace.to_owned()).or_default().waiters.insert(ticket(action), waiter);
        // The room may have come between the refusal and now.
        self.changed.notify_one();
        Err(refusal)
    }
}

async fn call_in_turn(lines: Arc<Lines>, quotas: Arc<Cache<Room>>, changed: Arc<Notify>, wake: Waker) {
    loop {
        // The time limit passes on the room of a waiter that was called and never came.
        let _ = timeout(Duration::from_secs(2), changed.notified()).await;
        // A create raises the quota's usage before it is answered. Let that event arrive.
        sleep(Duration::from_millis(50)).await;
        let mut lines = lines.lock();
        lines.retain(|_, line| !line.waiters.is_empty());
        if lines.is_empty() {
            continue;
        }
        lines.values_mut().for_each(|line| line.rooms.clear());
        for (key, room) in quotas.all() {
            if let Some(line) = lines.get_mut(key.namespace.as_str()) {
                line.rooms.insert(key.name.into(), Room::clone(&room));
            }
        }
        lines.values_mut().flat_map(|line| line.call(Instant::now())).for_each(|action| wake(&action));
    }
}

fn ticket(action: &Subject) -> Ticket {
    (action.created_at, Key::new(&action.namespace, &action.name))
}

fn room(quota: &RawObject) -> Room {
    let status = quota.parse::<ResourceQuota>().ok().and_then(|quota| quota.status).unwrap_or_default();
    let used: BTreeMap<String, Quantity> = status.used.unwrap_or_default();
    let free = status.hard.into_iter().flatten().filter_map(|(resource, hard)| {
        let used = used.get(&resource).and_then(|used| quantity::nanos(&used.0)).unwrap_or(0);
        Some((resource, quantity::nanos(&hard.0)?.saturating_sub(used)))
    });
    Room { version: quota.resource_version().to_owned(), free: free.collect() }
}
