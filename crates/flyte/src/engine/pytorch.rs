//! A `pytorch` task as a PyTorchJob: workers, and a master unless the workers choose one among themselves.

use serde::Deserialize;
use serde_json::{Value, json};
use taskaction_lifecycle::Fault;

use super::{
    Engine,
    parts::{Parts, primary, word_for},
};
use crate::{
    messages::{Embedded, core::Resources},
    pod::requirements,
    task::bad_task,
};

pub const ENGINE: Engine = Engine {
    plugin: "pytorch",
    api_version: "kubeflow.org/v1",
    kind: "PyTorchJob",
    chart_value: "pytorch",
    // Its operator names a Service `<name>-worker-<index>`.
    name_limit: 50,
    manifest,
    is_main_pod: |suffix| ["-master-0", "-worker-0"].contains(&suffix),
    main_container: Some(CONTAINER),
    logs: |plugins| &plugins.logs,
    links: |sources| {
        sources.of_each_pod(|suffix| {
            if suffix == "-master-0" {
                "master".to_owned()
            } else {
                String::new()
            }
        })
    },
};

const CONTAINER: &str = "pytorch";

/// Both versions of Flyte's message. The first has only `workers` and `elastic_config`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Training {
    workers: u32,
    worker_replicas: Replicas,
    master_replicas: Replicas,
    run_policy: Option<RunPolicy>,
    elastic_config: Option<Elastic>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Replicas {
    #[serde(rename = "replicas")]
    count: u32,
    image: String,
    resources: Embedded<Resources>,
    restart_policy: String,
    /// If present, it stands in place of the fields above.
    common: Option<Box<Self>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RunPolicy {
    clean_pod_policy: String,
    ttl_seconds_after_finished: u32,
    active_deadline_seconds: u32,
    backoff_limit: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Elastic {
    rdzv_backend: String,
    min_replicas: u32,
    max_replicas: u32,
    nproc_per_node: u32,
    max_restarts: u32,
}

impl Replicas {
    fn effective(&self) -> &Self {
        self.common.as_deref().unwrap_or(self)
    }

    fn spec(&self, parts: &Parts<'_>, count: u32) -> Result<Value, Fault> {
        let mut pod = parts.pod_with(|container| {
            if !self.image.is_empty() {
                container.image = Some(self.image.clone());
            }
            // A resource that the group names replaces both the task's request and its limit.
            let own = requirements(&self.resources.0);
            let resources = container.resources.get_or_insert_default();
            let named: Vec<_> = own
                .requests
                .iter()
                .chain(&own.limits)
                .flat_map(|side| side.keys().cloned())
                .collect();
            for (side, own) in [
                (&mut resources.requests, own.requests),
                (&mut resources.limits, own.limits),
            ] {
                let side = side.get_or_insert_default();
                side.retain(|name, _| !named.contains(name));
                side.extend(own.unwrap_or_default());
            }
        })?;
        primary(&mut pod)["name"] = CONTAINER.into();
        let restart_policy =
            word_for(&self.restart_policy, &["Never", "OnFailure", "Always"]).unwrap_or("Never");
        Ok(json!({"replicas": count, "restartPolicy": restart_policy, "template": pod}))
    }
}

fn manifest(parts: &Parts<'_>) -> Result<Value, Fault> {
    let training: Training = parts.custom()?;
    let workers = training.worker_replicas.effective();
    let count = match parts.task.template.task_type_version {
        0 => training.workers,
        1 => workers.count,
        other => {
            return Err(bad_task(format!(
                "a pytorch task has the version 0 or 1, not {other}"
            )));
        }
    };
    if count == 0 {
        return Err(bad_task("a pytorch task needs at least one worker"));
    }
    let workers = workers.spec(parts, count)?;
    let master = training
        .elastic_config
        .is_none()
        .then(|| training.master_replicas.effective().spec(parts, 1));
    let unless_zero = |number: u32| (number > 0).then_some(number);
    let run_policy = training.run_policy.map(|policy| {
        json!({
            "cleanPodPolicy": word_for(&policy.clean_pod_policy, &["None", "Running", "All"]).unwrap_or("None"),
            "backoffLimit": unless_zero(policy.backoff_limit),
            "activeDeadlineSeconds": unless_zero(policy.active_deadline_seconds),
            "ttlSecondsAfterFinished": unless_zero(policy.ttl_seconds_after_finished),
        })
    });
    let elastic_policy = training.elastic_config.map(|elastic| {
        json!({
            "rdzvBackend": elastic.rdzv_backend,
            "minReplicas": elastic.min_replicas,
            "maxReplicas": elastic.max_replicas,
            "nProcPerNode": elastic.nproc_per_node,
            "maxRestarts": elastic.max_restarts,
        })
    });
    Ok(json!({
        "metadata": workers["template"]["metadata"],
        "spec": {
            "pytorchReplicaSpecs": {"Master": master.transpose()?, "Worker": workers},
            "runPolicy": run_policy.unwrap_or(json!({})),
            "elasticPolicy": elastic_policy,
        },
    }))
}
