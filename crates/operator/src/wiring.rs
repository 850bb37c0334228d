//! Puts a controller together.

use std::sync::Arc;

use kube::Client;
use taskaction_api::TaskAction;
use taskaction_cluster::{CacheOptions, Collection, Connection, ConnectionOptions, Fence, ResponseTime};
use taskaction_controller::{Components, Controller, Handlers, Metrics, Queue};
use taskaction_flyte::EventSink;
use taskaction_plugin::{Environment, Registry, Waker};
use taskaction_recorders::{Connections, Courier, RecordSink, SetupError};
use taskaction_targets::{AdmissionQueue, Shared};
use taskaction_translate::Translators;

use taskaction_settings::Config;

use crate::target_clients;

const USER_AGENT: &str = concat!("taskaction-operator/", env!("CARGO_PKG_VERSION"));

/// Adds a program's own plugins. It is called at start-up, also on a standby.
pub type Extension = fn(&mut Registry, &Environment);

/// What lives as long as the process.
pub struct Wiring {
    /// As it was at the start. [`Reloadable`] has the latest.
    pub config: Config,
    pub metrics: Arc<Metrics>,
    /// To the cluster that has the TaskActions.
    pub connection: Connection,
    options: ConnectionOptions,
    extend: Extension,
    courier: Arc<Courier>,
}

/// Makes the handlers for each version of Flyte's config. The plugins that have watches are shared by all.
pub struct Reloadable {
    pub config: Config,
    plugins: Registry,
    client: Client,
    wake: Waker,
    flytes_events: Option<Arc<EventSink>>,
    courier: Arc<Courier>,
    connections: Arc<Connections>,
    records: Option<Arc<RecordSink>>,
}

impl Reloadable {
    /// They carry on the work of the last ones.
    pub fn handlers(&mut self) -> Handlers {
        let mut plugins = self.plugins.clone();
        let (flyte, flytes_events) = taskaction_flyte::start(
            self.config.flyte.clone(),
            &mut plugins,
            self.client.clone(),
            self.wake.clone(),
            self.flytes_events.as_deref(),
        );
        self.flytes_events = Some(flytes_events.clone());
        let new_sink = || Arc::new(RecordSink::new(self.courier.clone(), self.connections.clone()));
        let records = self.records.get_or_insert_with(new_sink).clone();
        Handlers {
            translators: Translators {
                all: vec![flyte],
                targets: self.config.targets.clone(),
            },
            plugins,
            sinks: vec![flytes_events, records],
        }
    }

    /// They have nothing under way.
    pub fn fresh_handlers(&mut self) -> Handlers {
        self.flytes_events = None;
        self.records = None;
        self.handlers()
    }
}

impl Wiring {
    pub fn new(config: Config, extend: Extension, response_time: ResponseTime) -> Result<Self, SetupError> {
        let metrics = Arc::new(Metrics::new(taskaction_flyte::FAILURE_CODES));
        let options = ConnectionOptions {
            user_agent: USER_AGENT,
            timeout: config.request_timeout,
            response_limit: taskaction_cluster::OBJECT_LIMIT,
            metrics: metrics.requests.clone(),
            response_time,
        };
        let kubeconfig = config.kubeconfig.clone();
        let connection = Connection::new(move || kubeconfig.load(), options.clone());
        let for_sinks = metrics.clone();
        let count_failure = Arc::new(move |sink| for_sinks.count_sink_failure(sink));
        let courier = Courier::new(
            &config.notify,
            config.archive.as_ref(),
            config.policy.outage_tolerance,
            count_failure,
        )?;
        Ok(Self {
            config,
            metrics,
            connection,
            options,
            extend,
            courier: Arc::new(courier),
        })
    }

    /// With a `fence`, the controller's clients only list and watch unless this replica holds the Lease.
    pub async fn start_controller(
        &self,
        installation: String,
        fence: Option<Fence>,
    ) -> (Controller, Reloadable) {
        let config = &self.config;
        let queue = Arc::new(Queue::new(config.concurrency));
        let scope = CacheOptions {
            namespaces: config.namespaces.clone(),
            labels: None,
            fields: None,
            watch_timeout: config.watch_timeout,
        };
        let shared = Shared {
            installation,
            scope: scope.clone(),
            rules: config.verdict_rules.clone(),
            fence: fence.clone(),
            wake: queue.waker(),
            admission: AdmissionQueue::start(config.concurrency, queue.waker()),
        };

        let sites = target_clients::connect(config, &self.connection, &self.options, &shared).await;
        let environment = Environment { sites };
        let mut plugins =
            taskaction_workloads::start(&environment, config.start_grace, &config.allowed_kinds);
        (self.extend)(&mut plugins, &environment);
        let client = self.connection.client(fence);
        let connections = Connections {
            actions: Collection::of::<TaskAction>(client.clone()),
            targets: environment
                .sites
                .iter()
                .map(|site| (site.target.name.clone(), site.client.clone()))
                .collect(),
            wake: queue.waker(),
        };
        let mut reloadable = Reloadable {
            courier: self.courier.clone(),
            connections: Arc::new(connections),
            records: None,
            config: config.clone(),
            plugins,
            client: client.clone(),
            wake: queue.waker(),
            flytes_events: None,
        };
        let controller = Controller::start(Components {
            client,
            scope,
            queue,
            admission: shared.admission,
            handlers: reloadable.handlers(),
            policy: config.policy.clone(),
            metrics: self.metrics.clone(),
        });
        (controller, reloadable)
    }
}
