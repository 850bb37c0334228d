//! Takes keys from the queue and reconciles each in a task of its own.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use taskaction_cluster::Key;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    queue::{Queue, Requeue},
    reconcile::Reconciler,
};

/// How long shutdown waits for the creates that cannot be repeated. A connector gets a minute for one by default, and
/// the chart's grace period leaves room for this.
const TIME_TO_SETTLE: Duration = Duration::from_secs(70);
/// How long it then waits for other reconciles. It is short, because cancelling one of those is safe.
const DRAIN: Duration = Duration::from_millis(500);
/// A reconcile that takes longer no longer counts towards the limit on concurrency.
const SLOW: Duration = Duration::from_secs(2);
const AFTER_PANIC: Requeue = Requeue {
    after: Some(Duration::from_mins(1)),
    at_low_priority: false,
    has_pending_status: false,
    is_large: false,
};

pub async fn run(queue: &Arc<Queue>, reconciler: &Arc<Reconciler>, stop: &CancellationToken) {
    let mut running = JoinSet::new();
    let mut keys = HashMap::new();
    let mut settled = pin!(async {
        stop.cancelled().await;
        reconciler.is_stopping.store(true, Ordering::Relaxed);
        let all_settled = async {
            while !reconciler.unsettled_creates.lock().is_empty() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = timeout(TIME_TO_SETTLE, all_settled).await;
    });
    loop {
        tokio::select! {
            biased;
            () = &mut settled => break,
            Some(done) = running.join_next_with_id() => {
                let (id, requeue) = done.unwrap_or_else(|panic| (panic.id(), AFTER_PANIC));
                keys.remove(&id).into_iter().for_each(|key| queue.done(&key, requeue));
            }
            key = queue.next() => {
                let span = tracing::info_span!("reconcile", action = %key);
                // Unboxed, this large future would be allocated with a task's alignment, which fragments the heap.
                let task = running.spawn(Box::pin(work(queue.clone(), reconciler.clone(), key.clone())).instrument(span));
                keys.insert(task.id(), key);
            }
        }
    }
    let _ = timeout(DRAIN, async { while running.join_next().await.is_some() {} }).await;
}

async fn work(queue: Arc<Queue>, reconciler: Arc<Reconciler>, key: Key) -> Requeue {
    let mut pass = pin!(reconciler.reconcile(&key));
    if let Ok(requeue) = timeout(SLOW, &mut pass).await {
        return requeue;
    }
    queue.mark_slow(&key);
    pass.await
}
