use std::sync::Arc;

use serde_json::{Value, json};
use taskaction_api::TaskActionStatus;
use taskaction_plugin::Plugin;
use taskaction_testbed::{
    fake_api::FakeApi,
    spec::manifest,
    wait::{now, until},
};

use super::replica::Replica;

/// One action, named `a`, and the controller that runs it.
#[derive(Default)]
pub struct Rig {
    pub api: FakeApi,
    pub targets: Vec<&'static str>,
    pub plugin: Option<Arc<dyn Plugin>>,
    pub replica: Option<Replica>,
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
        self.replica = Some(Replica::start(
            &self.api,
            &self.targets,
            self.plugin.as_ref(),
            None,
        ));
    }

    /// Ends the controller as SIGTERM does.
    pub async fn stop(&mut self) {
        self.replica.take().unwrap().stop().await;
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
