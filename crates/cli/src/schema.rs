//! Finds, without a cluster, what an API server with our CRD would refuse.

use std::sync::LazyLock;

use jsonschema::{
    JsonType, ValidationError, Validator,
    error::{TypeKind, ValidationErrorKind as Kind},
    paths::LocationSegment,
};
use regex::Regex;
use serde_json::{Value, json};
use taskaction_api::{KINDS_OF_WORK, TIME_LIMITS, duration};

/// A field, and what is wrong with it.
type Mistake = (String, String);

static NAME: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$").ok());

static SPEC: LazyLock<Option<Validator>> = LazyLock::new(|| {
    let mut crd = json!(taskaction_api::crd());
    let spec = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec")?;
    to_json_schema(spec);
    jsonschema::validator_for(spec).ok()
});

pub fn first_mistake(action: &Value) -> Option<Mistake> {
    let mistake = |field: &str, problem: &str| Some((field.to_owned(), problem.to_owned()));
    let metadata = &action["metadata"];
    let spec = &action["spec"];
    if action["apiVersion"] != "flyte.org/v1" {
        return mistake("apiVersion", "must be flyte.org/v1");
    }
    let mut fields = action.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(field) =
        fields.find(|field| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str()))
    {
        return mistake(field, "unknown field");
    }
    let name = metadata["name"]
        .as_str()
        .map(str::to_owned)
        .or(metadata["generateName"].as_str().map(|stem| format!("{stem}x")));
    if name.is_none_or(|name| name.len() > 253 || !is_name(&name)) {
        return mistake(
            "metadata.name",
            "must be text of at most 253 lower-case letters, digits, - and .",
        );
    }
    if !metadata["namespace"].is_null() && metadata["namespace"].as_str().is_none_or(|name| !is_name(name)) {
        return mistake("metadata.namespace", "must be a namespace's name");
    }
    for map in ["labels", "annotations"] {
        if let Some((key, _)) = metadata[map]
            .as_object()
            .into_iter()
            .flatten()
            .find(|(_, value)| !value.is_string())
        {
            return mistake(&format!("metadata.{map}.{key}"), "must be text: put it in quotes");
        }
    }
    if let Err(error) = SPEC.as_ref()?.validate(&without_nulls(spec)) {
        return Some(describe(&error));
    }
    if KINDS_OF_WORK.iter().filter(|kind| !spec[kind].is_null()).count() != 1 {
        return mistake(
            "spec",
            &format!("set exactly one of {}", KINDS_OF_WORK.join(", ")),
        );
    }
    let is_zero = |text: &str| duration::parse(text).is_ok_and(|length| length.is_zero());
    let zero = TIME_LIMITS
        .iter()
        .find(|limit| spec[limit].as_str().is_some_and(is_zero))?;
    mistake(&format!("spec.{zero}"), "must be above zero")
}

fn is_name(text: &str) -> bool {
    NAME.as_ref().is_some_and(|name| name.is_match(text))
}

/// Adds the rules that Kubernetes applies, and that JSON Schema does not.
fn to_json_schema(schema: &mut Value) {
    schema.get_mut("items").into_iter().for_each(to_json_schema);
    if schema["x-kubernetes-int-or-string"] == true {
        schema["type"] = json!(["integer", "string"]);
    }
    schema
        .get_mut("additionalProperties")
        .filter(|it| it.is_object())
        .into_iter()
        .for_each(to_json_schema);
    let is_closed = schema["x-kubernetes-preserve-unknown-fields"] != true;
    if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        fields.values_mut().for_each(to_json_schema);
        schema["additionalProperties"] = (!is_closed).into();
    }
}

/// The API server drops a field that is null.
fn without_nulls(value: &Value) -> Value {
    let Some(fields) = value.as_object() else {
        return value.clone();
    };
    fields
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.clone(), without_nulls(value)))
        .collect()
}

fn describe(error: &ValidationError<'_>) -> Mistake {
    let field = error
        .instance_path()
        .iter()
        .fold("spec".to_owned(), |field, step| match step {
            LocationSegment::Property(name) => format!("{field}.{name}"),
            LocationSegment::Index(index) => format!("{field}[{index}]"),
        });
    let number = |limit: &Value| limit.as_f64().unwrap_or_default();
    let problem = match error.kind() {
        Kind::AdditionalProperties { unexpected } => {
            return (
                format!("{field}.{}", unexpected.first().map_or("", String::as_str)),
                "unknown field".to_owned(),
            );
        }
        Kind::Required { property } => {
            return (
                format!("{field}.{}", property.as_str().unwrap_or_default()),
                "is missing".to_owned(),
            );
        }
        Kind::Type {
            kind: TypeKind::Single(wanted),
        } => format!(
            "must be {}",
            match wanted {
                JsonType::Object => "a map",
                JsonType::Array => "a list",
                JsonType::Integer => "a whole number",
                JsonType::Number => "a number",
                JsonType::Boolean => "true or false",
                _ => "text",
            }
        ),
        Kind::Type { .. } => "must be text or a whole number: put it in quotes".to_owned(),
        Kind::Minimum { limit } => format!("must be at least {}", number(limit)),
        Kind::Maximum { limit } => format!("must be at most {}", number(limit)),
        Kind::MinLength { .. } | Kind::MinItems { .. } | Kind::MinProperties { .. } => {
            "must not be empty".to_owned()
        }
        Kind::MaxLength { limit } | Kind::MaxItems { limit } => format!("is longer than {limit}"),
        Kind::Enum { options } => format!("must be one of {options}"),
        Kind::Pattern { pattern } if pattern == duration::PATTERN => {
            format!("{} is not a duration like 90s or 1h30m", error.instance())
        }
        Kind::Pattern { pattern } => format!("must match {pattern}"),
        _ => error.to_string(),
    };
    (field, problem)
}
