//! What the cache keeps of a TaskAction.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp};
use taskaction_cluster::{Cached, Key, RawObject};
use taskaction_flyte::{Condition, Flyte, FlyteAction, is_flytes};
use taskaction_lifecycle::{Fault, Limits, Subject};
use taskaction_plugins::{Task, Work, pod::MemoryGrowth, resource};

use crate::Targets;

/// Spec and status are decoded apart, so that an action with a bad spec can still be failed.
pub struct Action {
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    pub created_at: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub finalizers: Vec<String>,
    /// Kept only for Flyte's actions, whose Pods inherit it.
    metadata: Option<Box<taskaction_flyte::Metadata>>,
    pub spec: Result<TaskActionSpec, String>,
    pub status: Result<TaskActionStatus, String>,
}

impl Cached for Action {}

/// What an action asks for, whichever form it was written in.
pub enum Intent {
    Run(Box<Task>),
    Await(Condition),
}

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
    deletion_timestamp: Option<Time>,
    #[serde(default)]
    finalizers: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Labelled {
    metadata: Box<taskaction_flyte::Metadata>,
}

impl Action {
    pub fn decode(object: &RawObject) -> Self {
        let Parts { metadata, spec, status } = object.parse().unwrap_or_default();
        let spec = decode_part("spec", spec);
        Self {
            key: object.key(),
            uid: object.uid().to_owned(),
            resource_version: object.resource_version().to_owned(),
            created_at: metadata.creation_timestamp.map_or_else(Timestamp::now, |time| time.0),
            deleted_at: metadata.deletion_timestamp.map(|time| time.0),
            finalizers: metadata.finalizers,
            metadata: spec
                .as_ref()
                .is_ok_and(is_flytes)
                .then(|| object.parse::<Labelled>().unwrap_or_default().metadata),
            spec,
            status: decode_part("status", status).map(compact),
        }
    }

    /// The action as the lifecycle sees it. Limits that do not parse are reported by [`Self::intent`].
    pub fn subject(&self) -> Subject {
        let spec = self.spec.as_ref().ok();
        Subject {
            namespace: self.key.namespace.clone(),
            name: self.key.name.clone(),
            uid: self.uid.clone(),
            created_at: self.created_at,
            abort: spec.is_some_and(|spec| spec.abort == Some(true)),
            limits: Limits { ttl: spec.and_then(TaskActionSpec::ttl), ..Limits::default() },
            name_limit: spec.and_then(|spec| spec.resource.as_ref()).map(|_| resource::NAME_LIMIT),
            targets: Vec::new(),
        }
    }

    /// What the action asks for, or why it cannot be done.
    pub fn intent(&self, flyte: &Flyte, targets: &Targets) -> Result<Intent, Fault> {
        let spec = self.spec.as_ref().map_err(Fault::invalid_spec)?;
        let (work, own_limits) = match self.as_flytes() {
            Some(action) if spec.condition_spec.is_some() => {
                return flyte.condition(&action).map(Intent::Await);
            }
            Some(action) => flyte.work(&action)?,
            None => (Work::of(spec)?, Limits::usual()),
        };
        let memory_growth = spec.on_out_of_memory.as_ref().map(MemoryGrowth::new).transpose()?;
        let limits = own_limits.overridden_by(spec)?;
        // A target that leaves the settings later is an outage, not a reason to fail running work.
        if self
            .status
            .as_ref()
            .is_ok_and(|status| status.target.is_none() && status.attempt_history.is_empty())
        {
            targets.check(&spec.targets)?;
        }
        Ok(Intent::Run(Box::new(Task {
            subject: Subject { limits, ..self.placed(targets) },
            work,
            memory_growth,
        })))
    }

    /// [`Self::subject`] with the places to try.
    pub fn placed(&self, targets: &Targets) -> Subject {
        Subject {
            targets: targets.choices(self.spec.as_ref().map_or(&[], |spec| &spec.targets)),
            ..self.subject()
        }
    }

    pub fn as_flytes(&self) -> Option<FlyteAction<'_>> {
        Some(FlyteAction {
            metadata: self.metadata.as_ref()?,
            spec: self.spec.as_ref().ok()?,
            subject: self.subject(),
        })
    }

    pub fn is_deleting(&self) -> bool {
        self.deleted_at.is_some()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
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
