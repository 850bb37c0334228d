//! What the engines build their objects from: the task's Pod, and the settings that they have in common.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::core::v1::Container;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use taskaction_api::PRIMARY_ANNOTATION;
use taskaction_api::Timestamp;
use taskaction_lifecycle::{Fault, Run};

use crate::{
    messages::struct_to_json,
    pod::{self, Draft, Lookups},
    settings::read_message,
    task::{FlyteTask, bad_task},
};

pub struct Parts<'a> {
    pub task: FlyteTask,
    pub run: &'a Run,
    pub lookups: &'a Lookups,
    pub now: Timestamp,
}

/// What a task says about the Pods of one group, such as Ray's head.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupPod {
    pod_spec: Option<Value>,
    metadata: GroupMetadata,
    primary_container_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupMetadata {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

impl Parts<'_> {
    /// The engine's own settings in the task's template.
    pub fn custom<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let custom = self.task.template.custom.as_ref();
        let custom = custom.ok_or_else(|| bad_task("the task lacks its engine's settings, in `custom`"))?;
        read_message(&struct_to_json(custom)).map_err(|why| bad_task(format!("custom: {why}")))
    }

    pub fn with_task(&self, change: impl FnOnce(&mut FlyteTask)) -> Self {
        let mut task = self.task.clone();
        change(&mut task);
        Self { task, ..*self }
    }

    /// For a Pod whose loss would lose the work of all the others.
    pub fn uninterruptible(&self) -> Self {
        self.with_task(|task| task.interruptible = false)
    }

    /// The Pod that the task would have by itself, as a template with the primary container first.
    pub fn pod(&self) -> Result<Value, Fault> {
        self.pod_with(|_| {})
    }

    /// `edit` changes the primary container before default resources and PodTemplates are applied.
    pub fn pod_with(&self, edit: impl FnOnce(&mut Container)) -> Result<Value, Fault> {
        let mut draft = Draft::new(&self.task, self.run.attempt)?;
        draft
            .spec
            .containers
            .sort_by_key(|container| container.name != draft.primary);
        if let Some(primary) = draft.primary_container() {
            edit(primary);
        }
        let mut built = pod::build(&self.task, self.run.attempt, draft, self.lookups)?;
        let mut pod = json!({"metadata": built["metadata"].take(), "spec": built["spec"].take()});
        // The container may be renamed, and without the annotation the first is the primary.
        pod["metadata"]["annotations"][PRIMARY_ANNOTATION] = Value::Null;
        keep_last_of_each_variable(&mut pod);
        Ok(pod)
    }

    /// Lays a group's own Pod over `pod`, whose primary container already has the engine's name for it.
    pub fn lay_group_over(&self, pod: &mut Value, group: &GroupPod) -> Result<(), Fault> {
        if let Some(spec) = &group.pod_spec {
            pod["spec"] = pod::with_group_spec(
                &self.task,
                pod["spec"].take(),
                spec.clone(),
                &group.primary_container_name,
            )?;
            keep_last_of_each_variable(pod);
        }
        for (field, entries) in [
            ("labels", &group.metadata.labels),
            ("annotations", &group.metadata.annotations),
        ] {
            for (key, value) in entries {
                pod["metadata"][field][key] = value.as_str().into();
            }
        }
        Ok(())
    }

    /// The task's own service account, or else the platform's, or else `fallback`.
    pub fn service_account<'a>(&'a self, fallback: &'a str) -> &'a str {
        let run_as = self
            .task
            .template
            .security_context
            .as_ref()
            .and_then(|context| context.run_as.as_ref());
        let accounts = [
            run_as.map(|it| &it.k8s_service_account),
            Some(&self.task.settings.files.executor.default_k8s_service_account),
        ];
        accounts
            .into_iter()
            .flatten()
            .find(|name| !name.is_empty())
            .map_or(fallback, String::as_str)
    }
}

/// The primary container of a template that [`Parts::pod`] has made.
pub fn primary(pod: &mut Value) -> &mut Value {
    &mut pod["spec"]["containers"][0]
}

/// Appends to a list that may be absent.
pub fn append(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    *list = list
        .as_array()
        .into_iter()
        .flatten()
        .cloned()
        .chain(items)
        .collect();
}

/// Gives the primary container these variables, in place of any with the same names.
pub fn set_variables(pod: &mut Value, variables: impl IntoIterator<Item = Value>) {
    append(&mut primary(pod)["env"], variables);
    keep_last_of_each_variable(pod);
}

pub fn variable(name: &str, value: impl Into<String>) -> Value {
    json!({"name": name, "value": value.into()})
}

pub fn variable_from_field(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// Kubernetes' word for a value of a protobuf enum, which JSON gives by its name or by its number.
/// `words` are in the order of those numbers, and each name ends with its word, in capitals.
pub fn word_for<'a>(given: &str, words: &[&'a str]) -> Option<&'a str> {
    let name = given.replace('_', "");
    let by_name = || {
        words
            .iter()
            .find(|word| !word.is_empty() && name.ends_with(&word.to_uppercase()))
    };
    given
        .parse()
        .ok()
        .and_then(|number: usize| words.get(number))
        .or_else(by_name)
        .copied()
        .filter(|word| !word.is_empty())
}

/// A Pod may set a variable twice, and the later wins. Some operators' CRDs refuse that.
fn keep_last_of_each_variable(pod: &mut Value) {
    for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
        let Some(env) = container.get_mut("env").and_then(Value::as_array_mut) else {
            continue;
        };
        let mut seen = HashSet::new();
        env.reverse();
        env.retain(|variable| seen.insert(variable["name"].to_string()));
        env.reverse();
    }
}
