//! The Pod that Flyte would build. [`Lookups`] gathers what it needs from outside; the rest is pure.

mod accelerator;
mod base;
mod copilot;
mod environment;
mod overlay;
mod placement;
mod resources;
pub mod secrets;
pub mod variables;

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::{
    EmptyDirVolumeSource, HTTPGetAction, Pod, PodTemplate, PodTemplateSpec, Probe, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, util::intstr::IntOrString};
use serde_json::{Value, json};
use taskaction_api::quantity;
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{Fault, Run, Verdict};
use taskaction_plugins::{
    Place, fault,
    pod::{PRIMARY_ANNOTATION, PodSource},
};

pub use self::base::Draft;
use self::{accelerator::Accelerator, secrets::Located, variables::Variables};
use crate::{
    messages::core::{LiteralMap, SharedMemory},
    settings::SecretMode,
    task::{FlyteTask, bad_task},
};

#[derive(Default)]
pub struct Lookups {
    /// Only if the command line names an input.
    pub inputs: Option<LiteralMap>,
    pub pod_template: Option<PodTemplateSpec>,
    /// In native mode: where each of the task's secrets is.
    pub secrets: Vec<Located>,
}

#[async_trait]
impl PodSource for FlyteTask {
    async fn pod(&self, run: &Run, place: &Place) -> Result<Value, Fault> {
        let draft = Draft::new(self, run.attempt)?;
        let mut lookups = Lookups { pod_template: self.pod_template(place).await?, ..Lookups::default() };
        if variables::names_an_input(&draft.spec) && !self.input_variables().is_empty() {
            lookups.inputs = Some(self.inputs().await?);
        }
        if self.settings.secret_mode == SecretMode::Native {
            lookups.secrets = secrets::locate(self, place).await?;
        }
        let pod = build(self, run.attempt, draft, &lookups)?;
        self.remove_stale_error(run, place).await?;
        Ok(pod)
    }

    async fn preview(
        &self,
        run: &Run,
        place: Option<&Place>,
        skipped: &mut Vec<String>,
    ) -> Result<Value, Fault> {
        let (draft, mut lookups) = (Draft::new(self, run.attempt)?, Lookups::default());
        if variables::names_an_input(&draft.spec) {
            skipped.push("the inputs on the command line: they are in storage".to_owned());
        }
        if self.pod_template_name().is_some() {
            let looked_up = OptionFuture::from(place.map(|place| self.pod_template(place))).await;
            lookups.pod_template = unless_skipped("the PodTemplate", looked_up, skipped)?.flatten();
        }
        if self.settings.secret_mode == SecretMode::Native && !secrets::wanted(self).is_empty() {
            let looked_up = OptionFuture::from(place.map(|place| secrets::locate(self, place))).await;
            let found = unless_skipped("the search for secrets", looked_up, skipped)?;
            lookups.secrets = found.map_or_else(|| secrets::likeliest(self), Ok)?;
        }
        build(self, run.attempt, draft, &lookups)
    }
}

fn unless_skipped<T>(
    what: &str,
    looked_up: Option<Result<T, Fault>>,
    skipped: &mut Vec<String>,
) -> Result<Option<T>, Fault> {
    match looked_up {
        None => skipped.push(format!("{what}: there is no cluster to ask")),
        Some(Err(fault)) if fault.verdict == Verdict::System => skipped.push(format!("{what}: {fault}")),
        Some(answer) => return answer.map(Some),
    }
    Ok(None)
}

impl FlyteTask {
    fn pod_template_name(&self) -> Option<&String> {
        [&self.options.pod_template_name, &self.settings.k8s().default_pod_template_name]
            .into_iter()
            .find(|name| !name.is_empty())
    }
    async fn pod_template(&self, place: &Place) -> Result<Option<PodTemplateSpec>, Fault> {
        let Some(name) = self.pod_template_name() else { return Ok(None) };
        let mut namespaces: Vec<_> =
            [&place.namespace].into_iter().chain(self.settings.namespaces.first()).collect();
        namespaces.dedup();
        for namespace in &namespaces {
            let found =
                Collection::of::<PodTemplate>(place.client.clone()).get(&Key::new(*namespace, name)).await;
            if let Some(template) = found.map_err(|error| fault(&error))? {
                return Ok(template
                    .parse::<PodTemplate>()
                    .map_err(|error| bad_task(error.to_string()))?
                    .template);
            }
        }
        if self.options.pod_template_name.is_empty() {
            Ok(None)
        } else {
            Err(bad_task(format!("there is no PodTemplate \"{name}\" in {namespaces:?}")))
        }
    }

    /// A relaunch shares its attempt's directory, and an old `error.pb` would fail it.
    async fn remove_stale_error(&self, run: &Run, place: &Place) -> Result<(), Fault> {
        let error_file = self.directory(run.attempt).join("error.pb");
        if !self.storage.exists(&error_file).await? {
            return Ok(());
        }
        // Unless this very Pod wrote it, after a create whose reply we lost.
        let own =
            Collection::of::<Pod>(place.client.clone()).get(&Key::new(&place.namespace, &run.name)).await;
        match own.map_err(|error| fault(&error))? {
            Some(_) => Ok(()),
            None => self.storage.delete(&error_file).await,
        }
    }
}

pub fn build(task: &FlyteTask, attempt: i32, mut draft: Draft, lookups: &Lookups) -> Result<Value, Fault> {
    let (config, extended) =
        (task.settings.k8s(), task.template.extended_resources.clone().unwrap_or_default());
    let accelerator = Accelerator::new(config, extended.gpu_accelerator);
    let (variables, primary) =
        (Variables::new(task, attempt, lookups.inputs.as_ref()), draft.primary.clone());
    for container in draft.containers() {
        for word in container.command.iter_mut().chain(&mut container.args).flatten() {
            *word = variables.render(word)?;
        }
        environment::append(container, task, attempt);
        resources::settle(container, container.name == primary, &accelerator.resource_name, config)?;
    }
    copilot::add(&mut draft, task, attempt)?;
    placement::apply_defaults(&mut draft, task);
    for template in accelerator.pod_template().into_iter().chain(&lookups.pod_template) {
        draft.spec = overlay::lay_over(template.spec.as_ref(), &draft.spec, &primary)
            .map_err(|error| bad_task(error.to_string()))?;
    }
    // After the templates, whose own terms would otherwise be a way around these requirements.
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
        return Err(bad_task("the Pod's restartPolicy must be Never; use the task's retries to try again"));
    }
    let metadata = metadata(task, attempt, &draft, lookups.pod_template.as_ref());
    Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": draft.spec}))
}

fn metadata(task: &FlyteTask, attempt: i32, draft: &Draft, template: Option<&PodTemplateSpec>) -> Value {
    let (config, names) = (task.settings.k8s(), &task.names);
    let template = template.and_then(|template| template.metadata.clone()).unwrap_or_default();
    let mut labels = config.default_labels.clone();
    labels.extend(
        template.labels.into_iter().flatten().chain(draft.labels.clone()).chain(task.metadata.labels.clone()),
    );
    let task_name = task.template.id.as_ref().map_or("", |id| &id.name);
    let injected = [
        ("organization", "flyte"),
        ("project", &names.project),
        ("domain", &names.domain),
        ("run", &label_value(&names.run)),
        ("action", &label_value(&names.action)),
        ("attempt", &attempt.to_string()),
        ("task-name", &label_value(task_name)),
    ];
    labels.extend(
        injected
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| ((*key).into(), (*value).into())),
    );

    let not_evictable =
        || BTreeMap::from([("cluster-autoscaler.kubernetes.io/safe-to-evict".into(), "false".into())]);
    let mut annotations = config.default_annotations.clone().unwrap_or_else(not_evictable);
    annotations.extend(template.annotations.into_iter().flatten().chain(draft.annotations.clone()));
    annotations.extend(task.metadata.annotations.clone());
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    annotations.insert(PRIMARY_ANNOTATION.to_owned(), draft.primary.clone());
    secrets::mark_for_webhook(task, &mut labels, &mut annotations);
    json!({"labels": labels, "annotations": annotations})
}

fn label_value(text: &str) -> String {
    let last = text.chars().count().min(63).saturating_sub(1);
    let clean = |(index, character): (usize, char)| match character {
        _ if character.is_ascii_alphanumeric() => character,
        _ if index == 0 || index == last => 'x',
        '.' | '_' => character,
        _ => '-',
    };
    text.chars().take(63).enumerate().map(clean).collect()
}

fn add_shared_memory(
    draft: &mut Draft,
    SharedMemory { mount_path, mount_name, size_limit }: SharedMemory,
) -> Result<(), Fault> {
    let size = if size_limit.is_empty() { "0".to_owned() } else { size_limit };
    let name_is_taken = draft.spec.volumes.iter().flatten().any(|volume| volume.name == mount_name);
    let mounts = draft.primary_container().and_then(|primary| primary.volume_mounts.clone());
    let path_is_taken = mounts.iter().flatten().any(|mount| mount.mount_path == mount_path);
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
    let memory = EmptyDirVolumeSource { medium: Some("Memory".to_owned()), size_limit: Some(Quantity(size)) };
    let volume = Volume { name: mount_name.clone(), empty_dir: Some(memory), ..Volume::default() };
    draft.mount_in_primary(volume, VolumeMount { name: mount_name, mount_path, ..VolumeMount::default() });
    Ok(())
}

fn add_debugger_probe(draft: &mut Draft) {
    if let Some(primary) = draft.primary_container() {
        primary.readiness_probe = Some(Probe {
            http_get: Some(HTTPGetAction { port: IntOrString::Int(6060), ..HTTPGetAction::default() }),
            initial_delay_seconds: Some(15),
            period_seconds: Some(5),
            failure_threshold: Some(50),
            ..Probe::default()
        });
    }
}
