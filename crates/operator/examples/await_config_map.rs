//! The operator with one more plugin: a task that succeeds once a ConfigMap exists.
//!
//! ```yaml
//! spec:
//!   resource:
//!     manifest: {apiVersion: example.com/v1, kind: AwaitConfigMap, name: dataset-ready}
//! ```

use std::{process::ExitCode, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;
use taskaction_plugin::{
    Collection, Fault, Key, Outcome, Plugin, Report, Run, Stage, State, Task, Timestamp, Work, async_trait,
    fault,
};

fn main() -> ExitCode {
    taskaction_operator::main_with(|plugins, environment| {
        for local in environment.sites.iter().filter(|client| client.target.is_local()) {
            plugins.add(Arc::new(AwaitConfigMap(Collection::of::<ConfigMap>(
                local.client.clone(),
            ))));
        }
    })
}

struct AwaitConfigMap(Collection);

#[async_trait]
impl Plugin for AwaitConfigMap {
    fn name(&self) -> &'static str {
        "await-config-map"
    }

    fn accepts(&self, work: &Work) -> bool {
        matches!(work, Work::Resource(it) if it.api_version == "example.com/v1" && it.kind == "AwaitConfigMap")
    }

    async fn launch(&self, task: &Task, _: &Run) -> Result<Report, Fault> {
        let manifest = if let Work::Resource(it) = &task.work {
            it.manifest()
        } else {
            Value::Null
        };
        let name = manifest["name"]
            .as_str()
            .ok_or_else(|| Fault::invalid_spec("spec.resource.manifest.name: is missing"))?;
        let found = self
            .0
            .get(&Key::new(&task.action.namespace, name))
            .await
            .map_err(|error| fault(&error))?;
        let now = Timestamp::now();
        Ok(match found {
            Some(_) => Report::new(State::ended(now, Outcome::Succeeded)),
            None => Report {
                recheck_after: Some(Duration::from_secs(2)),
                ..Report::new(State::Running { since: now })
            },
        })
    }

    /// Launching only looks, so looking again is the same call. Nothing is left to stop afterwards.
    async fn observe(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        if run.stage == Stage::Launched {
            self.launch(task, run).await.map(Some)
        } else {
            Ok(None)
        }
    }
}
