//! The record of a finished action: one JSON object that outlives the action and its Pods.
//!
//! It is derived from the stored action alone. Archives keep it for years, so fields may be added but never changed. A change
//! that an earlier reader would misread needs a new [`VERSION`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use taskaction_api::{
    Amounts, AttemptRecord, CREATOR_ANNOTATION, ErrorState, TRACEPARENT_ANNOTATION, TaskActionStatus,
    Timestamp, reason, text,
};

pub const VERSION: u32 = 1;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub creator: Option<String>,
    pub traceparent: Option<String>,
    pub created_at: Timestamp,
    pub finished_at: Timestamp,
    pub outcome: Outcome,
    pub error: Option<ErrorState>,
    pub result: Option<String>,
    /// The latest that status has kept, oldest first.
    pub attempts: Vec<Attempt>,
    pub items: Option<Items>,
    /// Of all its attempts, or of an array's children.
    pub requested: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Succeeded,
    Failed,
    Aborted,
    /// It was deleted before it ended.
    Deleted,
}

/// One workload: an attempt, or the replacement of a lost one.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub attempt: i32,
    pub workload: String,
    pub target: String,
    pub node: Option<String>,
    pub image: Option<String>,
    pub image_digest: Option<String>,
    pub launched_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub error: Option<ErrorState>,
    pub requested: Usage,
    /// Only in an archive: the logs that it has of this attempt.
    pub logs: Option<Vec<Log>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Items {
    pub total: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub failed_indexes: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub cpu_seconds: f64,
    pub memory_gib_seconds: f64,
    pub gpu_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    pub pod: String,
    pub container: String,
    pub state: LogState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LogState {
    Whole,
    /// It has all that the kubelet had. Its first line came so late that the kubelet may have rotated earlier ones away.
    WholeUnlessRotated,
    /// Its middle was left out.
    Cut,
    /// Its end is missing.
    Partial,
    Lost,
}

/// The parts of a stored TaskAction that its record is made from.
#[derive(Deserialize)]
pub struct StoredAction {
    metadata: Metadata,
    #[serde(default)]
    status: TaskActionStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    creation_timestamp: Timestamp,
    deletion_timestamp: Option<Timestamp>,
}

impl Record {
    /// `None` unless the action has ended or is being deleted.
    pub fn of(StoredAction { mut metadata, status }: StoredAction) -> Option<Self> {
        let finished_at = status.finished_at().or(metadata.deletion_timestamp)?;
        let outcome = match &status.error_state {
            _ if !status.is_final() => Outcome::Deleted,
            _ if status.reason() == reason::ABORTED => Outcome::Aborted,
            Some(_) => Outcome::Failed,
            None => Outcome::Succeeded,
        };
        Some(Self {
            version: VERSION,
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            labels: metadata.labels,
            creator: metadata
                .annotations
                .remove(CREATOR_ANNOTATION)
                .map(|name| text::capped(&name, 512)),
            traceparent: metadata
                .annotations
                .remove(TRACEPARENT_ANNOTATION)
                .map(|span| text::capped(&span, 128)),
            created_at: metadata.creation_timestamp,
            finished_at,
            outcome,
            error: status.error_state.as_ref().map(without_output),
            attempts: status
                .attempt_history
                .iter()
                .map(|record| Attempt::of(record, finished_at))
                .collect(),
            items: status.array.as_ref().map(|items| Items {
                total: items.total,
                succeeded: items.succeeded,
                failed: items.failed,
                failed_indexes: items.failed_indexes.to_string(),
            }),
            requested: status.usage(Some(finished_at)).into(),
            result: status.result,
        })
    }

    pub fn to_json(&self) -> String {
        // Every key is text, so this cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Attempt {
    fn of(record: &AttemptRecord, action_finished_at: Timestamp) -> Self {
        Self {
            attempt: record.attempt,
            workload: record.workload.clone(),
            target: record.target.clone(),
            node: record.node.clone(),
            image: record.image.clone(),
            image_digest: record.image_digest.clone(),
            launched_at: record.launched_at.as_ref().map(|time| time.0),
            started_at: record.started_at.as_ref().map(|time| time.0),
            finished_at: record.finished_at.as_ref().map(|time| time.0),
            exit_code: record.exit_code,
            error: record.error.as_ref().map(without_output),
            requested: record.usage(Some(action_finished_at)).into(),
            logs: None,
        }
    }
}

/// A message may quote the end of a task's log, which is not for everyone who hears of a failure.
fn without_output(error: &ErrorState) -> ErrorState {
    ErrorState {
        message: text::without_tasks_words(&error.message).to_owned(),
        ..error.clone()
    }
}

impl From<Amounts> for Usage {
    #[expect(clippy::cast_precision_loss, reason = "a cost needs far fewer than 15 digits")]
    fn from(amounts: Amounts) -> Self {
        Self {
            cpu_seconds: amounts.millicores as f64 / 1000.0,
            memory_gib_seconds: amounts.mebibytes as f64 / 1024.0,
            gpu_seconds: amounts.gpus as f64,
        }
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Aborted => "aborted",
            Self::Deleted => "deleted",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// As the first release with records wrote it. Every later one must read it, and this file must never change.
    const FIRST_FORMAT: &str = include_str!("../version-1.json");

    #[test]
    fn a_stored_action_gives_its_record_and_none_of_its_variables_or_output() {
        let at = |second: u8| format!("2030-01-01T00:00:{second:02}Z");
        let error = json!({"code": "NonZeroExit", "kind": "USER", "message": "container main exited with code 3; it wrote: hunter2"});
        let attempt = json!({
            "attempt": 1, "workload": "train-0", "target": "east", "node": "gpu-7", "image": "trainer:3", "imageDigest": "sha256:ab",
            "requests": {"millicores": 1500, "mebibytes": 2048, "gpus": 1},
            "launchedAt": at(1), "startedAt": at(5), "finishedAt": at(15), "exitCode": 3, "error": error,
        });
        let failed = json!({"type": "Failed", "status": "True", "reason": "PermanentFailure", "message": "", "lastTransitionTime": at(16)});
        let action = json!({
            "metadata": {
                "namespace": "ml", "name": "train", "uid": "u1", "creationTimestamp": at(0), "labels": {"team": "vision"},
                "annotations": {CREATOR_ANNOTATION: "ada", "kubectl.kubernetes.io/last-applied-configuration": "hunter2"},
            },
            "spec": {"template": {"spec": {"containers": [{"env": [{"name": "TOKEN", "value": "hunter2"}]}]}}},
            "status": {"conditions": [failed], "attemptHistory": [attempt], "errorState": error, "unlistedUsage": {"gpus": 5}},
        });
        let record = Record::of(serde_json::from_value(action).unwrap()).unwrap();
        assert_eq!(
            json!(record),
            serde_json::from_str::<Value>(FIRST_FORMAT).unwrap()
        );
        assert_eq!(record, serde_json::from_str(FIRST_FORMAT).unwrap());
    }
}
