//! What an API server with our CRD would refuse, told without one.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray,
};
use regex::Regex;
use serde_json::Value;
use taskaction_api::{KINDS_OF_WORK, TIME_LIMITS};

/// A field, and what is wrong with it.
type Mistake = (String, String);

const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

pub fn first_mistake(action: &Value) -> Option<Mistake> {
    let mistake = |field: &str, problem: &str| Some((field.to_owned(), problem.to_owned()));
    let (metadata, spec) = (&action["metadata"], &action["spec"]);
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
    if name.is_none_or(|name| name.len() > 253 || !matches(NAME, &name)) {
        return mistake("metadata.name", "must be text of at most 253 lower-case letters, digits, - and .");
    }
    if !metadata["namespace"].is_null()
        && metadata["namespace"].as_str().is_none_or(|name| !matches(NAME, name))
    {
        return mistake("metadata.namespace", "must be a namespace's name");
    }
    for map in ["labels", "annotations"] {
        if let Some((key, _)) =
            metadata[map].as_object().into_iter().flatten().find(|(_, value)| !value.is_string())
        {
            return mistake(&format!("metadata.{map}.{key}"), "must be text: put it in quotes");
        }
    }
    let crd = taskaction_api::crd();
    let root = crd.spec.versions.first()?.schema.as_ref()?.open_api_v3_schema.as_ref()?;
    check(spec, root.properties.as_ref()?.get("spec")?, "spec").or_else(|| {
        if KINDS_OF_WORK.iter().filter(|kind| !spec[kind].is_null()).count() != 1 {
            return mistake("spec", &format!("set exactly one of {}", KINDS_OF_WORK.join(", ")));
        }
        let zero = TIME_LIMITS
            .iter()
            .find(|limit| spec[limit].as_str().is_some_and(|text| !matches("[1-9]", text)))?;
        mistake(&format!("spec.{zero}"), "must be above zero")
    })
}

fn check(value: &Value, schema: &JSONSchemaProps, field: &str) -> Option<Mistake> {
    if let Some(problem) = problem(value, schema) {
        return Some((field.to_owned(), problem));
    }
    if let (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(each))) = (value, &schema.items) {
        return items
            .iter()
            .enumerate()
            .find_map(|(index, item)| check(item, each, &format!("{field}[{index}]")));
    }
    let is_open =
        schema.x_kubernetes_preserve_unknown_fields == Some(true) || schema.additional_properties.is_some();
    let unknown_or_wrong = value.as_object()?.iter().filter(|(_, value)| !value.is_null()).find_map(
        |(name, value)| match schema.properties.as_ref().and_then(|known| known.get(name)) {
            Some(schema) => check(value, schema, &format!("{field}.{name}")),
            None => (!is_open).then(|| (format!("{field}.{name}"), "unknown field".to_owned())),
        },
    );
    let missing = schema.required.iter().flatten().find(|name| value[name].is_null());
    unknown_or_wrong.or(missing.map(|name| (format!("{field}.{name}"), "is missing".to_owned())))
}

fn problem(value: &Value, schema: &JSONSchemaProps) -> Option<String> {
    let (is_right_type, wanted) = match schema.type_.as_deref()? {
        "object" => (value.is_object(), "a map"),
        "array" => (value.is_array(), "a list"),
        "integer" => (value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()), "a whole number"),
        "number" => (value.is_number(), "a number"),
        "boolean" => (value.is_boolean(), "true or false"),
        _ => (value.is_string(), "text"),
    };
    let length = value.as_str().map(|text| text.chars().count()).or(value.as_array().map(Vec::len));
    let length = length.and_then(|length| i64::try_from(length).ok());
    if !is_right_type {
        Some(format!("must be {wanted}"))
    } else if let Some(minimum) = schema.minimum.filter(|minimum| value.as_f64() < Some(*minimum)) {
        Some(format!("must be at least {minimum}"))
    } else if let Some(maximum) = schema.maximum.filter(|maximum| value.as_f64() > Some(*maximum)) {
        Some(format!("must be at most {maximum}"))
    } else if schema.min_length.is_some_and(|least| length < Some(least)) {
        Some("must not be empty".to_owned())
    } else if let Some(most) = schema.max_length.or(schema.max_items).filter(|most| length > Some(*most)) {
        Some(format!("is longer than {most}"))
    } else if let Some(allowed) =
        schema.enum_.as_ref().filter(|allowed| allowed.iter().all(|it| it.0 != *value))
    {
        Some(format!("must be one of {}", allowed.iter().map(|it| it.0.clone()).collect::<Value>()))
    } else {
        let (pattern, text) =
            schema.pattern.as_ref().zip(value.as_str()).filter(|(pattern, text)| !matches(pattern, text))?;
        let is_duration = matches(pattern, "1h30m") && !matches(pattern, "1x");
        Some(if is_duration {
            format!("\"{text}\" is not a duration like 90s or 1h30m")
        } else {
            format!("must match {pattern}")
        })
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
}
