//! One stretch of leadership. It begins with fresh lists, and keeps nothing when it ends.

use std::{sync::Arc, time::Duration};

use taskaction_api::TaskAction;
use taskaction_cluster::{Cache, CacheOptions, Collection, Connection, ConnectionOptions, Fence, Trouble};
use taskaction_flyte::Flyte;
use taskaction_lifecycle::LOCAL_TARGET;
use taskaction_plugins::{Common, Environment, Registry, Waker};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    Config,
    action::Action,
    events::Events,
    metrics::{Census, Metrics},
    queue::Queue,
    reconcile::{Memories, Reconciler},
    sites, workers,
};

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
        plugins.iter().for_each(|plugin| metrics.expect_plugin(plugin.name()));
        let reconciler = Reconciler {
            api,
            actions,
            plugins,
            flyte,
            targets: config.targets.clone(),
            policy: config.policy.clone(),
            events,
            metrics,
            memories: Memories::default(),
        };
        Self { reconciler: Arc::new(reconciler), queue }
    }

    pub async fn run(&self, stop: &CancellationToken) {
        while !self.is_settled() && !stop.is_cancelled() {
            sleep(Duration::from_millis(20)).await;
        }
        let actions = &self.reconciler.actions;
        self.queue.sort_by_key(|key| actions.get(key).map(|found| found.value.created_at));
        workers::run(&self.queue, &self.reconciler, stop).await;
    }

    fn is_settled(&self) -> bool {
        self.reconciler.actions.is_settled() && self.reconciler.plugins.is_settled(LOCAL_TARGET)
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.reconciler.actions.trouble().or_else(|| self.reconciler.plugins.trouble(LOCAL_TARGET))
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
            census.note_target(&target.name, self.reconciler.plugins.trouble(&target.name).as_ref());
        }
        census
    }
}
