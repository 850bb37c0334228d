//! Decodes an action's spec. No content makes this fail.

use std::{collections::BTreeMap, sync::Arc};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};
use taskaction_api::{TaskActionSpec, is_spec_field, text};
use taskaction_lifecycle::{Fault, spec_duration};
use taskaction_plugin::{Resource, Work};

use crate::template::Template;

/// A whole spec, without the fields that cannot be decoded.
pub struct Spec {
    pub fields: TaskActionSpec,
    /// What is wrong with the first of those.
    pub undecodable_field: Option<Fault>,
    /// The first field that is set and does nothing.
    pub unused_field: Option<Fault>,
}

impl Spec {
    pub fn decode(json: &str) -> Self {
        let (fields, undecodable) = match decode_part::<TaskActionSpec>("spec", json) {
            Ok(fields) => (fields, None),
            Err(problem) => (decodable_fields(json), Some(problem)),
        };
        let unused = fields
            .unused_field()
            .map(str::to_owned)
            .or_else(|| unknown_field(json));
        Self {
            fields,
            undecodable_field: undecodable.map(Fault::invalid_spec),
            unused_field: unused.map(Fault::invalid_spec),
        }
    }

    /// The work of a spec that needs no translator.
    pub fn plain_work(&self) -> Result<Work, Fault> {
        if let Some(template) = &self.fields.template {
            let primary_container = self.fields.primary_container.clone();
            return Ok(Work::Pod(Arc::new(Template {
                json: template.clone(),
                primary_container,
            })));
        }
        if let Some(spec) = self.fields.resource.clone() {
            let manifest = spec.manifest.to_object();
            let text = |field| {
                let text = manifest.get(field).and_then(Value::as_str).map(str::to_owned);
                text.ok_or_else(|| Fault::invalid_spec(format!("spec.resource.manifest.{field}: is missing")))
            };
            let resource = Resource {
                api_version: text("apiVersion")?,
                kind: text("kind")?,
                spec,
                generated: None,
            };
            return Ok(Work::Resource(Arc::new(resource)));
        }
        let sleep = spec_duration("sleep", self.fields.sleep.as_deref())?;
        sleep
            .map(Work::Sleep)
            .ok_or_else(|| Fault::invalid_spec("spec: names no work"))
    }
}

/// A newer Flyte may set a field that the CRD keeps and that we do not know.
fn unknown_field(spec: &str) -> Option<String> {
    #[expect(
        clippy::zero_sized_map_values,
        reason = "JSON has it as a map, which no set can be read from"
    )]
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_str(spec).ok()?;
    let name = fields.into_keys().find(|name| !is_spec_field(name))?;
    Some(format!(
        "spec.{}: this version of the operator does not know the field",
        text::capped(&name, 200)
    ))
}

fn decodable_fields(json: &str) -> TaskActionSpec {
    let decode = |fields: Map<String, Value>| serde_json::from_value::<TaskActionSpec>(fields.into());
    let mut fields: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
    fields.retain(|name, value| decode(Map::from_iter([(name.clone(), value.clone())])).is_ok());
    decode(fields).unwrap_or_default()
}

/// An error names the field, below `name`, that cannot be decoded.
pub fn decode_part<T: DeserializeOwned>(name: &str, json: &str) -> Result<T, String> {
    // Tracking the path is slower, and only an error needs it.
    serde_json::from_str(json).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
            let path = text::capped(&error.path().to_string(), 200);
            format!("{name}.{path}: cannot be decoded: {}", error.inner())
        })
    })
}
