//! Decides, from each notice, what must be sent and when the action may go.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use taskaction_api::{Key, RECORD_FINALIZER, TaskActionSpec, Timestamp};
use taskaction_archive::layout::LogFolder;
use taskaction_lifecycle::{Action, Workload, after};
use taskaction_record::Record;
use taskaction_sinks::{FollowUp, Notice, Sink};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use crate::{
    Connections, Courier,
    logs::{PodLogs, containers},
};

/// A deletion that is overdue when we first see it, as after our own outage, still waits this long for a try.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
/// A workload of many Pods may exceed the limit on its logs, so that each container keeps this much.
const LEAST_LOG_LIMIT: usize = 16 << 10;

/// Dropping it ends all its tasks.
pub struct RecordSink {
    courier: Arc<Courier>,
    connections: Arc<Connections>,
    pending: Mutex<HashMap<Key, Pending>>,
}

/// What is under way for one action.
#[derive(Default)]
struct Pending {
    uid: String,
    /// From the write of its end, which spares a read.
    record: Option<Arc<Record>>,
    /// By the Pod's UID. The token is cancelled when its logs have been copied.
    copies: HashMap<String, (CancellationToken, AbortOnDropHandle<()>)>,
    delivery: Option<Delivery>,
}

struct Delivery {
    began: Timestamp,
    progress: Arc<Progress>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Progress {
    is_archived: AtomicBool,
    is_notified: AtomicBool,
}

impl RecordSink {
    pub fn new(courier: Arc<Courier>, connections: Arc<Connections>) -> Self {
        Self {
            courier,
            connections,
            pending: Mutex::default(),
        }
    }

    fn with_pending<T>(&self, key: Key, uid: &str, act: impl FnOnce(&mut Pending) -> T) -> T {
        let mut all = self.pending.lock();
        let pending = all.entry(key).or_default();
        if pending.uid != uid {
            *pending = Pending {
                uid: uid.to_owned(),
                ..Pending::default()
            };
        }
        act(pending)
    }

    /// Begins to copy the logs of the Pods that have stopped or are about to.
    fn copy_logs(
        &self,
        Notice {
            action,
            status,
            workloads,
            ..
        }: Notice<'_>,
        is_over: bool,
    ) {
        let Some((_, limit)) = &self.courier.archive else {
            return;
        };
        for workload in workloads.iter().filter(|workload| workload.belongs_to(action)) {
            let Some(client) = self.connections.targets.get(&workload.run.target) else {
                continue;
            };
            let record = status
                .attempt_history
                .iter()
                .rfind(|record| record.workload == workload.run.name);
            let is_closed = is_over || record.is_some_and(|record| record.finished_at.is_some());
            let due = workload
                .pods
                .iter()
                .filter(|pod| is_closed || pod.stopped || pod.is_deleting);
            let limit = share_of(*limit, workload);
            for pod in due.filter(|pod| containers(pod).next().is_some()) {
                let start = || {
                    let logs = PodLogs {
                        client: client.clone(),
                        folder: LogFolder::of(
                            &action.namespace,
                            &action.uid,
                            action.array.as_ref().map(|array| &*array.uid),
                            action.part.as_ref(),
                        ),
                        workload: workload.run.name.clone(),
                        pod: pod.clone(),
                        limit,
                    };
                    let (courier, namespace, done) = (
                        self.courier.clone(),
                        action.namespace.clone(),
                        CancellationToken::new(),
                    );
                    let guard = done.clone().drop_guard();
                    let task = spawn(async move {
                        courier.copy_logs(&namespace, &logs).await;
                        drop(guard);
                    });
                    (done, task)
                };
                self.with_pending(action.key(), &action.uid, |pending| {
                    pending.copies.entry(pod.uid.clone()).or_insert_with(start);
                });
            }
        }
    }

    fn deliver(&self, action: &Action, pending: &mut Pending, now: Timestamp) -> Delivery {
        let (courier, connections) = (self.courier.clone(), self.connections.clone());
        let (key, uid, is_a_child) = (action.key(), action.uid.clone(), action.array.is_some());
        let known = pending.record.take();
        let copies: Vec<_> = pending
            .copies
            .values()
            .map(|(done, _)| done.clone().cancelled_owned())
            .collect();
        let progress = Arc::<Progress>::default();
        let shared = progress.clone();
        let task = spawn(async move {
            let record = match known {
                None if !is_a_child => courier.read_record(&connections.actions, &key, &uid).await,
                known => known,
            };
            let notify = async {
                if let Some(record) = &record {
                    courier.notify(record).await;
                }
                shared.is_notified.store(true, Ordering::Relaxed);
                // Nothing waits for the webhooks alone.
                if shared.is_archived.load(Ordering::Relaxed) {
                    (connections.wake)(&key);
                }
            };
            let archive = async {
                // The record says which logs are whole, so it comes last.
                join_all(copies).await;
                if let Some(record) = &record {
                    courier.store_record(record).await;
                }
                shared.is_archived.store(true, Ordering::Relaxed);
                (connections.wake)(&key);
            };
            tokio::join!(notify, archive);
        });
        Delivery {
            began: now,
            progress,
            _task: task,
        }
    }
}

impl Sink for RecordSink {
    fn finalizer(&self) -> &'static str {
        RECORD_FINALIZER
    }

    fn needs_finalizer(&self, _: &Action, _: &TaskActionSpec) -> bool {
        false
    }

    /// A child of an array has logs, and no record.
    fn needs_finalizer_first(&self, action: &Action) -> bool {
        self.courier.archive.is_some()
            || (action.array.is_none() && self.courier.has_webhook_for(&action.namespace))
    }

    fn delays_expiry(&self, action: &Action) -> bool {
        let is_archived = |pending: &Pending| {
            pending.uid == action.uid
                && pending
                    .delivery
                    .as_ref()
                    .is_some_and(|it| it.progress.is_archived.load(Ordering::Relaxed))
        };
        self.courier.archive.is_some()
            && action.has_finalizer(RECORD_FINALIZER)
            && !self.pending.lock().get(&action.key()).is_some_and(is_archived)
    }

    fn take_record(&self, record: &Arc<Record>) {
        self.courier.traces.as_ref().inspect(|traces| traces.send(record));
        if self.courier.archive.is_some() || self.courier.has_webhook_for(&record.namespace) {
            let key = Key::new(&record.namespace, &record.name);
            self.with_pending(key, &record.uid, |pending| pending.record = Some(record.clone()));
        }
    }

    fn needs_spec(&self, _: &Action) -> bool {
        false
    }

    fn announce_end(&self, _: Notice<'_>) -> bool {
        true
    }

    fn follow_up(&self, notice: Notice<'_>, _: Option<Timestamp>) -> FollowUp {
        let Notice {
            action, status, now, ..
        } = notice;
        if !action.has_finalizer(RECORD_FINALIZER) || !self.needs_finalizer_first(action) {
            self.forget(&action.key());
            return FollowUp {
                release: true,
                ..FollowUp::default()
            };
        }
        let is_over = status.is_final() || action.deleted_at.is_some();
        self.copy_logs(notice, is_over);
        if !is_over {
            return FollowUp::default();
        }
        let (began, is_done) = self.with_pending(action.key(), &action.uid, |pending| {
            let delivery = pending
                .delivery
                .take()
                .unwrap_or_else(|| self.deliver(action, pending, now));
            let Delivery { began, progress, .. } = pending.delivery.insert(delivery);
            (
                *began,
                progress.is_archived.load(Ordering::Relaxed) && progress.is_notified.load(Ordering::Relaxed),
            )
        });
        let tolerance = self.courier.outage_tolerance;
        let deadline = action
            .deleted_at
            .map(|time| after(time, tolerance).max(after(began, LEAST_PATIENCE.min(tolerance))));
        let gives_up = !is_done && deadline.is_some_and(|deadline| deadline <= now);
        if gives_up {
            tracing::error!("the action is deleted before a sink has taken its record");
        }
        let release = is_done || gives_up;
        // The next reconcile forgets it, and does what the finalizer has put off.
        FollowUp {
            release,
            wake_at: if release { Some(now) } else { deadline },
            ..FollowUp::default()
        }
    }

    fn forget(&self, action: &Key) {
        self.pending.lock().remove(action);
    }
}

fn spawn(work: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(Box::pin(work).in_current_span()))
}

/// Each container's share of the limit on one attempt's logs.
fn share_of(limit: usize, workload: &Workload) -> usize {
    let count: usize = workload.pods.iter().map(|pod| pod.containers.len()).sum();
    (limit / count.max(1)).max(LEAST_LOG_LIMIT)
}
