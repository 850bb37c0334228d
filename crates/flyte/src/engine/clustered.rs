//! A `clustered-task` as a JobSet: one indexed Job, whose Pods find each other by their host names.

use serde::Deserialize;
use serde_json::{Value, json};
use taskaction_lifecycle::Fault;

use super::{
    Engine,
    parts::{Parts, primary, set_variables, variable, variable_from_field, word_for},
};
use crate::{pod::label_value, task::bad_task};

pub const ENGINE: Engine = Engine {
    plugin: "clustered-task",
    api_version: "jobset.x-k8s.io/v1alpha2",
    kind: "JobSet",
    chart_value: "clustered",
    // A Pod is named `<name>-workers-0-<rank>-<five letters>`.
    name_limit: 41,
    manifest,
    is_main_pod: |suffix| rank(suffix) == Some("0"),
    main_container: None,
    logs: |plugins| &plugins.logs,
    links: |sources| sources.of_each_pod(|suffix| format!("rank-{}", rank(suffix).unwrap_or_default())),
};

const MOST_REPLICAS: u32 = 100_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: u32,
    nproc_per_node: u32,
    runtime: Runtime,
    failure_policy: FailurePolicy,
    ttl_seconds_after_finished: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Runtime {
    torchrun: Torchrun,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Torchrun {
    rdzv_backend: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FailurePolicy {
    max_restarts: u32,
}

fn rank(suffix: &str) -> Option<&str> {
    suffix.strip_prefix("-workers-0-")?.split('-').next()
}

fn manifest(parts: &Parts<'_>) -> Result<Value, Fault> {
    let spec: Spec = parts.custom()?;
    let replicas = spec.replicas;
    let restarts = spec.failure_policy.max_restarts;
    if !(1..=MOST_REPLICAS).contains(&replicas) || spec.nproc_per_node == 0 {
        return Err(bad_task(format!(
            "a clustered task needs 1 to {MOST_REPLICAS} replicas, and an nproc_per_node of at least 1"
        )));
    }
    let mut pod = parts.pod()?;
    if pod["spec"]["subdomain"].is_null() {
        pod["spec"]["subdomain"] = parts.run.name.as_str().into();
    }
    let backend = word_for(&spec.runtime.torchrun.rdzv_backend, &["static", "c10d"]).unwrap_or("static");
    set_variables(
        &mut pod,
        [
            variable("NNODES", replicas.to_string()),
            variable("NPROC_PER_NODE", spec.nproc_per_node.to_string()),
            variable("MASTER_PORT", "29500"),
            variable("RDZV_BACKEND", backend),
            variable("JOBSET_MAX_RESTARTS", restarts.to_string()),
            variable_from_field("JOBSET_NAME", "metadata.labels['jobset.sigs.k8s.io/jobset-name']"),
            variable_from_field(
                "JOBSET_RESTART_ATTEMPT",
                "metadata.annotations['jobset.sigs.k8s.io/restart-attempt']",
            ),
            variable_from_field("POD_NAMESPACE", "metadata.namespace"),
        ],
    );

    let mut metadata = pod["metadata"].clone();
    metadata["labels"]["flyte.org/execution"] = label_value(&parts.task.names.run).into();
    metadata["annotations"]["flyte.org/task-type"] = ENGINE.plugin.into();
    metadata["annotations"]["flyte.org/primary-container"] = primary(&mut pod)["name"].clone();
    let job = json!({"completionMode": "Indexed", "parallelism": replicas, "completions": replicas, "backoffLimit": 0, "template": pod});
    Ok(json!({
        "metadata": metadata,
        "spec": {
            "network": {"enableDNSHostnames": true},
            "successPolicy": {"operator": "All"},
            "failurePolicy": (restarts > 0).then(|| json!({"maxRestarts": restarts})),
            "ttlSecondsAfterFinished": spec.ttl_seconds_after_finished,
            "replicatedJobs": [{"name": "workers", "replicas": 1, "template": {"spec": job}}],
        },
    }))
}
