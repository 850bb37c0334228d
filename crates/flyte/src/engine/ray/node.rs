//! The Pods of a RayJob: the head, the workers, and the one that submits the job.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use taskaction_lifecycle::Fault;

use crate::{
    engine::parts::{GroupPod, Parts, append, primary, set_variables, variable, variable_from_field},
    messages::{Embedded, core::ExtendedResources},
    settings::Ray,
};

pub const HEAD_CONTAINER: &str = "ray-head";
/// Where Ray keeps its logs.
const STATE_FOLDER: &str = "/tmp/ray";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Head,
    Worker,
}

/// The head's group has no name and no counts.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Group {
    #[expect(clippy::struct_field_names, reason = "Flyte's name for the field")]
    pub group_name: String,
    pub replicas: u32,
    pub min_replicas: u32,
    pub max_replicas: u32,
    ray_start_params: BTreeMap<String, String>,
    k8s_pod: GroupPod,
    extended_resources: Embedded<ExtendedResources>,
}

impl Group {
    pub fn start_parameters(&self, config: &Ray, role: Role) -> BTreeMap<String, String> {
        let defaults = if role == Role::Head {
            &config.defaults.head_node
        } else {
            &config.defaults.worker_node
        };
        let mut parameters = match &defaults.start_parameters {
            _ if !self.ray_start_params.is_empty() => self.ray_start_params.clone(),
            Some(configured) => configured.clone(),
            None => BTreeMap::new(),
        };
        let mut fill = |name: &str, value: &str| {
            parameters.entry(name.to_owned()).or_insert(value.to_owned());
        };
        let address = defaults.ip_address.as_deref().unwrap_or("$MY_POD_IP");
        fill(
            "node-ip-address",
            if address.is_empty() {
                &config.node_ip_address
            } else {
                address
            },
        );
        if !config.enable_usage_stats {
            fill("disable-usage-stats", "true");
        }
        if role == Role::Head {
            fill(
                "include-dashboard",
                &config.include_dashboard.unwrap_or(true).to_string(),
            );
            fill(
                "dashboard-host",
                config.dashboard_host.as_deref().unwrap_or("0.0.0.0"),
            );
        }
        parameters
    }

    pub fn template(&self, parts: &Parts<'_>, role: Role) -> Result<Value, Fault> {
        let parts = parts.with_task(|task| {
            let own = self.extended_resources.0.clone();
            let of_the_task = task.template.extended_resources.get_or_insert_default();
            of_the_task.gpu_accelerator = own.gpu_accelerator.or(of_the_task.gpu_accelerator.take());
            of_the_task.shared_memory = own.shared_memory.or(of_the_task.shared_memory.take());
        });
        let mut pod = parts.pod()?;
        let config = &parts.task.settings.files.plugins.ray;
        let container = primary(&mut pod);
        container["name"] = if role == Role::Head {
            HEAD_CONTAINER
        } else {
            "ray-worker"
        }
        .into();
        container["args"] = Value::Null;
        let ports = [("redis", 6379), ("head", 10001), ("dashboard", 8265)];
        append(
            &mut container["ports"],
            ports.map(|(name, port)| json!({"name": name, "containerPort": port})),
        );
        set_variables(
            &mut pod,
            [
                variable_from_field("MY_POD_IP", "status.podIP"),
                variable("RAY_COLOR_PREFIX", "0"),
                variable("RAY_DATA_DISABLE_PROGRESS_BARS", "1"),
            ],
        );
        match (role, &config.logs_sidecar) {
            (Role::Worker, _) => make_a_worker(&mut pod),
            (Role::Head, Some(sidecar)) => add_logs_sidecar(&mut pod, json!(sidecar)),
            (Role::Head, None) => {}
        }
        parts.lay_group_over(&mut pod, &self.k8s_pod)?;
        pod["spec"]["serviceAccountName"] = parts
            .service_account(config.service_account.as_deref().unwrap_or("default"))
            .into();
        Ok(pod)
    }
}

fn make_a_worker(pod: &mut Value) {
    let sizes = [
        ("CPU_REQUEST", "requests.cpu"),
        ("CPU_LIMITS", "limits.cpu"),
        ("MEMORY_REQUESTS", "requests.memory"),
        ("MEMORY_LIMITS", "limits.memory"),
    ];
    let sizes = sizes.map(|(name, resource)| {
        json!({"name": name, "valueFrom": {"resourceFieldRef": {"containerName": "ray-worker", "resource": resource}}})
    });
    let others = [
        variable("RAY_DISABLE_DOCKER_CPU_WARNING", "1"),
        variable("TYPE", "worker"),
        variable_from_field("MY_POD_NAME", "metadata.name"),
    ];
    set_variables(pod, others.into_iter().chain(sizes));
    primary(pod)["lifecycle"] = json!({"preStop": {"exec": {"command": ["/bin/sh", "-c", "ray stop"]}}});
}

fn add_logs_sidecar(pod: &mut Value, mut sidecar: Value) {
    let mounts = primary(pod)["volumeMounts"].as_array().into_iter().flatten();
    let existing = mounts
        .into_iter()
        .find(|mount| mount["mountPath"] == STATE_FOLDER)
        .cloned();
    let mut mount = existing.unwrap_or_else(|| {
        let mount = json!({"name": "system-ray-state", "mountPath": STATE_FOLDER});
        append(
            &mut pod["spec"]["volumes"],
            [json!({"name": mount["name"], "emptyDir": {}})],
        );
        append(&mut primary(pod)["volumeMounts"], [mount.clone()]);
        mount
    });
    mount["readOnly"] = true.into();
    append(&mut sidecar["volumeMounts"], [mount]);
    append(&mut pod["spec"]["containers"], [sidecar]);
}

/// It is the task's Pod, made small. So it has what a Pod needs to be admitted and to pull the head's image,
/// but no accelerator, secret or sidecar.
pub fn submitter(parts: &Parts<'_>, head: &Value) -> Result<Value, Fault> {
    let parts = parts.uninterruptible().with_task(|task| {
        task.template.extended_resources = None;
        task.template
            .security_context
            .iter_mut()
            .for_each(|context| context.secrets.clear());
    });
    let mut pod = parts.pod_with(|container| container.resources = None)?;
    let mut container = primary(&mut pod).take();
    for field in [
        "command",
        "args",
        "ports",
        "readinessProbe",
        "livenessProbe",
        "startupProbe",
        "lifecycle",
    ] {
        container[field] = Value::Null;
    }
    container["name"] = "ray-job-submitter".into();
    container["image"] = head["spec"]["containers"][0]["image"].clone();
    container["resources"] =
        json!({"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
    pod["spec"]["containers"] = json!([container]);
    pod["spec"]["initContainers"] = Value::Null;
    pod["spec"]["imagePullSecrets"] = head["spec"]["imagePullSecrets"].clone();
    Ok(pod)
}
