//! Lays a task's Pod over a PodTemplate. Unlike a strategic merge, it appends lists whole.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

pub fn lay_over(template: Option<&PodSpec>, own: &PodSpec, primary: &str) -> serde_json::Result<PodSpec> {
    let Some(template) = template else {
        return Ok(own.clone());
    };
    let mut lower = json!(template);
    let mut upper = json!(own);
    // The result has only the task's containers. The template's containers only supply their defaults.
    for (list, base) in [("containers", "default"), ("initContainers", "default-init")] {
        let layers = lower[list].take();
        for container in upper[list].as_array_mut().into_iter().flatten() {
            let name = container["name"].as_str().unwrap_or_default().to_owned();
            let mut names = vec![base, if name == primary { "primary" } else { base }, &name];
            names.dedup();
            let mut built = Value::Null;
            for wanted in names {
                let layer = layers
                    .as_array()
                    .into_iter()
                    .flatten()
                    .find(|layer| layer["name"] == wanted);
                merge(&mut built, layer.cloned().unwrap_or_default());
            }
            merge(&mut built, container.take());
            *container = built;
        }
    }
    merge(&mut lower, upper);
    serde_json::from_value(lower)
}

/// As in Go, an empty value cannot be told from an absent one, and so does not win.
pub fn merge(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Object(lower), Value::Object(upper)) => {
            for (key, value) in upper {
                merge(lower.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(lower), Value::Array(upper)) => lower.extend(upper),
        (lower, upper)
            if !lower.is_null() && (upper.is_null() || upper == "" || upper == 0 || upper == false) => {}
        (lower, upper) => *lower = upper,
    }
}
