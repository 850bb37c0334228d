//! A `dask` task as a DaskJob: a runner for the task's own code, a scheduler, and workers.

use k8s_openapi::api::core::v1::Container;
use serde::Deserialize;
use serde_json::{Value, json};
use taskaction_api::quantity;
use taskaction_lifecycle::Fault;

use super::{Engine, Parts};
use crate::{
    messages::{core::Resources, from_json},
    pod::requirements,
    task::bad_task,
};

pub const ENGINE: Engine = Engine {
    plugin: "dask",
    api_version: "kubernetes.dask.org/v1",
    kind: "DaskJob",
    chart_value: "dask",
    // Its operator names a Service `<name>-scheduler`.
    name_limit: 53,
    manifest,
    logs: |plugins| &plugins.dask.logs,
    is_main_pod: |workload, pod| pod.strip_prefix(workload) == Some("-runner"),
    main_container: Some(RUNNER),
};

const RUNNER: &str = "job-runner";
const ONE_CPU: u128 = 1_000_000_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    scheduler: Group,
    workers: Group,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Group {
    image: String,
    resources: Option<Value>,
    #[serde(alias = "number_of_workers")]
    number_of_workers: u32,
}

impl Group {
    fn apply(&self, container: &mut Container) -> Result<(), Fault> {
        if !self.image.is_empty() {
            container.image = Some(self.image.clone());
        }
        let resources = self
            .resources
            .clone()
            .map(from_json::<Resources>)
            .transpose()
            .map_err(|why| bad_task(format!("custom: {why}")))?;
        if let Some(resources) = resources.filter(|it| *it != Resources::default()) {
            container.resources = Some(requirements(&resources));
        }
        Ok(())
    }
}

fn manifest(parts: &Parts<'_>) -> Result<Value, Fault> {
    let job: Job = parts.custom()?;
    // Losing a worker loses a few results. Losing either of the others loses them all.
    let mut runner = parts.pod(false, |_| Ok(()))?;
    runner["spec"]["containers"][0]["name"] = RUNNER.into();
    let scheduler = scheduler(parts.pod(false, |container| job.scheduler.apply(container))?);
    let worker = worker(parts.pod(true, |container| job.workers.apply(container))?);
    let port =
        |name: &str, port: u16| json!({"name": name, "protocol": "TCP", "port": port, "targetPort": name});
    let service = json!({
        "type": "NodePort",
        "selector": {"dask.org/cluster-name": parts.run.name, "dask.org/component": "scheduler"},
        "ports": [port("tcp-comm", 8786), port("dashboard", 8787)],
    });
    let cluster = json!({
        "scheduler": {"spec": scheduler, "service": service},
        "worker": {"replicas": job.workers.number_of_workers, "spec": worker},
    });
    Ok(
        json!({"metadata": runner["metadata"], "spec": {"job": {"spec": runner["spec"]}, "cluster": {"spec": cluster}}}),
    )
}

fn scheduler(pod: Value) -> Value {
    let mut spec = as_service(pod, "scheduler");
    let container = &mut spec["containers"][0];
    container["args"] = json!(["dask", "scheduler"]);
    container["ports"] = json!([
        {"name": "tcp-comm", "containerPort": 8786, "protocol": "TCP"},
        {"name": "dashboard", "containerPort": 8787, "protocol": "TCP"},
    ]);
    if container["readinessProbe"].is_null() {
        container["readinessProbe"] = json!({"httpGet": {"port": "dashboard"}, "initialDelaySeconds": 5, "periodSeconds": 5, "failureThreshold": 30});
    }
    spec
}

fn worker(pod: Value) -> Value {
    let mut spec = as_service(pod, "dask-worker");
    let container = &mut spec["containers"][0];
    let limit = |resource: &str| container["resources"]["limits"][resource].as_str().map(str::to_owned);
    let threads =
        limit("cpu").and_then(|cpu| quantity::nanos(&cpu)).map(|nanos| nanos.div_ceil(ONE_CPU).to_string());
    let options = [("--nthreads", threads), ("--memory-limit", limit("memory"))];
    let options = options.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten();
    container["args"] = ["dask", "worker", "--name", "$(DASK_WORKER_NAME)"]
        .map(str::to_owned)
        .into_iter()
        .chain(options)
        .collect();
    spec
}

/// The spec of a Pod that a Deployment keeps running.
fn as_service(mut pod: Value, container: &str) -> Value {
    let mut spec = pod["spec"].take();
    (spec["restartPolicy"], spec["containers"][0]["name"]) = ("Always".into(), container.into());
    spec
}
