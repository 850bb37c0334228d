//! The controller of one replica. Its caches live as long as it does, whether it leads or stands by.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use kube::Client;
use parking_lot::Mutex;
use taskaction_cluster::{CacheOptions, Election, WatchError};
use taskaction_lifecycle::{LOCAL_TARGET, Policy};
use taskaction_plugin::Plugin;
use taskaction_targets::AdmissionQueue;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Handlers, Metrics, Queue,
    actions::Actions,
    arrays::ArrayPlugin,
    events::Events,
    gauges,
    reconcile::{Reconciler, Term},
    standby::{Standby, backlog},
    workers,
};

/// How often claims are counted while a cache is not current.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a new leader waits for its watches to catch up. Where they have not by then, it reads live instead.
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(10);

/// What a controller is built from.
pub struct Components {
    /// For the cluster that has the TaskActions.
    pub client: Client,
    pub scope: CacheOptions,
    /// The plugins, the sinks and admission add to it through [`Queue::waker`].
    pub queue: Arc<Queue>,
    pub admission: Arc<AdmissionQueue>,
    pub handlers: Handlers,
    pub policy: Policy,
    pub metrics: Arc<Metrics>,
}

/// Dropping it ends its watches.
pub struct Controller {
    reconciler: Arc<Reconciler>,
    standby: Mutex<Standby>,
    is_synced: AtomicBool,
    is_leading: AtomicBool,
    has_led: AtomicBool,
    lease_problem: Mutex<Option<String>>,
}

/// However the leadership ends, nothing of it is left for the next.
struct Leadership<'a>(&'a Controller);

impl Drop for Leadership<'_> {
    fn drop(&mut self) {
        self.0.is_leading.store(false, Ordering::Relaxed);
        *self.0.reconciler.term.lock() = Term::new();
        self.0.standby.lock().step_down();
    }
}

impl Controller {
    /// Starts to list and watch. Nothing is reconciled until [`Self::serve`].
    pub fn start(
        Components {
            client,
            scope,
            queue,
            admission,
            handlers,
            policy,
            metrics,
        }: Components,
    ) -> Self {
        for plugin in handlers.plugins.iter() {
            metrics.register_plugin(plugin.name());
        }
        let targets = handlers.translators.targets.all();
        for target in targets.iter().filter(|_| targets.len() > 1) {
            metrics.register_failovers_from(&target.name);
        }
        let actions = Arc::new(Actions::start(client.clone(), &scope, handlers, queue.clone()));
        let arrays = ArrayPlugin::new(actions.clone());
        metrics.register_plugin(arrays.name());
        let reconciler = Reconciler {
            actions,
            arrays,
            events: Events::start(client, metrics.events_dropped.clone()),
            queue,
            admission,
            policy,
            metrics,
            term: Mutex::new(Term::new()),
        };
        Self {
            reconciler: Arc::new(reconciler),
            standby: Mutex::default(),
            is_synced: AtomicBool::new(false),
            is_leading: AtomicBool::new(false),
            has_led: AtomicBool::new(false),
            lease_problem: Mutex::default(),
        }
    }

    /// Stands by until it wins the `election`, if there is one, and then leads until the Lease is lost or until `stop`.
    pub async fn serve(&self, election: Option<&mut Election>, stop: &CancellationToken) {
        let Some(election) = election else {
            return self.lead(self.has_led.load(Ordering::Relaxed), stop).await;
        };
        let acquired = election.acquire(|problem| {
            let earlier = std::mem::replace(&mut *self.lease_problem.lock(), problem.clone());
            if problem.is_some() && problem != earlier {
                tracing::info!(why = problem, "cannot use the lease");
            }
        });
        if stop
            .run_until_cancelled(self.stand_by_until(acquired))
            .await
            .is_some()
        {
            tokio::select! {
                biased;
                () = election.keep_renewing() => tracing::warn!("lost the lease"),
                () = self.lead(true, stop) => {}
            }
        }
    }

    /// Follows the watches, and reconciles nothing.
    pub async fn stand_by_until<T>(&self, end: impl Future<Output = T>) -> T {
        let follow = async {
            loop {
                let is_synced = self.is_synced.load(Ordering::Relaxed);
                self.standby.lock().take_changes(&self.reconciler, is_synced);
                sleep(Standby::INTERVAL).await;
            }
        };
        let sync = async {
            self.synced().await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = end => result,
            never = sync => never,
            never = follow => never,
        }
    }

    /// Reconciles that have begun go on with the old ones. Then every action is looked at again.
    pub async fn replace_handlers(&self, handlers: Handlers) {
        handlers.prepared().await;
        *self.reconciler.actions.handlers.write() = Arc::new(handlers);
        if self.is_leading.load(Ordering::Relaxed) {
            self.reconciler.queue.set_backlog(backlog(&self.reconciler));
        }
    }

    /// Takes the place of the handlers with which this replica has led, whose work in the background ends with them.
    pub fn reset_handlers(&self, handlers: Handlers) {
        *self.reconciler.actions.handlers.write() = Arc::new(handlers);
    }

    /// The caches `may_be_behind` unless nobody can have written since they were started.
    async fn lead(&self, may_be_behind: bool, stop: &CancellationToken) {
        tracing::info!("leading");
        let reconciler = &self.reconciler;
        self.has_led.store(true, Ordering::Relaxed);
        *reconciler.term.lock() = Term::new();
        if stop
            .run_until_cancelled(self.stand_by_until(self.get_ready(may_be_behind)))
            .await
            .is_none()
        {
            return;
        }
        let _leadership = Leadership(self);
        self.is_leading.store(true, Ordering::Relaxed);
        let mut claimants = self.standby.lock().take_over(reconciler);
        let count_claims = async {
            while !reconciler.restore_claims(std::mem::take(&mut claimants)) {
                sleep(RECOUNT_INTERVAL).await;
                // Late lists and watches have queued what they brought. The rest has been counted.
                claimants = reconciler.queue.keys();
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            biased;
            () = count_claims => {}
            () = workers::run(reconciler, stop) => {}
        }
    }

    async fn get_ready(&self, may_be_behind: bool) {
        let handlers = self.reconciler.handlers();
        let actions = &self.reconciler.actions.cache;
        if may_be_behind {
            actions.fall_behind();
            handlers
                .plugins
                .watches()
                .for_each(taskaction_plugin::Watches::fall_behind);
        }
        self.synced().await;
        let workloads = join_all(handlers.plugins.watches().map(|it| it.caught_up(LOCAL_TARGET)));
        let _ = timeout(TIME_TO_CATCH_UP, async {
            tokio::join!(actions.caught_up(), workloads)
        })
        .await;
    }

    /// Waits for the first lists.
    async fn synced(&self) {
        let Reconciler {
            actions, admission, ..
        } = self.reconciler.as_ref();
        let handlers = self.reconciler.handlers();
        let workloads = join_all(handlers.plugins.watches().map(|it| it.synced(LOCAL_TARGET)));
        tokio::join!(
            actions.cache.synced(),
            admission.synced(LOCAL_TARGET),
            workloads,
            handlers.prepared()
        );
        if !self.is_synced.swap(true, Ordering::Relaxed) {
            self.standby.lock().take_changes(&self.reconciler, false);
        }
    }

    /// Why actions or local workloads cannot be watched.
    pub fn watch_error(&self) -> Option<WatchError> {
        let of_actions = self.reconciler.actions.cache.watch_error();
        of_actions.or_else(|| self.reconciler.handlers().watch_error(LOCAL_TARGET))
    }

    /// A standby is ready once it could take over without a list.
    pub fn why_not_ready(&self) -> Option<String> {
        let lease = self
            .lease_problem
            .lock()
            .as_ref()
            .map(|problem| format!("cannot use the lease: {problem}"));
        let listing =
            (!self.is_synced.load(Ordering::Relaxed)).then(|| "listing actions and workloads".to_owned());
        lease
            .or(self.watch_error().map(|error| error.message))
            .or(listing)
    }

    /// Only the leader has any, so that sums over replicas are right.
    pub fn gauges(&self) -> Option<prometheus_client::registry::Registry> {
        (self.is_leading.load(Ordering::Relaxed)).then(|| gauges::count(&self.reconciler))
    }
}
