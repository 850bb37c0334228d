//! The Pod that Flyte would build. [`Lookups`] gathers what it needs from outside; the rest is pure.

mod accelerator;
mod base;
mod copilot;
pub mod environment;
mod group;
mod literals;
mod lookups;
mod metadata;
mod overlay;
mod placement;
mod resources;
pub mod secrets;
pub mod variables;
mod webhook;

use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, HTTPGetAction, Probe, Volume, VolumeMount};
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString};
use serde_json::{Value, json};
use taskaction_api::quantity;
use taskaction_lifecycle::Fault;

use self::{accelerator::Accelerator, metadata::metadata, variables::Variables};
pub use self::{
    base::{Draft, requirements},
    group::with_group_spec,
    lookups::Lookups,
    metadata::{execution_labels, label_value},
};
use crate::{
    messages::core::SharedMemory,
    task::{FlyteTask, bad_task},
};

pub fn build(task: &FlyteTask, attempt: i32, mut draft: Draft, lookups: &Lookups) -> Result<Value, Fault> {
    let config = task.settings.k8s();
    let extended = task.template.extended_resources.clone().unwrap_or_default();
    let accelerator = Accelerator::new(config, extended.gpu_accelerator);
    let variables = Variables::new(task, attempt, lookups.inputs.as_ref());
    let primary = draft.primary.clone();
    for container in draft.containers() {
        for word in container.command.iter_mut().chain(&mut container.args).flatten() {
            *word = variables.render(word)?;
        }
        environment::append(container, task, attempt);
        resources::settle(
            container,
            container.name == primary,
            &accelerator.resource_name,
            config,
        )?;
    }
    copilot::add(&mut draft, task, attempt)?;
    placement::apply_defaults(&mut draft, task);
    for template in accelerator
        .pod_template()
        .into_iter()
        .chain(&lookups.pod_template)
    {
        draft.spec = overlay::lay_over(template.spec.as_ref(), &draft.spec, &primary)
            .map_err(|error| bad_task(error.to_string()))?;
    }
    // This must follow the PodTemplates. A node selector term that they add would lack these requirements.
    placement::require_kind_of_node(&mut draft.spec, task);
    accelerator.apply(&mut draft);
    if let Some(shared_memory) = extended.shared_memory {
        add_shared_memory(&mut draft, shared_memory)?;
    }
    if draft.is_debuggable() {
        add_debugger_probe(&mut draft);
    }
    secrets::inject(&mut draft, task, &lookups.secrets);
    if draft.spec.restart_policy.as_deref() != Some("Never") {
        return Err(bad_task(
            "the Pod's restartPolicy must be Never; use the task's retries to try again",
        ));
    }
    let metadata = metadata(task, attempt, &draft, lookups.pod_template.as_ref());
    Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": draft.spec}))
}

/// Whether the task starts an editor's server in place of its code. The run's variables can ask for that too.
pub fn is_debuggable(task: &FlyteTask, attempt: i32, mut draft: Draft) -> bool {
    draft
        .containers()
        .for_each(|container| environment::append(container, task, attempt));
    draft.is_debuggable()
}

fn add_shared_memory(
    draft: &mut Draft,
    SharedMemory {
        mount_path,
        mount_name,
        size_limit,
    }: SharedMemory,
) -> Result<(), Fault> {
    let size = if size_limit.is_empty() {
        "0".to_owned()
    } else {
        size_limit
    };
    let name_is_taken = draft
        .spec
        .volumes
        .iter()
        .flatten()
        .any(|volume| volume.name == mount_name);
    let mounts = draft
        .primary_container()
        .and_then(|primary| primary.volume_mounts.clone());
    let path_is_taken = mounts
        .iter()
        .flatten()
        .any(|mount| mount.mount_path == mount_path);
    if mount_name.is_empty()
        || mount_path.is_empty()
        || name_is_taken
        || path_is_taken
        || quantity::nanos(&size).is_none()
    {
        let given = format!("\"{mount_name}\" at \"{mount_path}\" of size \"{size}\"");
        return Err(bad_task(format!(
            "shared memory needs a free name, a free path and a valid size, not {given}"
        )));
    }
    let memory = EmptyDirVolumeSource {
        medium: Some("Memory".to_owned()),
        size_limit: Some(Quantity(size)),
    };
    let volume = Volume {
        name: mount_name.clone(),
        empty_dir: Some(memory),
        ..Volume::default()
    };
    draft.mount_in_primary(
        volume,
        VolumeMount {
            name: mount_name,
            mount_path,
            ..VolumeMount::default()
        },
    );
    Ok(())
}

fn add_debugger_probe(draft: &mut Draft) {
    if let Some(primary) = draft.primary_container() {
        primary.readiness_probe = Some(Probe {
            http_get: Some(HTTPGetAction {
                port: IntOrString::Int(6060),
                ..HTTPGetAction::default()
            }),
            initial_delay_seconds: Some(15),
            period_seconds: Some(5),
            failure_threshold: Some(50),
            ..Probe::default()
        });
    }
}
