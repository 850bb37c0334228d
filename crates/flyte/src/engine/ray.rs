//! A `ray` task as a RayJob, which brings a Ray cluster of its own and submits the task's command to it.

mod node;

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde::Deserialize;
use serde_json::{Value, json};
use taskaction_lifecycle::Fault;

use self::node::{Group, Role};
use super::{
    Engine, LinkSet, LinkSources,
    parts::{Parts, primary, variable, word_for},
};
use crate::{
    messages::{Embedded, core::Resources},
    pod::requirements,
    settings::LinkTemplate,
    task::bad_task,
};

pub const ENGINE: Engine = Engine {
    plugin: "ray",
    api_version: "ray.io/v1",
    kind: "RayJob",
    chart_value: "ray",
    // KubeRay refuses a longer one.
    name_limit: 47,
    manifest,
    // The head is `<name>-<five letters>-head`, with or without five more letters.
    is_main_pod: |suffix| suffix.split('-').nth(2) == Some("head") && !suffix.contains("-worker-"),
    main_container: Some(node::HEAD_CONTAINER),
    logs: |plugins| &plugins.ray.logs,
    links,
};

const SUBMISSION_MODES: [&str; 3] = ["K8sJobMode", "HTTPMode", "SidecarMode"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Job {
    ray_cluster: Option<Cluster>,
    /// JSON in base64.
    runtime_env: String,
    runtime_env_yaml: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cluster {
    head_group_spec: Group,
    worker_group_spec: Vec<Group>,
    enable_autoscaling: bool,
    autoscaler_options: Option<Autoscaler>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Autoscaler {
    upscaling_mode: String,
    idle_timeout_seconds: u32,
    env: Vec<BTreeMap<String, String>>,
    image: String,
    resources: Option<Embedded<Resources>>,
}

fn manifest(parts: &Parts<'_>) -> Result<Value, Fault> {
    let job = parts.custom::<Job>()?;
    let config = &parts.task.settings.files.plugins.ray;
    let cluster = job
        .ray_cluster
        .as_ref()
        .ok_or_else(|| bad_task("a ray task needs a ray_cluster"))?;
    let mode = config
        .submission_mode
        .as_deref()
        .filter(|mode| !mode.is_empty())
        .unwrap_or("K8sJobMode");
    if !SUBMISSION_MODES.contains(&mode) {
        return Err(bad_task(format!(
            "plugins.ray.submissionMode in Flyte's config is \"{mode}\", and not one of {}",
            SUBMISSION_MODES.join(", ")
        )));
    }
    let head = cluster.head_group_spec.template(parts, Role::Head)?;
    let worker_group = |group: &Group| {
        Ok(json!({
            "groupName": group.group_name,
            "replicas": group.replicas,
            "minReplicas": group.min_replicas.min(group.replicas),
            "maxReplicas": group.max_replicas.max(group.replicas),
            "rayStartParams": group.start_parameters(config, Role::Worker),
            "template": group.template(parts, Role::Worker)?,
        }))
    };
    let workers = cluster
        .worker_group_spec
        .iter()
        .map(worker_group)
        .collect::<Result<Vec<_>, Fault>>()?;
    let mut own_pod = parts.pod()?;
    Ok(json!({
        "metadata": own_pod["metadata"].take(),
        "spec": {
            "entrypoint": entrypoint(&primary(&mut own_pod)["args"])?,
            "runtimeEnvYAML": job.runtime_environment()?,
            // An attempt is over only when its Pods have stopped, so the cluster cannot outlive the job.
            "shutdownAfterJobFinishes": true,
            "submissionMode": mode,
            "submitterPodTemplate": (mode == "K8sJobMode").then(|| node::submitter(parts, &head)).transpose()?,
            "rayClusterSpec": {
                "enableInTreeAutoscaling": cluster.enable_autoscaling,
                "autoscalerOptions": cluster.autoscaler_options.as_ref().map(Autoscaler::options),
                "headGroupSpec": {
                    "serviceType": config.service_type.as_deref().unwrap_or("NodePort"),
                    "enableIngress": config.enable_ingress.unwrap_or(true),
                    "rayStartParams": cluster.head_group_spec.start_parameters(config, Role::Head),
                    "template": head,
                },
                "workerGroupSpecs": workers,
            },
        },
    }))
}

/// Ray gives the entrypoint to a shell.
fn entrypoint(arguments: &Value) -> Result<String, Fault> {
    let words = arguments
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    shlex::try_join(words).map_err(|error| bad_task(format!("the task's arguments: {error}")))
}

impl Job {
    fn runtime_environment(&self) -> Result<Option<String>, Fault> {
        if !self.runtime_env_yaml.is_empty() || self.runtime_env.is_empty() {
            return Ok(Some(self.runtime_env_yaml.clone()).filter(|text| !text.is_empty()));
        }
        // JSON is YAML too.
        let json = BASE64
            .decode(self.runtime_env.as_bytes())
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        json.map(|it| Some(it.to_string()))
            .ok_or_else(|| bad_task("runtime_env is not JSON in base64"))
    }
}

impl Autoscaler {
    fn options(&self) -> Value {
        let text = |pair: &BTreeMap<String, String>, field| pair.get(field).cloned().unwrap_or_default();
        let env: Vec<_> = self
            .env
            .iter()
            .map(|pair| variable(&text(pair, "key"), text(pair, "value")))
            .collect();
        json!({
            "upscalingMode": word_for(&self.upscaling_mode, &["", "Default", "Aggressive", "Conservative"]),
            "idleTimeoutSeconds": Some(self.idle_timeout_seconds).filter(|seconds| *seconds > 0),
            "image": Some(&self.image).filter(|image| !image.is_empty()),
            "env": Some(env).filter(|env| !env.is_empty()),
            "resources": self.resources.as_ref().map(|resources| requirements(&resources.0)),
        })
    }
}

fn links(sources: &LinkSources<'_>) -> Vec<LinkSet> {
    let config = &sources.plugins.ray;
    let is_up = sources.status("/dashboardURL").is_some()
        && sources.status("/jobStatus") == Some("RUNNING")
        && !sources.has_ended;
    let dashboard = config.dashboard_url_template.iter().filter(|_| is_up);
    let dashboard = dashboard.map(|template| LinkTemplate {
        link_type: "dashboard".to_owned(),
        ..template.clone()
    });
    vec![
        sources.of_the_main_pod(
            config
                .logs
                .explicit_templates()
                .into_iter()
                .chain(dashboard)
                .collect(),
        ),
    ]
}
