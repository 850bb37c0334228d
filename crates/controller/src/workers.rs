//! Takes keys from the queue and reconciles each in a task of its own.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use taskaction_cluster::Key;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{queue::Requeue, reconcile::Reconciler};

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

pub async fn run(reconciler: &Arc<Reconciler>, stop: &CancellationToken) {
    let queue = &reconciler.queue;
    let mut running = JoinSet::new();
    let mut keys = HashMap::new();
    let mut settled = pin!(async {
        stop.cancelled().await;
        reconciler.term.lock().is_stopping = true;
        let all_settled = async {
            while !reconciler.term.lock().unsettled_creates.is_empty() {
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
                let has_panicked = done.is_err();
                let (id, requeue) = done.unwrap_or_else(|panic| (panic.id(), AFTER_PANIC));
                let Some(key) = keys.remove(&id) else { continue };
                if has_panicked {
                    reconciler.admission.with(|admission, _| admission.finish(&key, false));
                }
                queue.done(&key, requeue);
            }
            key = queue.next() => {
                let span = tracing::info_span!("reconcile", action = %key);
                // Unboxed, this large future would be allocated with a task's alignment, which fragments the heap.
                let task = running.spawn(Box::pin(work(reconciler.clone(), key.clone())).instrument(span));
                keys.insert(task.id(), key);
            }
        }
    }
    let _ = timeout(DRAIN, async { while running.join_next().await.is_some() {} }).await;
}

async fn work(reconciler: Arc<Reconciler>, key: Key) -> Requeue {
    let mut pass = pin!(reconciler.reconcile(&key));
    if let Ok(requeue) = timeout(SLOW, &mut pass).await {
        return requeue;
    }
    reconciler.queue.mark_slow(&key);
    pass.await
}
