//! The controller of one period of leadership. It begins with fresh lists, and keeps nothing when it ends.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use kube::Client;
use taskaction_api::WORKLOADS_FINALIZER;
use taskaction_cluster::{CacheOptions, WatchError};
use taskaction_lifecycle::{LOCAL_TARGET, Policy, Rank};
use taskaction_plugin::Registry;
use taskaction_sinks::Sink;
use taskaction_translate::Translators;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{Metrics, Queue, actions::Actions, events::Events, gauges, reconcile::Reconciler, workers};

/// How often the slots are counted while a first list has not succeeded.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(1);

/// What a controller is built from.
pub struct Components {
    /// For the cluster that has the TaskActions.
    pub client: Client,
    pub scope: CacheOptions,
    /// The plugins and the sinks add to it through [`Queue::waker`].
    pub queue: Arc<Queue>,
    pub translators: Translators,
    pub plugins: Registry,
    pub sinks: Vec<Arc<dyn Sink>>,
    pub policy: Policy,
    pub metrics: Arc<Metrics>,
}

/// Dropping it ends its watches.
pub struct Controller {
    reconciler: Arc<Reconciler>,
    is_synced: AtomicBool,
}

impl Controller {
    /// Starts to list and watch. Nothing is reconciled until [`Self::run`].
    pub fn start(
        Components {
            client,
            scope,
            queue,
            translators,
            plugins,
            sinks,
            policy,
            metrics,
        }: Components,
    ) -> Self {
        plugins
            .iter()
            .for_each(|plugin| metrics.register_plugin(plugin.name()));
        let targets = translators.targets.all();
        for target in targets.iter().filter(|_| targets.len() > 1) {
            metrics.register_failovers_from(&target.name);
        }
        let finalizers = sinks
            .iter()
            .map(|sink| sink.finalizer())
            .chain([WORKLOADS_FINALIZER, "orphan"])
            .collect();
        let reconciler = Reconciler {
            actions: Arc::new(Actions::start(
                client.clone(),
                &scope,
                translators,
                finalizers,
                queue.clone(),
            )),
            events: Events::start(client, metrics.events_dropped.clone()),
            queue,
            plugins,
            sinks,
            policy,
            metrics,
            started: Instant::now(),
            carried: parking_lot::Mutex::default(),
            slots: parking_lot::Mutex::default(),
            is_stopping: AtomicBool::new(false),
            unsettled_creates: parking_lot::Mutex::default(),
        };
        Self {
            reconciler: Arc::new(reconciler),
            is_synced: AtomicBool::new(false),
        }
    }

    /// Waits for the first lists, and then reconciles, by priority and age, until `stop`.
    pub async fn run(&self, stop: &CancellationToken) {
        let Reconciler {
            actions,
            plugins,
            queue,
            ..
        } = self.reconciler.as_ref();
        let others = plugins.watches().map(|watches| watches.synced(LOCAL_TARGET));
        let others = join_all(
            others.chain(
                actions
                    .translators
                    .all
                    .iter()
                    .map(|translator| translator.synced()),
            ),
        );
        stop.run_until_cancelled(async { tokio::join!(actions.cache.synced(), others) })
            .await;
        self.is_synced.store(true, Ordering::Relaxed);
        queue.sort_by_key(|key| {
            actions
                .cache
                .get(key)
                .map(|found| Rank::new(found.value.priority, found.value.created_at))
        });
        let count_slots = async {
            while !self.reconciler.restore_slots() {
                sleep(RECOUNT_INTERVAL).await;
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            biased;
            () = count_slots => {}
            () = workers::run(queue, &self.reconciler, stop) => {}
        }
    }

    /// Why actions or local workloads cannot be watched.
    pub fn watch_error(&self) -> Option<WatchError> {
        self.reconciler
            .actions
            .cache
            .watch_error()
            .or_else(|| self.reconciler.watch_error(LOCAL_TARGET))
    }

    pub fn why_not_ready(&self) -> Option<String> {
        let listing =
            (!self.is_synced.load(Ordering::Relaxed)).then(|| "listing actions and workloads".to_owned());
        self.watch_error().map(|error| error.message).or(listing)
    }

    pub fn gauges(&self) -> prometheus_client::registry::Registry {
        gauges::count(&self.reconciler)
    }
}
