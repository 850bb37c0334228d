//! Tasks that another operator runs, such as Dask's. An engine only translates the task into that
//! operator's object. From there on it is a workload like any `spec.resource`.

mod dask;

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Container;
use serde::de::DeserializeOwned;
use serde_json::Value;
use taskaction_lifecycle::{Fault, Run};
use taskaction_plugins::{
    LaunchContext, Work,
    pod::PRIMARY_ANNOTATION,
    resource::{ManifestSource, Resource},
};

use crate::{
    messages::struct_to_json,
    pod::{self, Draft, Lookups},
    settings::{Logs, Plugins, read_leniently},
    task::{FlyteTask, bad_task},
};

pub struct Engine {
    /// Flyte's name for its plugin, which is also the task type that it takes.
    pub plugin: &'static str,
    api_version: &'static str,
    kind: &'static str,
    /// The key under `engines` in the chart's values.
    chart_value: &'static str,
    /// The longest name of an object that its operator can work with.
    pub name_limit: usize,
    /// The object, without its kind and its name.
    manifest: fn(&Parts<'_>) -> Result<Value, Fault>,
    /// How its links are configured.
    pub logs: fn(&Plugins) -> &Logs,
    /// Which of the workload's Pods has the task's own log.
    pub is_main_pod: fn(workload: &str, pod: &str) -> bool,
    /// What the primary container is called in that Pod, if it is renamed.
    pub main_container: Option<&'static str>,
}

const ALL: [&Engine; 1] = [&dask::ENGINE];

pub fn named(plugin: &str) -> Option<&'static Engine> {
    ALL.into_iter().find(|engine| engine.plugin == plugin)
}

impl Engine {
    pub fn work(&'static self, task: Arc<FlyteTask>) -> Work {
        let remedy = format!(
            "a task of type {} needs its operator in the cluster, and the chart's value engines.{}=true",
            self.plugin, self.chart_value
        );
        Work::Resource(Arc::new(Resource::generated(
            self.api_version,
            self.kind,
            Arc::new(Source { engine: self, task }),
            remedy,
        )))
    }

    pub(crate) fn build(&self, task: &FlyteTask, run: &Run, lookups: &Lookups) -> Result<Value, Fault> {
        let mut object = (self.manifest)(&Parts { task, run, lookups })?;
        (object["apiVersion"], object["kind"]) = (self.api_version.into(), self.kind.into());
        Ok(object)
    }
}

/// What an engine builds its object from.
struct Parts<'a> {
    task: &'a FlyteTask,
    run: &'a Run,
    lookups: &'a Lookups,
}

impl Parts<'_> {
    /// The engine's own settings in the task's template, which are protobuf's JSON with either spelling of a field.
    fn custom<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let custom = self
            .task
            .template
            .custom
            .as_ref()
            .ok_or_else(|| bad_task("the task lacks its engine's settings, in `custom`"))?;
        read_leniently(&struct_to_json(custom))
            .map(|(read, _)| read)
            .map_err(|why| bad_task(format!("custom: {why}")))
    }

    /// The Pod that the task would have by itself, as a template with the primary container first. `edit`
    /// changes that container before resources and PodTemplates are applied.
    fn pod(
        &self,
        may_be_interrupted: bool,
        edit: impl FnOnce(&mut Container) -> Result<(), Fault>,
    ) -> Result<Value, Fault> {
        let mut task = self.task.clone();
        task.interruptible &= may_be_interrupted;
        let mut draft = Draft::new(&task, self.run.attempt)?;
        draft.spec.containers.sort_by_key(|container| container.name != draft.primary);
        draft.primary_container().map(edit).transpose()?;
        let Value::Object(mut pod) = pod::build(&task, self.run.attempt, draft, self.lookups)? else {
            return Ok(Value::Null);
        };
        pod.retain(|field, _| field == "metadata" || field == "spec");
        let mut pod = Value::Object(pod);
        // The container may be renamed, and without the annotation the first is the primary.
        pod["metadata"]["annotations"]
            .as_object_mut()
            .map(|annotations| annotations.remove(PRIMARY_ANNOTATION));
        for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
            keep_last_of_each_variable(container);
        }
        Ok(pod)
    }
}

/// A Pod may set a variable twice, and the later wins. Some operators' CRDs refuse that.
fn keep_last_of_each_variable(container: &mut Value) {
    let Some(env) = container.get_mut("env").and_then(Value::as_array_mut) else { return };
    let mut seen = std::collections::HashSet::new();
    env.reverse();
    env.retain(|variable| seen.insert(variable["name"].to_string()));
    env.reverse();
}

struct Source {
    engine: &'static Engine,
    task: Arc<FlyteTask>,
}

#[async_trait]
impl ManifestSource for Source {
    async fn manifest(
        &self,
        run: &Run,
        kind: &kube::api::ApiResource,
        context: &LaunchContext,
    ) -> Result<Value, Fault> {
        let object = self.engine.build(&self.task, run, &self.task.look_up(run, context).await?)?;
        self.task.remove_stale_error(run, kind, context).await?;
        Ok(object)
    }

    async fn preview(
        &self,
        run: &Run,
        context: Option<&LaunchContext>,
        skipped: &mut Vec<String>,
    ) -> Result<Value, Fault> {
        self.engine.build(&self.task, run, &self.task.look_up_for_preview(run, context, skipped).await?)
    }
}
