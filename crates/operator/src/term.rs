//! One stretch of leadership. It begins with fresh lists, and keeps nothing when it ends.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use taskaction_api::TaskAction;
use taskaction_cluster::{
    Cache, CacheOptions, Collection, Connection, ConnectionOptions, Fence, Key, Trouble,
};
use taskaction_flyte::Flyte;
use taskaction_lifecycle::LOCAL_TARGET;
use taskaction_plugins::{Common, Environment, Registry, Waker};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Config,
    action::Action,
    events::Events,
    metrics::{Census, Metrics},
    queue::Queue,
    reconcile::Reconciler,
    sites,
};

/// How long a stop waits for reconciles in hand. Cutting one off is safe, and a standby is waiting.
const DRAIN: Duration = Duration::from_millis(500);
const AFTER_PANIC: Duration = Duration::from_mins(1);

/// A reconcile that takes longer is waiting on something slow, and gives its place to another.
const SLOW: Duration = Duration::from_secs(2);

/// Adds a program's own plugins, at the start of each term.
pub type Extension = fn(&mut Registry, &Environment);

/// A term's way to its own cluster.
pub struct Link<'a> {
    pub connection: &'a Connection,
    pub options: &'a ConnectionOptions,
    pub installation: String,
    pub fence: Option<Fence>,
}

pub struct Term {
    reconciler: Arc<Reconciler>,
    queue: Arc<Queue>,
}

impl Term {
    pub async fn start(config: &Config, link: Link<'_>, metrics: Arc<Metrics>, extend: Extension) -> Self {
        let client = link.connection.client(link.fence.clone());
        let queue = Arc::new(Queue::new(config.concurrency));
        let wake: Waker = Arc::new({
            let queue = queue.clone();
            move |action| queue.add(action)
        });
        let (namespaces, watch_timeout) = (config.namespaces.clone(), config.watch_timeout);
        let scope = CacheOptions { namespaces, labels: None, fields: None, watch_timeout };
        let api = Collection::of::<TaskAction>(client.clone());
        let actions = Cache::start(&api, &scope, Action::decode, {
            let wake = wake.clone();
            move |key, _| wake(key)
        });
        let events = Events::start(client, metrics.events_dropped.clone());
        let flyte = Flyte::start(config.flyte.clone(), wake.clone());
        let common = Common {
            installation: link.installation,
            scope,
            rules: config.verdict_rules.clone(),
            fence: link.fence,
            wake,
        };
        let sites = sites::connect(&config.targets, link.connection, link.options, &common).await;
        let environment = Environment {
            sites,
            start_grace: config.start_grace,
            allowed_kinds: config.allowed_kinds.clone(),
        };
        let mut plugins = Registry::built_in(&environment);
        extend(&mut plugins, &environment);
        plugins.add(flyte.plugin(plugins.clone()));
        let policy = config.policy.clone();
        let reconciler = Reconciler {
            api,
            actions,
            plugins,
            flyte,
            targets: config.targets.clone(),
            policy,
            queue: queue.clone(),
            events,
            metrics,
            memories: parking_lot::Mutex::default(),
        };
        Self { reconciler: Arc::new(reconciler), queue }
    }

    pub async fn run(&self, stop: &CancellationToken) {
        while !self.is_settled() && !stop.is_cancelled() {
            sleep(Duration::from_millis(20)).await;
        }
        let actions = &self.reconciler.actions;
        self.queue.sort_by_key(|key| actions.get(key).map(|found| found.value.created_at));
        let (mut running, mut keys) = (JoinSet::new(), HashMap::new());
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(done) = running.join_next_with_id() => {
                    let (id, again) = done.unwrap_or_else(|panic| (panic.id(), Some(AFTER_PANIC)));
                    keys.remove(&id).into_iter().for_each(|key| self.queue.done(&key, again));
                }
                key = self.queue.next() => {
                    let span = tracing::info_span!("reconcile", action = %key);
                    let task = running.spawn(reconcile(self.reconciler.clone(), key.clone()).instrument(span));
                    keys.insert(task.id(), key);
                }
            }
        }
        let _ = timeout(DRAIN, async { while running.join_next().await.is_some() {} }).await;
    }

    fn is_settled(&self) -> bool {
        self.reconciler.actions.is_settled()
            && self.reconciler.plugins.iter().all(|plugin| plugin.is_settled(LOCAL_TARGET))
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.reconciler
            .actions
            .trouble()
            .or_else(|| self.reconciler.plugins.iter().find_map(|plugin| plugin.trouble(LOCAL_TARGET)))
    }

    pub fn why_not_ready(&self) -> Option<String> {
        let listing = || (!self.is_settled()).then(|| "listing actions and workloads".to_owned());
        self.trouble().map(|trouble| trouble.message).or_else(listing)
    }

    pub fn census(&self) -> Census {
        let actions = self.reconciler.actions.all();
        let mut census = Census::take(
            actions.iter().map(|(_, action)| action.as_ref()),
            &self.reconciler.policy,
            self.queue.depth(),
        );
        for (target, _) in &self.reconciler.targets.all {
            census.note_target(
                &target.name,
                self.reconciler.plugins.iter().find_map(|plugin| plugin.trouble(&target.name)).as_ref(),
            );
        }
        census
    }
}

async fn reconcile(reconciler: Arc<Reconciler>, key: Key) -> Option<Duration> {
    let mut work = pin!(reconciler.reconcile(&key));
    if let Ok(again) = timeout(SLOW, &mut work).await {
        return again;
    }
    reconciler.queue.step_aside(&key);
    work.await
}
