//! One replica of the operator, on the fake API.

use std::{sync::Arc, time::Duration};

use kube::{Client, client::Body};
use serde_json::json;
use taskaction_cluster::{CacheOptions, Election, Fence, RequestError};
use taskaction_lifecycle::Policy;
use taskaction_plugin::{Environment, Plugin, Registry};
use taskaction_targets::{AdmissionQueue, Shared, Target, TargetClient, Targets};
use taskaction_testbed::fake_api::FakeApi;
use taskaction_translate::Translators;
use taskaction_workloads::StartGrace;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tower::BoxError;

use crate::{Components, Controller, Handlers, Metrics, Queue};

/// Dropping it is a crash.
pub struct Replica {
    controller: Arc<Controller>,
    plugins: Registry,
    targets: Arc<Targets>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Replica {
    /// With an `identity`, it works only while it holds the Lease.
    pub fn start(
        api: &FakeApi,
        targets: &[&str],
        plugin: Option<&Arc<dyn Plugin>>,
        identity: Option<String>,
    ) -> Self {
        let mut election = identity.map(|identity| Election::new(api.client(), "default", "lease", identity));
        let client = fenced(api.client(), election.as_ref().map(Election::fence));
        let queue = Arc::new(Queue::new(4));
        let scope = CacheOptions {
            namespaces: Vec::new(),
            labels: None,
            fields: None,
            watch_timeout: Duration::from_mins(1),
        };
        let shared = Shared {
            installation: "here".to_owned(),
            scope: scope.clone(),
            rules: [].into(),
            fence: None,
            wake: queue.waker(),
            admission: AdmissionQueue::start(4, queue.waker()),
        };
        let targets = Arc::new(
            Targets::new(
                targets.iter().map(|name| Target::named(name)).collect(),
                Vec::new(),
            )
            .unwrap(),
        );
        let connect = |target: &Target| {
            Arc::new(TargetClient::with_client(
                target.clone(),
                client.clone(),
                shared.clone(),
            ))
        };
        let kinds = json!([
            {"apiVersion": "batch/v1", "kind": "Job"},
            {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"},
            {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"},
            {"apiVersion": "kubernetes.dask.org/v1", "kind": "DaskJob"},
            {"apiVersion": "ray.io/v1", "kind": "RayJob"},
            {"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication"},
        ]);
        let kinds: Vec<_> = serde_json::from_value(kinds).unwrap();
        let environment = Environment {
            sites: targets.all().iter().map(connect).collect(),
        };
        let mut plugins = taskaction_workloads::start(&environment, StartGrace::default(), &kinds);
        plugin.inspect(|plugin| plugins.add(Arc::clone(plugin)));
        let controller = Arc::new(Controller::start(Components {
            client,
            scope,
            queue,
            admission: shared.admission,
            handlers: handlers(&plugins, &targets),
            policy: Policy::default(),
            metrics: Arc::new(Metrics::new(&[])),
        }));
        let stop = CancellationToken::new();
        let serve = {
            let (controller, stop) = (controller.clone(), stop.clone());
            async move {
                while !stop.is_cancelled() {
                    controller.serve(election.as_mut(), &stop).await;
                }
                if let Some(election) = &mut election {
                    election.release().await;
                }
            }
        };
        Self {
            controller,
            plugins,
            targets,
            stop,
            task: AbortOnDropHandle::new(tokio::spawn(serve)),
        }
    }

    pub fn is_leading(&self) -> bool {
        self.controller.gauges().is_some()
    }

    /// As a change of settings does.
    pub async fn reload(&self) {
        self.controller
            .replace_handlers(handlers(&self.plugins, &self.targets))
            .await;
    }

    /// As SIGTERM does.
    pub async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap();
    }
}

fn handlers(plugins: &Registry, targets: &Arc<Targets>) -> Handlers {
    Handlers {
        translators: Translators {
            all: Vec::new(),
            targets: targets.clone(),
        },
        plugins: plugins.clone(),
        sinks: Vec::new(),
    }
}

/// What a real connection does with a fence.
fn fenced(client: Client, fence: Option<Fence>) -> Client {
    let send = move |request: http::Request<Body>| {
        let is_refused = request.method() != "GET" && fence.as_ref().is_some_and(|fence| !fence.is_open());
        let client = client.clone();
        async move {
            if is_refused {
                return Err(BoxError::from(RequestError::Fenced));
            }
            Ok(client.send(request).await?)
        }
    };
    Client::new(tower::service_fn(send), "default")
}
