//! Takes keys from the queue and reconciles each in a task of its own.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use taskaction_cluster::Key;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    queue::{Queue, Requeue},
    reconcile::Reconciler,
};

/// How long shutdown waits for running reconciles. It is short, because cancelling one is safe.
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
    loop {
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(done) = running.join_next_with_id() => {
                let (id, requeue) = done.unwrap_or_else(|panic| (panic.id(), AFTER_PANIC));
                keys.remove(&id).into_iter().for_each(|key| queue.done(&key, requeue));
            }
            key = queue.next() => {
                let span = tracing::info_span!("reconcile", action = %key);
                let task = running.spawn(work(queue.clone(), reconciler.clone(), key.clone()).instrument(span));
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
