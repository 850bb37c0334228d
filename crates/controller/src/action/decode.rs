//! Decodes a TaskAction as the API server sent it. No content makes this fail.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Map, Value, value::RawValue};
use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp, is_spec_field, text};
use taskaction_cluster::{Key, RawObject};
use taskaction_lifecycle::{Fault, Limits};
use taskaction_plugins::{Work, resource};

use super::{Action, ConfiguredWork, Form, FrontendForm};
use crate::Frontend;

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
    #[serde(default)]
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
struct Labelled {
    metadata: crate::Metadata,
}

impl Action {
    pub fn decode(object: &RawObject, frontends: &[Arc<dyn Frontend>]) -> Self {
        let Parts { metadata, spec, status } = object.parse().unwrap_or_default();
        let json = spec.map_or("{}", RawValue::get);
        let (spec, undecodable_field) = decode_spec(json);
        Self {
            key: object.key(),
            uid: object.uid().to_owned(),
            resource_version: object.resource_version().to_owned(),
            created_at: metadata.creation_timestamp.map_or_else(Timestamp::now, |time| time.0),
            deleted_at: metadata.deletion_timestamp.map(|time| time.0),
            finalizers: metadata.finalizers,
            ttl: spec.ttl(),
            abort: spec.abort == Some(true),
            name_limit: spec.resource.as_ref().map(|_| resource::NAME_LIMIT),
            targets: spec.targets.clone(),
            unused_field: spec
                .unused_field()
                .map(str::to_owned)
                .or_else(|| unknown_field(json))
                .map(|problem| Box::new(Fault::invalid_spec(problem))),
            form: form(spec, object, &metadata.owner_references, frontends),
            undecodable_field: undecodable_field.map(|problem| Box::new(Fault::invalid_spec(problem))),
            status: decode_part("status", status.map_or("{}", RawValue::get)).map(compact),
        }
    }
}

fn form(
    spec: TaskActionSpec,
    object: &RawObject,
    owners: &[OwnerReference],
    frontends: &[Arc<dyn Frontend>],
) -> Form {
    if let Some(frontend) = frontends.iter().find(|frontend| frontend.claims(&spec)).cloned() {
        let metadata = object.parse::<Labelled>().unwrap_or_default().metadata;
        let parent = owners.iter().find(|owner| owner.kind == "TaskAction");
        let parent = parent.map(|owner| (Key::new(object.key().namespace, &owner.name), owner.uid.clone()));
        return Form::Frontend(Box::new(FrontendForm { frontend, spec, metadata, parent }));
    }
    Work::of(&spec)
        .map_or_else(Form::Invalid, |work| Form::Plain(ConfiguredWork::new(work, Limits::usual(), &spec)))
}

/// A newer Flyte may set a field that the CRD keeps and that we do not know.
fn unknown_field(spec: &str) -> Option<String> {
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_str(spec).ok()?;
    let name = fields.into_keys().find(|name| !is_spec_field(name))?;
    Some(format!("spec.{}: this version of the operator does not know the field", text::capped(&name, 200)))
}

/// The spec without the fields that cannot be decoded, and what is wrong with the first of those.
fn decode_spec(json: &str) -> (TaskActionSpec, Option<String>) {
    let problem = match decode_part("spec", json) {
        Ok(spec) => return (spec, None),
        Err(problem) => problem,
    };
    let decode = |fields: Map<String, Value>| serde_json::from_value::<TaskActionSpec>(fields.into());
    let mut fields: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
    fields.retain(|name, value| decode(Map::from_iter([(name.clone(), value.clone())])).is_ok());
    (decode(fields).unwrap_or_default(), Some(problem))
}

fn decode_part<T: DeserializeOwned>(name: &str, json: &str) -> Result<T, String> {
    // Tracking the path is slower, and only an error needs it.
    serde_json::from_str(json).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
            let path = text::capped(&error.path().to_string(), 200);
            format!("{name}.{path}: cannot be decoded: {}", error.inner())
        })
    })
}

/// serde leaves room for four elements in each list, which would double the size of the cache.
fn compact(mut status: TaskActionStatus) -> TaskActionStatus {
    status.conditions.shrink_to_fit();
    status.phase_history.shrink_to_fit();
    status.attempt_history.shrink_to_fit();
    status
}
