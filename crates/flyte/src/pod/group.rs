//! Lays the Pod spec of one of an engine's groups, such as Ray's workers, over the task's finished Pod.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};
use taskaction_lifecycle::Fault;

use super::{Accelerator, Draft, base::parse, overlay::merge, placement};
use crate::task::FlyteTask;

/// A container of the group joins the one with its name, and the group's `primary` joins the first. Others are added.
pub fn with_group_spec(
    task: &FlyteTask,
    mut spec: Value,
    group: Value,
    primary: &str,
) -> Result<Value, Fault> {
    let group: PodSpec = parse("a group's Pod spec", group)?;
    let has_own_affinity = group.affinity.is_some();
    let mut group = json!(group);
    for list in ["containers", "initContainers"] {
        let mut containers = spec[list].as_array().cloned().unwrap_or_default();
        for mut container in group[list].as_array().cloned().unwrap_or_default() {
            let same_name = containers.iter().position(|it| it["name"] == container["name"]);
            let is_primary = list == "containers" && container["name"] == primary;
            match same_name
                .or(is_primary.then_some(0))
                .and_then(|index| containers.get_mut(index))
            {
                Some(same) => {
                    container["name"] = Value::Null;
                    merge(same, container);
                }
                None => containers.push(container),
            }
        }
        spec[list] = Some(containers).filter(|it| !it.is_empty()).into();
        group[list] = Value::Null;
    }
    merge(&mut spec, group);

    // The group may have brought a GPU, or node selector terms that lack what the platform requires.
    let mut draft = Draft {
        spec: parse("a group's Pod spec", spec)?,
        ..Draft::default()
    };
    let wanted = task
        .template
        .extended_resources
        .clone()
        .unwrap_or_default()
        .gpu_accelerator;
    Accelerator::new(task.settings.k8s(), wanted).apply(&mut draft);
    placement::restore(&mut draft.spec, task, has_own_affinity);
    Ok(json!(draft.spec))
}
