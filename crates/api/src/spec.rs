use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::ByteString;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{ArrayPart, ArraySpec, RawJson, TaskActionStatus, duration};

/// In place of `format: byte`, which the API server's CEL reads as URL-safe base64: every rule on the
/// spec would fail for a template with a `+` or a `/` in it.
const BASE64: &str = "^[A-Za-z0-9+/]*={0,2}$";

/// What to run and within which limits. Set exactly one of template, taskTemplate, resource, sleep
/// and conditionSpec.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flyte.org",
    version = "v1",
    kind = "TaskAction",
    namespaced,
    status = "TaskActionStatus",
    shortname = "ta",
    doc = "One unit of work, which the operator drives to an end."
)]
#[serde(rename_all = "camelCase")]
pub struct TaskActionSpec {
    /// The Pod to run, written as in a Job. Its restartPolicy must be Never or absent: use retries.
    #[serde(default)]
    #[schemars(schema_with = "pod_template_schema")]
    pub template: Option<RawJson>,
    /// The container whose exit alone decides the outcome; the others are then stopped. Default: all must succeed.
    #[schemars(length(min = 1, max = 63))]
    pub primary_container: Option<String>,
    /// Any namespaced object to run as the task, of a kind that the operator allows.
    pub resource: Option<ResourceWork>,
    /// A time to wait, with no Pod.
    #[schemars(length(max = 32), regex(pattern = duration::PATTERN))]
    pub sleep: Option<String>,
    /// Runs the template or the resource once for each item. Set exactly one of count, matrix and items.
    pub array: Option<Box<ArraySpec>>,
    /// Set by the operator on each child of an array.
    pub array_part: Option<ArrayPart>,
    /// Further attempts after the task's own failure. Faults of the cluster spend none. Default: 0.
    #[schemars(range(min = 0))]
    pub retries: Option<i32>,
    /// The pause before the first retry; it doubles with each one. Default: 10s.
    #[schemars(length(max = 32), regex(pattern = duration::PATTERN))]
    pub retry_backoff: Option<String>,
    /// How often lost work is replaced, up to the administrator's ceiling. Default: the operator's, 20.
    #[schemars(range(min = 0))]
    pub max_relaunches: Option<i32>,
    /// Gives a container that was killed for its memory more of it in the next attempt. It needs retries.
    pub on_out_of_memory: Option<OnOutOfMemory>,
    /// The limit on one attempt, from when it runs. Reaching it spends a retry. Default: none.
    #[schemars(length(max = 32), regex(pattern = duration::PATTERN))]
    pub timeout: Option<String>,
    /// The limit on one attempt, until it runs. Default: the operator's, 24h.
    #[schemars(length(max = 32), regex(pattern = duration::PATTERN))]
    pub queue_timeout: Option<String>,
    /// The limit on the whole action, from its creation. Default: none.
    #[schemars(length(max = 32), regex(pattern = duration::PATTERN))]
    pub deadline: Option<String>,
    /// Delete the action and its Pods this long after it ends. Default: keep them.
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
    /// Places to try, in order. Default: the operator's, [local]: the action's own cluster and namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 63)))]
    pub targets: Vec<String>,
    /// Stop the work and keep the record. Cannot be undone.
    pub abort: Option<bool>,
    /// Starts nothing, and stops running work until it is resumed. That spends no retry.
    pub suspend: Option<bool>,
    /// Limits how many actions of this namespace run at once.
    pub concurrency: Option<Concurrency>,
    /// Higher goes first among the namespace's waiting actions. It pre-empts nothing. Default: 0.
    pub priority: Option<i32>,
    /// What particular exit codes mean. The first rule that matches wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub on_exit_codes: Vec<ExitCodeRule>,
    /// Flyte: the run that this action belongs to.
    #[schemars(length(min = 1, max = 30))]
    pub run_name: Option<String>,
    /// Flyte: the action's name within its run; the root is a0.
    #[schemars(length(min = 1, max = 30))]
    pub action_name: Option<String>,
    /// Flyte: the action that started this one.
    #[schemars(length(min = 1, max = 30))]
    pub parent_action_name: Option<String>,
    /// Flyte: the run's project.
    #[schemars(length(min = 1, max = 63))]
    pub project: Option<String>,
    /// Flyte: the run's domain.
    #[schemars(length(min = 1, max = 63))]
    pub domain: Option<String>,
    /// Flyte: task or condition. Default: task.
    pub action_type: Option<ActionType>,
    /// Flyte: the template's type, which selects the plugin.
    #[schemars(length(max = 63))]
    pub task_type: Option<String>,
    /// Flyte: a binary core.TaskTemplate.
    #[schemars(with = "Option<String>", regex(pattern = BASE64))]
    pub task_template: Option<ByteString>,
    /// Flyte: the task's inputs.pb, or the directory that holds it.
    pub input_uri: Option<String>,
    /// Flyte: the directory of the run's outputs.
    pub run_output_base: Option<String>,
    /// Flyte: the last part of the cache key.
    #[schemars(length(max = 256))]
    pub cache_key: Option<String>,
    /// Flyte: a name for display.
    #[schemars(length(max = 63))]
    pub short_name: Option<String>,
    /// Flyte: a group for display.
    #[schemars(length(max = 256))]
    pub group: Option<String>,
    /// Flyte: environment variables for every task of the run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env_vars: BTreeMap<String, String>,
    /// Lets an autoscaler evict the task to remove its node. A Flyte task may then use interruptible nodes too.
    pub interruptible: Option<bool>,
    /// Flyte: the PodTemplate of the task's project, which applies unless the task names its own.
    #[schemars(length(max = 253))]
    pub pod_template_name: Option<String>,
    /// Flyte: a binary workflow.ConditionAction.
    #[schemars(with = "Option<String>", regex(pattern = BASE64))]
    pub condition_spec: Option<ByteString>,
}

/// An object to create, and how to tell its state. The expressions are CEL over `self`, the live
/// object. Well-known kinds have them built in.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceWork {
    /// The object. Of its metadata only labels and annotations are used.
    pub manifest: RawJson,
    /// True once the task has succeeded.
    #[schemars(length(max = 1024))]
    pub succeeded_when: Option<String>,
    /// True once the task has failed, which spends a retry.
    #[schemars(length(max = 1024))]
    pub failed_when: Option<String>,
    /// True once the task runs. Default: as soon as the object exists.
    #[schemars(length(max = 1024))]
    pub running_when: Option<String>,
}

impl ResourceWork {
    /// Whether its controller makes host names of the object's name.
    pub fn names_hosts(&self) -> bool {
        let manifest = serde_json::Value::Object(self.manifest.to_object());
        manifest["spec"]["completionMode"] == "Indexed"
            || ["JobSet", "PyTorchJob", "RayJob"]
                .iter()
                .any(|kind| manifest["kind"] == *kind)
    }
}

/// A limit that the actions with one key share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Concurrency {
    /// Any name that would fit a label, such as lr-sweep.
    #[schemars(
        length(max = 63),
        regex(pattern = r"^[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?$")
    )]
    pub key: String,
    /// This action starts only while fewer actions of the key than this have work that has not stopped.
    #[schemars(range(min = 1))]
    pub limit: i32,
}

/// What to do when the task fails with one of these exit codes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ExitCodeRule {
    /// The exit codes.
    #[schemars(length(min = 1, max = 255), inner(range(min = 1, max = 255)))]
    pub values: Vec<i32>,
    /// Fail ends the action, whatever retries are left. Ignore runs it again, and counts a relaunch instead of a retry.
    pub action: ExitCodeAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ExitCodeAction {
    Fail,
    Ignore,
}

/// How memory grows after an OOM kill.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OnOutOfMemory {
    /// What the container's memory is multiplied by. Default: 2.
    #[schemars(range(min = 1.0, max = 100.0))]
    pub factor: Option<f64>,
    /// The most that a container gets, such as 8Gi.
    #[schemars(length(max = 32))]
    pub limit: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ActionType {
    Task,
    Condition,
}

impl TaskActionSpec {
    /// Says which field is set though it does nothing for this kind of work, if one is.
    pub fn unused_field(&self) -> Option<&'static str> {
        let is_plain = self.template.is_some() || self.resource.is_some() || self.sleep.is_some();
        let fields = [
            (
                !self.env_vars.is_empty(),
                "spec.envVars: only a Flyte task uses it; set `env` on the container",
            ),
            (
                self.interruptible.is_some() && self.sleep.is_some(),
                "spec.interruptible: a sleep has no Pod",
            ),
            (
                self.pod_template_name.is_some(),
                "spec.podTemplateName: only a Flyte task uses it",
            ),
            (
                self.cache_key.is_some(),
                "spec.cacheKey: only a Flyte task uses it",
            ),
            (
                self.input_uri.is_some(),
                "spec.inputUri: only a Flyte task uses it",
            ),
            (
                self.run_output_base.is_some(),
                "spec.runOutputBase: only a Flyte task uses it",
            ),
            (
                self.primary_container.is_some() && self.template.is_none(),
                "spec.primaryContainer: only spec.template uses it",
            ),
            (
                self.on_out_of_memory.is_some() && self.sleep.is_some(),
                "spec.onOutOfMemory: a sleep has no container",
            ),
            (
                !self.on_exit_codes.is_empty() && self.sleep.is_some(),
                "spec.onExitCodes: a sleep has no container",
            ),
        ];
        fields
            .into_iter()
            .find(|(is_set, _)| is_plain && *is_set)
            .map(|(_, problem)| problem)
    }

    pub fn ttl(&self) -> Option<Duration> {
        self.ttl_seconds_after_finished
            .and_then(|seconds| seconds.try_into().ok())
            .map(Duration::from_secs)
    }
}

/// The template keeps unknown fields. The API server validates it when the Pod is created, so fields
/// that are newer than this operator work.
fn pod_template_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "required": ["spec"],
        "properties": {"spec": {
            "description": "A Pod's spec: see `kubectl explain pod.spec`.",
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {"restartPolicy": {
                "description": "Only Never: use retries to try again.",
                "type": "string",
                "enum": ["Never"],
            }},
        }},
    })
}
