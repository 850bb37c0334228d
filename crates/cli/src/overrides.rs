//! Changes the image and the variables of an action's task.

use serde_json::{Value, json};
use taskaction_api::pod_templates::pod_specs;
use taskaction_items::literal;

use crate::Error;

/// In each Pod spec it changes the primary container, or else the first.
pub fn apply(spec: &mut Value, image: Option<&str>, env: &[(String, String)]) -> Result<(), Error> {
    let primary = spec["primaryContainer"].clone();
    let mut has_changed = false;
    for field in ["template", "resource"] {
        for pod in spec.get_mut(field).into_iter().flat_map(pod_specs) {
            let mut containers = pod
                .get_mut("containers")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten();
            let Some(container) =
                containers.find(|it| it.is_object() && (primary.is_null() || it["name"] == primary))
            else {
                continue;
            };
            if let Some(image) = image {
                container["image"] = image.into();
            }
            for (name, value) in env {
                set_variable(container, name, value);
            }
            has_changed = true;
        }
    }
    if !has_changed && (image.is_some() || !env.is_empty()) {
        return Err(Error::Input(
            "--image and --env need a container to change, and the action has none".to_owned(),
        ));
    }
    Ok(())
}

/// It keeps its place, since later variables may refer to it.
fn set_variable(container: &mut Value, name: &str, value: &str) {
    let new = json!({"name": name, "value": literal(value)});
    let mut all = container["env"].as_array().cloned().unwrap_or_default();
    match all.iter_mut().rfind(|entry| entry["name"] == name) {
        Some(old) => *old = new,
        None => all.push(new),
    }
    container["env"] = all.into();
}
