use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use taskaction_api::TaskActionStatus;
use taskaction_cluster::CacheOptions;
use taskaction_lifecycle::Policy;
use taskaction_plugin::{Environment, Plugin};
use taskaction_targets::{Shared, Target, TargetClient, Targets};
use taskaction_testbed::{
    fake_api::FakeApi,
    spec::manifest,
    wait::{now, until},
};
use taskaction_translate::Translators;
use taskaction_workloads::StartGrace;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{Components, Controller, Metrics, Queue};

/// One action, named `a`, and the controller that runs it.
#[derive(Default)]
pub struct Rig {
    pub api: FakeApi,
    pub targets: Vec<&'static str>,
    pub plugin: Option<Arc<dyn Plugin>>,
    pub controller: Option<AbortOnDropHandle<()>>,
    pub stop: CancellationToken,
}

impl Rig {
    pub fn running(spec: &Value) -> Self {
        Self::default().with_action(spec)
    }

    pub fn with_action(mut self, spec: &Value) -> Self {
        self.api.apply("taskactions", "a", &manifest("a", spec));
        self.restart();
        self
    }

    /// Ends the controller, as a crash would, and starts another.
    pub fn restart(&mut self) {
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
        };
        let targets = Targets::new(
            self.targets.iter().map(|name| Target::named(name)).collect(),
            Vec::new(),
        )
        .unwrap();
        let connect = |target: &Target| {
            Arc::new(TargetClient::with_client(
                target.clone(),
                self.api.client(),
                shared.clone(),
            ))
        };
        let kinds = json!([
            {"apiVersion": "batch/v1", "kind": "Job"},
            {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"},
            {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"},
        ]);
        let kinds: Vec<_> = serde_json::from_value(kinds).unwrap();
        let environment = Environment {
            sites: targets.all().iter().map(connect).collect(),
        };
        let mut plugins = taskaction_workloads::start(&environment, StartGrace::default(), &kinds);
        self.plugin.iter().for_each(|plugin| plugins.add(plugin.clone()));
        let controller = Controller::start(Components {
            client: self.api.client(),
            scope,
            queue,
            plugins,
            sinks: Vec::new(),
            translators: Translators {
                all: Vec::new(),
                targets: Arc::new(targets),
            },
            policy: Policy::default(),
            metrics: Arc::new(Metrics::new(&[])),
        });
        self.stop = CancellationToken::new();
        let stop = self.stop.clone();
        let task = tokio::spawn(async move { controller.run(&stop).await });
        self.controller = Some(AbortOnDropHandle::new(task));
    }

    /// Ends the controller as SIGTERM does.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        self.controller.take().unwrap().await.unwrap();
    }

    pub fn edit(&self, spec: &Value) {
        self.api.apply("taskactions", "a", &json!({"spec": spec}));
    }

    pub fn status(&self) -> TaskActionStatus {
        serde_json::from_value(self.api.get("taskactions", "a")["status"].take()).unwrap_or_default()
    }

    pub async fn until(&self, holds: impl Fn(&TaskActionStatus) -> bool) -> TaskActionStatus {
        let waited = until("", || holds(&self.status())).await;
        assert!(waited.is_ok(), "{}", json!(self.status()));
        self.status()
    }

    pub async fn reaches(&self, reason: &str) -> TaskActionStatus {
        self.until(|status| status.reason() == reason).await
    }

    /// Waits until an object exists and is as wanted.
    pub async fn object(&self, resource: &str, name: &str, holds: impl Fn(&Value) -> bool) {
        let waited = until("", || {
            Some(self.api.get(resource, name)).is_some_and(|it| it.is_object() && holds(&it))
        })
        .await;
        assert!(waited.is_ok(), "{}", self.api.get(resource, name));
    }

    /// Has a Pod run or, with a code, exit.
    pub async fn set_pod(&self, name: &str, exit_code: Option<i32>) {
        self.object("pods", name, |_| true).await;
        let now = now().to_string();
        let (phase, state) = match exit_code {
            None => ("Running", json!({"running": {"startedAt": now}})),
            Some(code) => (
                "Succeeded",
                json!({"terminated": {"exitCode": code, "finishedAt": now}}),
            ),
        };
        let status = json!({"phase": phase, "containerStatuses": [{"name": "main", "state": state}]});
        self.api.apply("pods", name, &json!({"status": status}));
    }
}
