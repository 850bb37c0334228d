//! The Pod as the task itself describes it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, PodSpec, ResourceRequirements, Volume, VolumeMount},
    apimachinery::pkg::api::resource::Quantity,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use taskaction_api::quantity;
use taskaction_lifecycle::Fault;

use super::environment::variable;
use crate::{
    messages::{
        core::{self, DataLoadingConfig, K8sObjectMetadata, resources::ResourceEntry, task_template::Target},
        struct_to_json,
    },
    task::{FlyteTask, bad_task},
};

/// A Pod on its way to being built.
#[derive(Default)]
pub struct Draft {
    pub spec: PodSpec,
    pub primary: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Present if copilot moves the task's inputs and outputs.
    pub copilot: Option<DataLoadingConfig>,
}

impl Draft {
    pub fn new(task: &FlyteTask, attempt: i32) -> Result<Self, Fault> {
        let template = &task.template;
        let named_primary = template.config.get("primary_container_name").cloned();
        let custom = || template.custom.as_ref().map(struct_to_json).unwrap_or_default();
        let mut draft = match (
            &template.target,
            task.task_type.as_str(),
            template.task_type_version,
        ) {
            (_, "sidecar", 0) => {
                let custom = custom();
                let field = |camel: &str, snake: &str| {
                    custom
                        .get(camel)
                        .or(custom.get(snake))
                        .cloned()
                        .unwrap_or_default()
                };
                let [labels, annotations] =
                    ["labels", "annotations"].map(|name| parse::<Option<_>>(name, custom[name].clone()));
                let metadata = K8sObjectMetadata {
                    labels: labels?.unwrap_or_default(),
                    annotations: annotations?.unwrap_or_default(),
                };
                let primary = parse(
                    "primaryContainerName",
                    field("primaryContainerName", "primary_container_name"),
                )?;
                Self::of_spec(field("podSpec", "pod_spec"), primary, Some(metadata))?
            }
            (target, "sidecar", 1) => {
                let metadata = if let Some(Target::K8sPod(pod)) = target {
                    pod.metadata.clone()
                } else {
                    None
                };
                Self::of_spec(custom(), named_primary, metadata)?
            }
            (Some(Target::Container(container)), ..) => Self::of_container(task, attempt, container),
            (Some(Target::K8sPod(pod)), ..) => {
                let spec = pod.pod_spec.as_ref().map(struct_to_json).unwrap_or_default();
                let primary = named_primary
                    .or(Some(pod.primary_container_name.clone()).filter(|name| !name.is_empty()));
                Self {
                    copilot: pod.data_config.clone(),
                    ..Self::of_spec(spec, primary, pod.metadata.clone())?
                }
            }
            (None, task_type, _) => {
                let message = format!(
                    "task type \"{task_type}\" has no container or Pod, and no plugin here runs it otherwise"
                );
                return Err(Fault::plugin_not_found(message));
            }
        };
        draft.copilot.take_if(|config| !config.enabled);
        if task.task_type != "sidecar" {
            draft.spec.enable_service_links = Some(false);
        }
        // Flyte sets this only on a container that it builds itself.
        if matches!(template.target, Some(Target::Container(_)))
            && let Some(container) = draft.primary_container()
        {
            container.termination_message_policy = Some("FallbackToLogsOnError".to_owned());
        }
        Ok(draft)
    }

    fn of_spec(
        spec: Value,
        primary: Option<String>,
        metadata: Option<K8sObjectMetadata>,
    ) -> Result<Self, Fault> {
        let spec: PodSpec = parse("the Pod's spec", spec)?;
        let primary = primary.ok_or_else(|| bad_task("the task does not name its primary_container_name"))?;
        if !spec.containers.iter().any(|container| container.name == primary) {
            return Err(bad_task(format!(
                "the Pod has no container named \"{primary}\", its primary_container_name"
            )));
        }
        let K8sObjectMetadata { labels, annotations } = metadata.unwrap_or_default();
        Ok(Self {
            spec,
            primary,
            labels,
            annotations,
            copilot: None,
        })
    }

    fn of_container(task: &FlyteTask, attempt: i32, source: &core::Container) -> Self {
        let generated = task.generated_name(attempt);
        let primary = if generated.len() <= 63 && !generated.contains('.') {
            generated
        } else {
            "primary".to_owned()
        };
        let container = Container {
            name: primary.clone(),
            image: Some(source.image.clone()),
            image_pull_policy: task.settings.k8s().image_pull_policy.clone(),
            command: Some(source.command.clone()).filter(|words| !words.is_empty()),
            args: Some(source.args.clone()).filter(|words| !words.is_empty()),
            env: Some(
                source
                    .env
                    .iter()
                    .map(|pair| variable(&pair.key, &pair.value))
                    .collect(),
            ),
            resources: Some(requirements(&source.resources.clone().unwrap_or_default())),
            ..Container::default()
        };
        let spec = PodSpec {
            containers: vec![container],
            ..PodSpec::default()
        };
        Self {
            spec,
            primary,
            copilot: source.data_config.clone(),
            ..Self::default()
        }
    }

    /// Init containers and regular ones.
    pub fn containers(&mut self) -> impl Iterator<Item = &mut Container> {
        self.spec
            .init_containers
            .iter_mut()
            .flatten()
            .chain(&mut self.spec.containers)
    }

    pub fn primary_container(&mut self) -> Option<&mut Container> {
        self.spec
            .containers
            .iter_mut()
            .find(|container| container.name == self.primary)
    }

    pub fn mount_in_primary(&mut self, volume: Volume, mount: VolumeMount) {
        self.spec.volumes.get_or_insert_default().push(volume);
        if let Some(primary) = self.primary_container() {
            primary.volume_mounts.get_or_insert_default().push(mount);
        }
    }

    /// Whether the task starts an editor's server in place of its code.
    pub fn is_debuggable(&mut self) -> bool {
        let first = self
            .primary_container()
            .and_then(|primary| primary.env.as_ref()?.iter().find(|it| it.name == "_F_E_VS"));
        first
            .and_then(|it| it.value.as_deref())
            .is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "t" | "true"))
    }
}

pub fn parse<T: DeserializeOwned>(what: &str, value: Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(value).map_err(|error| bad_task(format!("cannot read {what}: {error}")))
}

pub fn requirements(resources: &core::Resources) -> ResourceRequirements {
    ResourceRequirements {
        requests: Some(quantities(&resources.requests)),
        limits: Some(quantities(&resources.limits)),
        ..ResourceRequirements::default()
    }
}

fn quantities(entries: &[ResourceEntry]) -> BTreeMap<String, Quantity> {
    use core::resources::ResourceName::{Cpu, EphemeralStorage, Gpu, Memory, Storage, Unknown};
    let named = entries
        .iter()
        .filter(|entry| quantity::nanos(&entry.value) != Some(0))
        .filter_map(|entry| {
            let name = match entry.name() {
                Cpu => "cpu",
                Memory => "memory",
                EphemeralStorage => "ephemeral-storage",
                Gpu => "gpu",
                Storage | Unknown => return None,
            };
            Some((name.to_owned(), Quantity(entry.value.clone())))
        });
    named.collect()
}
