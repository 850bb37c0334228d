//! A `dask` task as a DaskJob: a runner for the task's own code, a scheduler, and workers.

use k8s_openapi::api::core::v1::Container;
use serde::Deserialize;
use serde_json::{Value, json};
use taskaction_api::quantity;
use taskaction_lifecycle::Fault;

use super::{
    Engine,
    parts::{Parts, primary},
};
use crate::{
    messages::{Embedded, core::Resources},
    pod::requirements,
    task_links::filled_for_the_task,
};

pub const ENGINE: Engine = Engine {
    plugin: "dask",
    api_version: "kubernetes.dask.org/v1",
    kind: "DaskJob",
    chart_value: "dask",
    // Its operator names a Service `<name>-scheduler`.
    name_limit: 53,
    manifest,
    is_main_pod: |suffix| suffix == "-runner",
    main_container: Some(RUNNER),
    logs: |plugins| &plugins.dask.logs,
    links: |sources| vec![sources.of_the_main_pod(sources.plugins.dask.logs.templates())],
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
    resources: Embedded<Resources>,
    number_of_workers: u32,
}

impl Group {
    fn apply(&self, container: &mut Container) {
        if !self.image.is_empty() {
            container.image = Some(self.image.clone());
        }
        if self.resources.0 != Resources::default() {
            container.resources = Some(requirements(&self.resources.0));
        }
    }
}

fn manifest(parts: &Parts<'_>) -> Result<Value, Fault> {
    let job = parts.custom::<Job>()?;
    let steady = parts.uninterruptible();
    let mut runner = steady.pod()?;
    primary(&mut runner)["name"] = RUNNER.into();
    let scheduler = scheduler(
        steady.pod_with(|container| job.scheduler.apply(container))?,
        dashboard_prefix(parts),
    );
    let worker = worker(parts.pod_with(|container| job.workers.apply(container))?);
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

/// The path under which a proxy shows the dashboard, according to the first such link in Flyte's config.
fn dashboard_prefix(parts: &Parts<'_>) -> Option<String> {
    let templates = parts.task.settings.files.plugins.dask.logs.templates();
    let dashboard = templates
        .iter()
        .find(|template| template.link_type.eq_ignore_ascii_case("dashboard"))?;
    let link = filled_for_the_task(dashboard.template_uris.first()?, &parts.task, parts.run.attempt);
    let address = reqwest::Url::parse("http://host").ok()?.join(&link).ok()?;
    Some(
        address
            .path()
            .trim_end_matches("/status")
            .trim_end_matches('/')
            .to_owned(),
    )
    .filter(|path| !path.is_empty())
}

fn scheduler(pod: Value, dashboard_prefix: Option<String>) -> Value {
    let mut spec = as_service(pod, "scheduler");
    let container = &mut spec["containers"][0];
    container["args"] = match dashboard_prefix {
        Some(prefix) => json!(["dask", "scheduler", "--dashboard-prefix", prefix]),
        None => json!(["dask", "scheduler"]),
    };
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
    let limit = |resource: &str| {
        container["resources"]["limits"][resource]
            .as_str()
            .map(str::to_owned)
    };
    let threads = limit("cpu")
        .and_then(|cpu| quantity::nanos(&cpu))
        .map(|nanos| nanos.div_ceil(ONE_CPU).to_string());
    let options = [("--nthreads", threads), ("--memory-limit", limit("memory"))];
    let options = options
        .into_iter()
        .filter_map(|(flag, value)| Some([flag.to_owned(), value?]))
        .flatten();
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
    spec["restartPolicy"] = "Always".into();
    spec["containers"][0]["name"] = container.into();
    spec
}
