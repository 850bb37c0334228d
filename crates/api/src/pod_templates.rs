//! Finds the Pod specs and Pod templates in a manifest of any kind.

use serde_json::{Map, Value, json};

/// JSON pointers to the Pod templates below the manifest's root.
pub fn find(manifest: &Value) -> Vec<String> {
    let mut found = Vec::new();
    search(manifest, "", &mut found);
    found
}

fn search(value: &Value, pointer: &str, found: &mut Vec<String>) {
    // A Pod spec under another name may have no room for metadata beside it.
    let takes_metadata = || value["metadata"].is_object() || pointer.to_lowercase().ends_with("template");
    match value {
        Value::Object(_) if value["spec"]["containers"].is_array() => {
            found.extend((!pointer.is_empty() && takes_metadata()).then(|| pointer.to_owned()));
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                search(
                    field,
                    &format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")),
                    found,
                );
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                search(item, &format!("{pointer}/{index}"), found);
            }
        }
        _ => {}
    }
}

/// Every object within `value` whose `spec` is a Pod spec.
pub fn holders(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(_) if value["spec"]["containers"].is_array() => vec![value],
        Value::Object(fields) => fields.values().flat_map(holders).collect(),
        Value::Array(items) => items.iter().flat_map(holders).collect(),
        _ => Vec::new(),
    }
}

/// Every Pod spec in the manifest, which may itself be a Pod.
pub fn pod_specs(manifest: &mut Value) -> Vec<&mut Map<String, Value>> {
    let is_pod_spec = manifest["containers"].is_array();
    match manifest {
        Value::Object(fields) => {
            if is_pod_spec {
                vec![fields]
            } else {
                fields.values_mut().flat_map(pod_specs).collect()
            }
        }
        Value::Array(items) => items.iter_mut().flat_map(pod_specs).collect(),
        _ => Vec::new(),
    }
}

/// The containers and init containers of a Pod spec.
pub fn containers(spec: &mut Map<String, Value>) -> impl Iterator<Item = &mut Map<String, Value>> {
    let lists = spec
        .iter_mut()
        .filter(|(field, _)| matches!(field.as_str(), "containers" | "initContainers"));
    lists
        .filter_map(|(_, list)| list.as_array_mut())
        .flatten()
        .filter_map(Value::as_object_mut)
}

/// Gives every container these variables, unless it has them. They go first, so that its own can refer to them.
pub fn add_variables(spec: &mut Map<String, Value>, variables: &[(&str, String)]) {
    for container in containers(spec) {
        let env = container.entry("env").or_insert(Value::Null);
        if env.is_null() {
            *env = json!([]);
        }
        // Anything but a list is left for the API server to refuse.
        let Some(env) = env.as_array_mut() else { continue };
        let missing = variables
            .iter()
            .filter(|(name, _)| env.iter().all(|own| own["name"] != *name));
        let missing: Vec<_> = missing
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        env.splice(..0, missing);
    }
}

/// The object at `pointer`, which is created if only its last step is missing.
pub fn object_at<'a>(manifest: &'a mut Value, pointer: &str) -> Option<&'a mut Map<String, Value>> {
    let (parent, field) = pointer.rsplit_once('/')?;
    let value = manifest
        .pointer_mut(parent)?
        .as_object_mut()?
        .entry(field)
        .or_insert(Value::Null);
    if value.is_null() {
        *value = Map::new().into();
    }
    value.as_object_mut()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_templates_at_any_depth_but_only_where_metadata_may_go() {
        let bare = json!({"spec": {"containers": []}});
        let labelled = json!({"metadata": {}, "spec": {"containers": []}});
        for (manifest, expected) in [
            (json!({"spec": {"template": bare}}), vec!["/spec/template"]),
            (
                json!({"spec": {"groups": [{"podTemplate": bare}, {"a/b": labelled}]}}),
                vec!["/spec/groups/0/podTemplate", "/spec/groups/1/a~1b"],
            ),
            (json!({"spec": {"worker": bare}}), vec![]),
            (labelled.clone(), vec![]),
        ] {
            assert_eq!(find(&manifest), expected);
        }
    }
}
