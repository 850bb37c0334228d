//! Tasks that another operator runs, such as Dask's. An engine only translates the task into that
//! operator's object. From there on it is a workload like any `spec.resource`.

mod clustered;
mod dask;
mod parts;
mod pytorch;
mod ray;
mod spark;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use taskaction_api::{ResourceWork, TaskActionSpec, Timestamp};
use taskaction_lifecycle::{Fault, Run};
use taskaction_plugin::{Purpose, Resource, Source, Work};

use self::parts::Parts;
use crate::{
    pod::Lookups,
    settings::{LinkTemplate, Logs, Plugins},
    task::FlyteTask,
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
    /// Whether a Pod has the task's own log, given what its name has after the workload's.
    pub is_main_pod: fn(suffix: &str) -> bool,
    /// What the primary container is called in that Pod, if it is renamed.
    pub main_container: Option<&'static str>,
    /// The settings that have its dynamic links.
    pub logs: fn(&Plugins) -> &Logs,
    pub links: fn(&LinkSources<'_>) -> Vec<LinkSet>,
}

/// What an engine's links are made from.
pub struct LinkSources<'a> {
    pub plugins: &'a Plugins,
    pub workload: &'a str,
    pub main_pod: &'a str,
    /// The names of the Pods that have a log, the main one first.
    pub pods: Vec<&'a str>,
    /// See [`taskaction_lifecycle::Workload::status_fields`].
    pub status: &'a [(&'static str, String)],
    pub has_ended: bool,
}

/// One of the fields from [`taskaction_lifecycle::Workload::status_fields`].
pub fn status_field<'a>(fields: &'a [(&'static str, String)], pointer: &str) -> Option<&'a str> {
    fields
        .iter()
        .find(|(field, _)| *field == pointer)
        .map(|(_, value)| value.as_str())
}

impl LinkSources<'_> {
    fn status(&self, pointer: &str) -> Option<&str> {
        status_field(self.status, pointer)
    }

    fn of_the_main_pod(&self, templates: Vec<LinkTemplate>) -> LinkSet {
        LinkSet {
            templates,
            pod: self.main_pod.to_owned(),
            label: String::new(),
        }
    }

    /// The links of `plugins.logs` for each Pod. `label` gets what the Pod's name has after the workload's.
    fn of_each_pod(&self, label: fn(&str) -> String) -> Vec<LinkSet> {
        let of_pod = |pod: &&str| LinkSet {
            templates: self.plugins.logs.templates(),
            pod: (*pod).to_owned(),
            label: label(pod.strip_prefix(self.workload).unwrap_or_default()),
        };
        self.pods.iter().map(of_pod).collect()
    }
}

/// Links that are about one Pod.
pub struct LinkSet {
    pub templates: Vec<LinkTemplate>,
    /// The value of `podName`.
    pub pod: String,
    /// Follows the name of each link.
    pub label: String,
}

const ALL: [&Engine; 5] = [
    &clustered::ENGINE,
    &dask::ENGINE,
    &pytorch::ENGINE,
    &ray::ENGINE,
    &spark::ENGINE,
];

pub fn named(plugin: &str) -> Option<&'static Engine> {
    ALL.into_iter().find(|engine| engine.plugin == plugin)
}

/// Whether its workload is an object with member Pods, such as a DaskJob.
pub fn runs_on_an_engine(spec: &TaskActionSpec) -> bool {
    spec.task_template.is_some() && spec.task_type.as_deref().and_then(named).is_some()
}

impl Engine {
    pub fn work(&'static self, task: Arc<FlyteTask>) -> Work {
        let remedy = format!(
            "a task of type {} needs its operator in the cluster, and the chart's value engines.{}=true",
            self.plugin, self.chart_value
        );
        Work::Resource(Arc::new(Resource {
            api_version: self.api_version.to_owned(),
            kind: self.kind.to_owned(),
            spec: ResourceWork::default(),
            generated: Some((Arc::new(EngineTask { engine: self, task }), remedy)),
        }))
    }

    pub(crate) fn build(
        &self,
        task: &FlyteTask,
        run: &Run,
        lookups: &Lookups,
        now: Timestamp,
    ) -> Result<Value, Fault> {
        let mut object = (self.manifest)(&Parts {
            task: task.clone(),
            run,
            lookups,
            now,
        })?;
        object["apiVersion"] = self.api_version.into();
        object["kind"] = self.kind.into();
        drop_nulls(&mut object);
        Ok(object)
    }
}

/// An engine writes null for a field that it leaves out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

struct EngineTask {
    engine: &'static Engine,
    task: Arc<FlyteTask>,
}

#[async_trait]
impl Source for EngineTask {
    async fn build(&self, run: &Run, purpose: Purpose<'_>) -> Result<Value, Fault> {
        self.task
            .build_with(run, purpose, |lookups| {
                self.engine.build(&self.task, run, lookups, Timestamp::now())
            })
            .await
    }
}
