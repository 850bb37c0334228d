//! What the cache keeps of a TaskAction.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;
use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp};
use taskaction_cluster::{Cached, Key, RawObject};
use taskaction_lifecycle::{Fault, Limits, Subject};
use taskaction_plugins::{Task, Work};

/// Spec and status are decoded apart, so that an action with a bad spec can still be failed.
pub struct Action {
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    pub created_at: Timestamp,
    pub deleting: bool,
    /// It is being deleted with `--cascade=orphan`.
    pub disowning: bool,
    pub spec: Result<TaskActionSpec, String>,
    pub status: Result<TaskActionStatus, String>,
}

impl Cached for Action {}

#[derive(Default, Deserialize)]
struct Parts<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<IgnoredAny>,
    #[serde(default)]
    finalizers: Vec<String>,
}

impl Action {
    pub fn decode(object: &RawObject) -> Self {
        let Parts { metadata, spec, status } = object.parse().unwrap_or_default();
        Self {
            key: object.key(),
            uid: object.uid().to_owned(),
            resource_version: object.resource_version().to_owned(),
            created_at: metadata.creation_timestamp.map_or_else(Timestamp::now, |time| time.0),
            deleting: metadata.deletion_timestamp.is_some(),
            disowning: metadata.finalizers.iter().any(|finalizer| finalizer == "orphan"),
            spec: decode_part("spec", spec),
            status: decode_part("status", status).map(compact),
        }
    }

    /// The action as the lifecycle sees it. Limits that do not parse are reported by [`Self::task`].
    pub fn subject(&self) -> Subject {
        let spec = self.spec.as_ref().ok();
        Subject {
            namespace: self.key.namespace.clone(),
            name: self.key.name.clone(),
            uid: self.uid.clone(),
            created_at: self.created_at,
            abort: spec.is_some_and(|spec| spec.abort == Some(true)),
            limits: Limits { ttl: spec.and_then(TaskActionSpec::ttl), ..Limits::default() },
        }
    }

    /// The action as plugins see it, or why it cannot run.
    pub fn task(&self) -> Result<Task, Fault> {
        let spec = self.spec.as_ref().map_err(Fault::invalid_spec)?;
        let limits = taskaction_plugins::limits(spec, None)?;
        Ok(Task { subject: Subject { limits, ..self.subject() }, work: Work::of(spec)? })
    }
}

fn decode_part<T: DeserializeOwned + Default>(name: &str, json: Option<&RawValue>) -> Result<T, String> {
    let Some(json) = json else { return Ok(T::default()) };
    // Tracking the path is slower, and only an error needs it.
    serde_json::from_str(json.get()).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json.get())).map_err(
            |error| {
                let path = taskaction_api::text::capped(&error.path().to_string(), 200);
                format!("{name}.{path}: cannot be decoded: {}", error.inner())
            },
        )
    })
}

/// serde leaves room for four elements in each list, which would double the cache.
fn compact(mut status: TaskActionStatus) -> TaskActionStatus {
    status.conditions.shrink_to_fit();
    status.phase_history.shrink_to_fit();
    status.attempt_history.shrink_to_fit();
    status
}
