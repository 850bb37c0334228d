//! Decodes a stored TaskAction for one reconcile. No content makes this fail.

use std::{collections::BTreeMap, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, value::RawValue};
use taskaction_api::{TaskActionSpec, is_spec_field, text};
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{Controls, Fault, Limits};
use taskaction_plugins::{Inherited, Work, resource};

use super::{Action, ConfiguredWork, Form, FrontendForm, Omitted, Stored, template::OmittedTemplate};
use crate::Frontend;

impl Action {
    /// `whole` is a version of the same action that has the parts which `stored` leaves out. A template
    /// that is left out is read through `actions` at the launch.
    pub fn decode(
        key: &Key,
        stored: &Stored,
        whole: Option<&Stored>,
        frontends: &[Arc<dyn Frontend>],
        actions: Option<&Collection>,
    ) -> Self {
        let source = whole.unwrap_or(stored);
        let (spec, undecodable_field) = spec(&source.spec);
        let unused_field = spec.unused_field().map(str::to_owned).or_else(|| unknown_field(&source.spec));
        let work = match (source.omitted, actions) {
            (Omitted::Template { fingerprint }, Some(actions)) => {
                let template = OmittedTemplate {
                    actions: actions.clone(),
                    key: key.clone(),
                    uid: stored.uid.to_string(),
                    fingerprint,
                };
                Ok(Work::Pod(Arc::new(template)))
            }
            _ => Work::of(&spec),
        };
        let (controls, mut inherited) = (Controls::of(&spec), Inherited::default());
        inherited.labels = stored.queue_labels.to_vec();
        inherited.concurrency_key = spec.concurrency.as_ref().map(|concurrency| concurrency.key.clone());
        Self {
            controls,
            inherited,
            generation: stored.generation,
            key: key.clone(),
            uid: stored.uid.to_string(),
            resource_version: stored.resource_version.to_string(),
            created_at: stored.created_at,
            deleted_at: stored.deleted_at,
            finalizers: stored.finalizers.to_vec(),
            lacks_finalizers: stored.lacks_finalizers,
            ttl: spec.ttl(),
            abort: spec.abort == Some(true),
            name_limit: (spec.resource.as_ref().map(|_| resource::NAME_LIMIT))
                .or_else(|| frontends.iter().find_map(|frontend| frontend.name_limit(&spec))),
            targets: spec.targets.clone(),
            is_large: stored.is_large,
            lacks_parts: source.omitted == Omitted::LargeParts,
            form: match (frontends.iter().find(|frontend| frontend.claims(&spec)), &source.frontend) {
                (Some(frontend), Some(parts)) => {
                    let metadata = serde_json::from_str(&parts.metadata).unwrap_or_default();
                    Form::Frontend(Box::new(FrontendForm { frontend: frontend.clone(), spec, metadata }))
                }
                _ => work.map_or_else(Form::Invalid, |work| {
                    Form::Plain(ConfiguredWork::new(work, Limits::usual(), &spec))
                }),
            },
            unused_field: unused_field.map(|problem| Box::new(Fault::invalid_spec(problem))),
            undecodable_field: undecodable_field.map(|problem| Box::new(Fault::invalid_spec(problem))),
            status: decode_part("status", &stored.status),
        }
    }
}

/// A newer Flyte may set a field that the CRD keeps and that we do not know.
fn unknown_field(spec: &str) -> Option<String> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(spec).ok()?;
    let name = fields.into_keys().find(|name| !is_spec_field(name))?;
    Some(format!("spec.{}: this version of the operator does not know the field", text::capped(&name, 200)))
}

/// The spec without the fields that cannot be decoded, and what is wrong with the first of those.
pub fn spec(json: &str) -> (TaskActionSpec, Option<String>) {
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
