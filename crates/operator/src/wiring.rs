//! Puts a controller together, each time that this replica becomes the leader.

use std::sync::Arc;

use taskaction_cluster::{CacheOptions, Connection, ConnectionOptions, Fence};
use taskaction_controller::{Components, Controller, Metrics, Queue};
use taskaction_plugin::{Environment, Registry};
use taskaction_targets::Shared;
use taskaction_translate::Translators;

use taskaction_settings::Config;

use crate::target_clients;

const USER_AGENT: &str = concat!("taskaction-operator/", env!("CARGO_PKG_VERSION"));

/// Adds a program's own plugins. It is called each time that this replica becomes the leader.
pub type Extension = fn(&mut Registry, &Environment);

/// What lives as long as the process.
pub struct Wiring {
    /// As it was at the start. A controller may be given a newer one.
    pub config: Config,
    pub metrics: Arc<Metrics>,
    /// To the cluster that has the TaskActions.
    pub connection: Connection,
    options: ConnectionOptions,
    extend: Extension,
}

impl Wiring {
    pub fn new(config: Config, extend: Extension) -> Self {
        let metrics = Arc::new(Metrics::new(
            &[
                taskaction_workloads::FAILURE_CODES,
                taskaction_flyte::FAILURE_CODES,
            ]
            .concat(),
        ));
        let options = ConnectionOptions {
            user_agent: USER_AGENT,
            timeout: config.request_timeout,
            response_limit: taskaction_cluster::OBJECT_LIMIT,
            metrics: metrics.requests.clone(),
        };
        let kubeconfig = config.kubeconfig.clone();
        let connection = Connection::new(move || kubeconfig.load(), options.clone());
        Self {
            config,
            metrics,
            connection,
            options,
            extend,
        }
    }

    /// With a `fence`, the controller's clients stop sending before another replica can become the leader.
    pub async fn start_controller(
        &self,
        config: &Config,
        installation: String,
        fence: Option<Fence>,
    ) -> Controller {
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
        };

        let sites = target_clients::connect(config, &self.connection, &self.options, &shared).await;
        let environment = Environment { sites };
        let mut plugins =
            taskaction_workloads::start(&environment, config.start_grace, &config.allowed_kinds);
        (self.extend)(&mut plugins, &environment);
        let client = self.connection.client(fence);
        let (flyte, flytes_events) =
            taskaction_flyte::start(config.flyte.clone(), &mut plugins, client.clone(), queue.waker());

        Controller::start(Components {
            client,
            scope,
            queue,
            translators: Translators {
                all: vec![flyte],
                targets: config.targets.clone(),
            },
            plugins,
            sinks: vec![flytes_events],
            policy: config.policy.clone(),
            metrics: self.metrics.clone(),
        })
    }
}
