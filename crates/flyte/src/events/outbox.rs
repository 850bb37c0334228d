//! Sends events in batches and in the background, so that an outage of the service holds up no reconcile.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use taskaction_cluster::Key;
use taskaction_plugin::Waker;
use tokio::{sync::Notify, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    messages::workflow::{ActionEvent, RecordRequest},
    rpc::Service,
};

const BATCH_WINDOW: Duration = Duration::from_millis(10);
const BATCH_PARCELS: usize = 200;
/// When this many are waiting, further events are not queued. A later reconcile derives them again.
const BACKLOG: usize = 20_000;
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

pub struct Outbox {
    sender: Arc<Sender>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Sender {
    backlog: Mutex<Backlog>,
    posted: Notify,
}

#[derive(Default)]
struct Backlog {
    parcels: VecDeque<Parcel>,
    /// By the action's UID.
    ledgers: HashMap<String, Ledger>,
}

/// Events that travel together: Flyte takes an action as over if it sees an attempt's end without
/// the start of the next.
struct Parcel {
    action: Key,
    uid: String,
    events: Vec<ActionEvent>,
}

#[derive(Default)]
struct Ledger {
    /// Attempt, phase and version, by which the service tells events apart.
    posted: HashSet<(u32, i32, u32)>,
    unsent: usize,
}

impl Outbox {
    pub fn start(url: &str, wake: Waker) -> Self {
        let sender = Arc::<Sender>::default();
        let service = Service::new(url, "flyteidl2.workflow.EventsProxyService");
        Self {
            _task: AbortOnDropHandle::new(tokio::spawn(sender.clone().send(service, wake))),
            sender,
        }
    }

    /// Takes those of `events` that are new, and returns whether the service has all of them. The
    /// action is woken when it does.
    pub fn post(&self, action: Key, uid: &str, mut events: Vec<ActionEvent>) -> bool {
        let Backlog { parcels, ledgers } = &mut *self.sender.backlog.lock();
        if parcels.len() >= BACKLOG {
            return false;
        }
        let ledger = ledgers.entry(uid.to_owned()).or_default();
        events.retain(|event| ledger.posted.insert((event.attempt, event.phase, event.version)));
        if !events.is_empty() {
            ledger.unsent += 1;
            parcels.push_back(Parcel {
                action,
                uid: uid.to_owned(),
                events,
            });
            self.sender.posted.notify_one();
        }
        ledger.unsent == 0
    }

    /// Stops tracking the action. Its events that are still queued are sent all the same.
    pub fn forget(&self, uid: &str) {
        self.sender.backlog.lock().ledgers.remove(uid);
    }
}

impl Sender {
    async fn send(self: Arc<Self>, service: Service, wake: Waker) {
        let mut size = BATCH_PARCELS;
        let mut pause = BATCH_WINDOW;
        let mut retries = RETRY.build();
        loop {
            if self.backlog.lock().parcels.is_empty() {
                self.posted.notified().await;
            }
            sleep(pause).await;
            let batch: Vec<_> = {
                let parcels = &mut self.backlog.lock().parcels;
                parcels.drain(..size.min(parcels.len())).collect()
            };
            if batch.is_empty() {
                continue;
            }
            let request = RecordRequest {
                events: batch.iter().flat_map(|parcel| parcel.events.clone()).collect(),
            };
            let sent = service.call::<()>("Record", &request).await;
            if let Err(error) = &sent {
                tracing::warn!(error = error.to_string(), "cannot send events to Flyte");
            }
            // Smaller batches and a new order keep one bad event from blocking all the others.
            if sent.is_err_and(|error| batch.len() > 1 || error.code != "invalid_argument") {
                size = batch.len().div_ceil(2);
                pause = retries.next().unwrap_or(pause);
                self.backlog.lock().parcels.extend(batch);
                continue;
            }
            size = BATCH_PARCELS.min(size * 2);
            pause = BATCH_WINDOW;
            retries = RETRY.build();
            for Parcel { action, uid, .. } in batch {
                if let Some(ledger) = self.backlog.lock().ledgers.get_mut(&uid) {
                    ledger.unsent = ledger.unsent.saturating_sub(1);
                }
                wake(&action);
            }
        }
    }
}
