//! What the cache keeps of a TaskAction.

use std::time::Duration;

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
    ttl: Option<Duration>,
    abort: bool,
    name_limit: Option<usize>,
    targets: Vec<String>,
    form: Form,
    pub status: Result<TaskActionStatus, String>,
}

impl Cached for Action {}

enum Form {
    /// Translated as it arrives, which takes a fraction of the memory of its spec.
    Plain(Plan),
    /// Translated at each use, since that needs Flyte's settings.
    Flyte(Box<FlyteForm>),
    Invalid(Fault),
}

/// Its Pods inherit the metadata.
type FlyteForm = (TaskActionSpec, taskaction_flyte::Metadata);

#[derive(Clone)]
struct Plan {
    work: Work,
    limits: Limits,
    memory_growth: Option<MemoryGrowth>,
}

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
    metadata: taskaction_flyte::Metadata,
}

impl Action {
    pub fn decode(object: &RawObject) -> Self {
        let Parts { metadata, spec, status } = object.parse().unwrap_or_default();
        let spec = decode_part::<TaskActionSpec>("spec", spec);
        let decoded = spec.as_ref().ok();
        Self {
            key: object.key(),
            uid: object.uid().to_owned(),
            resource_version: object.resource_version().to_owned(),
            created_at: metadata.creation_timestamp.map_or_else(Timestamp::now, |time| time.0),
            deleted_at: metadata.deletion_timestamp.map(|time| time.0),
            finalizers: metadata.finalizers,
            ttl: decoded.and_then(TaskActionSpec::ttl),
            abort: decoded.is_some_and(|spec| spec.abort == Some(true)),
            name_limit: decoded.and_then(|spec| spec.resource.as_ref()).map(|_| resource::NAME_LIMIT),
            targets: decoded.map(|spec| spec.targets.clone()).unwrap_or_default(),
            form: spec
                .map_err(Fault::invalid_spec)
                .and_then(|spec| Form::of(spec, object))
                .unwrap_or_else(Form::Invalid),
            status: decode_part("status", status).map(compact),
        }
    }

    /// The action as the lifecycle sees it. Limits that do not parse are reported by [`Self::intent`].
    pub fn subject(&self) -> Subject {
        Subject {
            namespace: self.key.namespace.to_string(),
            name: self.key.name.to_string(),
            uid: self.uid.clone(),
            created_at: self.created_at,
            abort: self.abort,
            limits: Limits { ttl: self.ttl, ..Limits::default() },
            name_limit: self.name_limit,
            targets: Vec::new(),
        }
    }

    /// What the action asks for, or why it cannot be done.
    pub fn intent(&self, flyte: &Flyte, targets: &Targets) -> Result<Intent, Fault> {
        let Plan { work, limits, memory_growth } = match &self.form {
            Form::Plain(plan) => plan.clone(),
            Form::Flyte(written) => {
                let action = self.flyte_action(written);
                if action.spec.condition_spec.is_some() {
                    return flyte.condition(&action).map(Intent::Await);
                }
                let (work, limits) = flyte.work(&action)?;
                Plan::new(work, limits, action.spec)?
            }
            Form::Invalid(fault) => return Err(fault.clone()),
        };
        // A target that leaves the settings later is an outage, not a reason to fail running work.
        if self
            .status
            .as_ref()
            .is_ok_and(|status| status.target.is_none() && status.attempt_history.is_empty())
        {
            targets.check(&self.targets)?;
        }
        Ok(Intent::Run(Box::new(Task {
            subject: Subject { limits, ..self.placed(targets) },
            work,
            memory_growth,
        })))
    }

    /// [`Self::subject`] with the places to try.
    pub fn placed(&self, targets: &Targets) -> Subject {
        Subject { targets: targets.choices(&self.targets), ..self.subject() }
    }

    pub fn as_flytes(&self) -> Option<FlyteAction<'_>> {
        let Form::Flyte(written) = &self.form else { return None };
        Some(self.flyte_action(written))
    }

    fn flyte_action<'a>(&self, (spec, metadata): &'a FlyteForm) -> FlyteAction<'a> {
        FlyteAction { subject: self.subject(), spec, metadata }
    }

    pub fn is_deleting(&self) -> bool {
        self.deleted_at.is_some()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }
}

impl Form {
    fn of(spec: TaskActionSpec, object: &RawObject) -> Result<Self, Fault> {
        Ok(if is_flytes(&spec) {
            Self::Flyte(Box::new((spec, object.parse::<Labelled>().unwrap_or_default().metadata)))
        } else {
            Self::Plain(Plan::new(Work::of(&spec)?, Limits::usual(), &spec)?)
        })
    }
}

impl Plan {
    /// The spec's own limits win over `limits`.
    fn new(work: Work, limits: Limits, spec: &TaskActionSpec) -> Result<Self, Fault> {
        let memory_growth = spec.on_out_of_memory.as_ref().map(MemoryGrowth::new).transpose()?;
        Ok(Self { work, limits: limits.overridden_by(spec)?, memory_growth })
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
