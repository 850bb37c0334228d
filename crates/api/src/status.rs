use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Amounts, ArrayStatus, Phase, Timestamp, condition};

/// Where the action stands.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskActionStatus {
    /// Progressing is True until the action ends; then Succeeded or Failed is. Degraded is True while the
    /// operator cannot see the work. Reconciling and Stalled say the same to Helm and Flux.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The generation of the spec that this status answers, or -1 before the operator has seen the action.
    pub observed_generation: Option<i64>,
    /// After a success: the termination message of the primary container. One that was too long begins with
    /// "[cut to N bytes]".
    pub result: Option<String>,
    /// For an array, and for a child of one that uses the runner: what has become of the items.
    pub array: Option<Box<ArrayStatus>>,
    /// The action has been given a slot under its concurrency limit.
    pub admitted: bool,
    /// The concurrency key of that slot.
    pub admitted_under: Option<String>,
    /// Its Pods have several containers, which must all succeed.
    pub awaits_all_containers: bool,
    /// The latest changes of phase, oldest first.
    pub phase_history: Vec<PhaseTransition>,
    /// The phase, such as PhaseRunning.
    pub plugin_phase: Option<String>,
    /// How often the message has changed within the phase.
    pub plugin_phase_version: i32,
    /// The number of the current attempt, from 1.
    pub attempts: i32,
    /// Consecutive failures that were not the task's own. Success resets it.
    #[serde(default)]
    #[serde_with(skip_apply)]
    pub system_failures: i32,
    /// When the first of the consecutive system failures happened.
    pub failing_since: Option<MicroTime>,
    /// Nothing is launched, and no further failure counted, before this time.
    pub next_attempt_at: Option<MicroTime>,
    /// How often a lost workload has been replaced. Never reset.
    pub relaunches: i32,
    /// When queueTimeout began to count, if later than the action's creation.
    pub queued_at: Option<MicroTime>,
    /// What keeps the action from running.
    pub waiting: Option<Waiting>,
    /// Where the current workload is, or is being launched.
    pub target: Option<String>,
    /// The workload that is being created by a call that is not safe to repeat.
    pub creating: Option<String>,
    /// The targets that have not taken the current workload, in the order in which they were tried.
    pub targets_tried: Vec<TriedTarget>,
    /// The latest workloads, oldest first.
    pub attempt_history: Vec<AttemptRecord>,
    /// For display: the time from its creation to its end.
    pub duration: Option<String>,
    /// For display: how many of an array's items have succeeded, of how many.
    pub progress: Option<String>,
    /// Requests times seconds, of the workloads that attemptHistory no longer lists, or of an array's children.
    pub unlisted_usage: Amounts,
    /// The operator's default for how long the action is kept if it fails, unless the spec has a TTL.
    pub default_failure_ttl: Option<String>,
    /// The memory that onOutOfMemory has given containers, by their names.
    pub raised_memory: BTreeMap<String, String>,
    /// Why the action failed.
    pub error_state: Option<ErrorState>,
    /// Flyte: the private state of its executor's plugin.
    #[schemars(with = "Option<String>", extend("format" = "byte"))]
    pub plugin_state: Option<ByteString>,
    /// Flyte: the format of pluginState.
    pub plugin_state_version: i32,
    /// Flyte: a summary of the phase.
    pub state_json: Option<String>,
    /// Flyte: a core.CatalogCacheStatus, as a number.
    pub cache_status: i32,
    /// Flyte: the binary core.Literal that answered a condition.
    #[schemars(with = "Option<String>", extend("format" = "byte"))]
    pub signal_value: Option<ByteString>,
    /// Flyte: who answered the condition.
    pub signalled_by: Option<String>,
    /// Flyte: when the condition was answered.
    pub signalled_at: Option<Time>,
}

/// One workload: an attempt, or the replacement of a lost one.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct AttemptRecord {
    /// The attempt that this workload ran, from 1.
    pub attempt: i32,
    /// How many workloads the attempt had before this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch: i32,
    /// The workload's name.
    pub workload: String,
    /// The UID of the object that was created. Another object of the same name is not the workload.
    pub uid: Option<String>,
    /// What a plugin needs to find a workload outside Kubernetes. It is removed once that is cleaned up.
    pub handle: Option<String>,
    /// Where it was launched.
    pub target: String,
    /// The node of its Pod. For a workload of several Pods, that of the one which was lost.
    pub node: Option<String>,
    /// The image of its primary container.
    pub image: Option<String>,
    /// The digest of that image.
    pub image_digest: Option<String>,
    /// What its Pod requested. For several Pods, the most that they requested at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: Amounts,
    /// The operator's default timeout at its launch, which applies unless the spec has one.
    pub default_timeout: Option<String>,
    /// When it was created.
    pub launched_at: Option<MicroTime>,
    /// When it began to run.
    pub started_at: Option<MicroTime>,
    /// For a workload other than a Pod: one of its Pods has been running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods_started: bool,
    /// What has happened to its Pods, which their controller may delete. It is removed once they have stopped.
    pub members: Option<Box<MemberFindings>>,
    /// Some of its Pods have finished their share of the work, which a new workload would repeat.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_finished_shards: bool,
    /// Since when too few of its Pods have been running for it to go on. The queueTimeout counts from then.
    pub idle_since: Option<MicroTime>,
    /// It is kept, with no Pod running, until its action is resumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspended: bool,
    /// How long it has been suspended since it began to run. The timeout does not count that time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspended_millis: i64,
    /// When it ended or was given up.
    pub finished_at: Option<MicroTime>,
    /// When the operator saw it begin to run or, once it has ended, end. It is set only if that was not
    /// at the time that its node gave. Time limits count from it, since a node's clock may be wrong.
    pub observed_at: Option<MicroTime>,
    /// It has finished, but parts of it may still run. The next workload waits for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: bool,
    /// Its Pod had exited when it was deleted, so its final phase will be its own outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exited_before_delete: bool,
    /// The exit code of the container that decided the outcome.
    pub exit_code: Option<i32>,
    /// Why it did not succeed.
    pub error: Option<ErrorState>,
}

/// What the Pods of a workload have shown.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberFindings {
    /// The first Pod that was lost, until the workload has recovered from that.
    pub loss: Option<Incident>,
    /// The first Pod that failed by itself, until a later Pod does.
    pub failure: Option<Incident>,
    /// Pods that were killed, and that their controller may count as successes.
    pub killed: Vec<Incident>,
    /// The UIDs of Pods that were being deleted, and turned out to have succeeded before that.
    pub succeeded_in_time: Vec<String>,
    /// The nodes of its running Pods, if they are several. A node that is deleted takes its Pods with it.
    pub nodes: Vec<String>,
    /// The UID of the Pod without which the workload cannot go on.
    pub primary_uid: Option<String>,
}

/// The end of one Pod of a workload.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Incident {
    /// The Pod's name.
    pub pod: String,
    /// The Pod's node.
    pub node: Option<String>,
    /// When it happened.
    pub at: Option<Time>,
    /// A fixed name for what happened, such as Evicted or NonZeroExit.
    pub cause: String,
    /// What happened.
    pub message: String,
    /// The exit code, if the Pod failed by itself.
    pub exit_code: Option<i32>,
    /// The memory that onOutOfMemory would give a container, by its name.
    pub needs_memory: BTreeMap<String, String>,
}

/// A target that did not take a workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TriedTarget {
    /// The target's name.
    pub target: String,
    /// The verdict on its answer: denied, invalid, wait or system.
    pub verdict: String,
    /// A fixed name for the reason, such as RBAC.
    pub cause: String,
    /// The reason in the words of whoever gave it.
    pub message: String,
}

/// A failure.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorState {
    /// A fixed name for the error, such as AdmissionDenied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: String,
    /// USER if the task or its manifest is at fault, SYSTEM if the cluster is.
    pub kind: Option<ErrorKind>,
    /// The admission check that refused, or the fault that persisted, such as Webhook.
    pub cause: Option<String>,
    /// The error in the words of whoever raised it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

/// A wait and its cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    /// A fixed name for the reason, such as Quota.
    pub cause: String,
    /// When the action began to wait for this cause.
    pub since: MicroTime,
}

/// A change of phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PhaseTransition {
    /// The reason that the Progressing condition took.
    pub phase: String,
    /// When the operator saw the change.
    pub occurred_at: Time,
    /// The message at that time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum ErrorKind {
    User,
    System,
}

impl TaskActionStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// The condition of this kind, if it is true.
    pub fn true_condition(&self, kind: &str) -> Option<&Condition> {
        self.condition(kind)
            .filter(|condition| condition.status == "True")
    }

    /// When the action ended, if it has.
    pub fn finished_at(&self) -> Option<Timestamp> {
        let end = self
            .true_condition(condition::SUCCEEDED)
            .or_else(|| self.true_condition(condition::FAILED))?;
        Some(end.last_transition_time.0)
    }

    /// A status from before `admittedUnder` existed is taken to mean the key that the action has now.
    pub fn is_admitted_under(&self, concurrency_key: &str) -> bool {
        self.admitted
            && self
                .admitted_under
                .as_ref()
                .is_none_or(|key| key == concurrency_key)
    }

    /// Whether this operator has written it. Flyte's executor knows neither of these fields.
    pub fn is_ours(&self) -> bool {
        self.observed_generation.is_some_and(|generation| generation >= 0) || !self.attempt_history.is_empty()
    }

    pub fn is_final(&self) -> bool {
        self.finished_at().is_some()
    }

    /// The phase of an action that has not ended.
    pub fn active_phase(&self) -> Option<Phase> {
        let named = Phase::ACTIVE
            .into_iter()
            .find(|phase| self.plugin_phase.as_deref() == Some(phase.as_str()));
        (!self.is_final()).then(|| named.unwrap_or(Phase::Queued))
    }

    /// What `kubectl get` shows in the Status column.
    pub fn reason(&self) -> &str {
        self.condition(condition::PROGRESSING)
            .map_or("", |progressing| &progressing.reason)
    }

    pub fn message(&self) -> &str {
        self.condition(condition::PROGRESSING)
            .map_or("", |progressing| &progressing.message)
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
