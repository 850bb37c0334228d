//! The controller of one period of leadership. It begins with fresh lists, and keeps nothing when it ends.

use std::sync::Arc;

use kube::Client;
use taskaction_cluster::{CacheOptions, WatchError};
use taskaction_lifecycle::{LOCAL_TARGET, Policy};
use taskaction_plugins::Registry;
use tokio_util::sync::CancellationToken;

use crate::{
    Frontend, Metrics, Queue, Targets,
    actions::Actions,
    events::Events,
    metrics::StateMetrics,
    reconcile::{Reconciler, States},
    workers,
};

/// What a controller is built from.
pub struct Components {
    /// For the cluster that has the TaskActions.
    pub client: Client,
    pub scope: CacheOptions,
    /// The plugins and the frontends add to it through [`Queue::waker`].
    pub queue: Arc<Queue>,
    pub plugins: Registry,
    pub frontends: Vec<Arc<dyn Frontend>>,
    pub targets: Arc<Targets>,
    pub policy: Policy,
    pub metrics: Arc<Metrics>,
}

/// Dropping it ends its watches.
pub struct Controller {
    reconciler: Arc<Reconciler>,
    queue: Arc<Queue>,
}

impl Controller {
    /// Starts to list and watch. Nothing is reconciled until [`Self::run`].
    pub fn start(
        Components { client, scope, queue, plugins, frontends, targets, policy, metrics }: Components,
    ) -> Self {
        let actions = Actions::start(client.clone(), &scope, frontends.clone(), queue.clone());
        let events = Events::start(client, metrics.events_dropped.clone());
        plugins.iter().for_each(|plugin| metrics.register_plugin(plugin.name()));
        if targets.all().len() > 1 {
            targets.all().iter().for_each(|target| metrics.register_failovers_from(&target.name));
        }
        let reconciler = Reconciler {
            queue: queue.clone(),
            actions,
            plugins,
            frontends,
            targets,
            policy,
            events,
            metrics,
            states: States::default(),
            slots: parking_lot::Mutex::default(),
        };
        Self { reconciler: Arc::new(reconciler), queue }
    }

    /// Waits for the first lists, and then reconciles, oldest action first, until `stop`.
    pub async fn run(&self, stop: &CancellationToken) {
        let Reconciler { actions, plugins, .. } = self.reconciler.as_ref();
        stop.run_until_cancelled(async {
            tokio::join!(actions.cache.synced(), plugins.synced(LOCAL_TARGET))
        })
        .await;
        self.queue.sort_by_key(|key| actions.cache.get(key).map(|found| found.value.created_at));
        self.reconciler.restore_slots();
        workers::run(&self.queue, &self.reconciler, stop).await;
    }

    /// Why actions or local workloads cannot be watched.
    pub fn watch_error(&self) -> Option<WatchError> {
        self.reconciler
            .actions
            .cache
            .watch_error()
            .or_else(|| self.reconciler.plugins.watch_error(LOCAL_TARGET))
    }

    pub fn why_not_ready(&self) -> Option<String> {
        let is_synced =
            self.reconciler.actions.cache.is_synced() && self.reconciler.plugins.is_synced(LOCAL_TARGET);
        self.watch_error()
            .map(|error| error.message)
            .or((!is_synced).then(|| "listing actions and workloads".to_owned()))
    }

    pub(crate) fn state_metrics(&self) -> StateMetrics {
        let Reconciler { actions, plugins, targets, policy, metrics, .. } = self.reconciler.as_ref();
        let actions = actions.cache.all();
        let mut state = StateMetrics::collect(
            actions.iter().map(|(key, action)| (key, action.as_ref())),
            metrics,
            policy,
            self.queue.depth(),
        );
        for target in targets.all() {
            state.add_target(&target.name, plugins.watch_error(&target.name).as_ref());
        }
        state
    }
}
