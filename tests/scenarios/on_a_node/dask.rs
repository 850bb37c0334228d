//! A DaskJob under the real Dask operator, which copies the object's labels and annotations to its Pods.

use std::fs::File;

use anyhow::Result;
use serde_json::{Value, json};
use taskaction_testbed::{process::run, scenario::Scenario, spec::Edit, wait::eventually};
use tokio::process::{Child, Command};

use super::{python::pod_with_python, sdk::Store};
use crate::{
    Test,
    cli::taskaction,
    counters,
    flyte::rig::{Rig, sdk},
};

const SUM_ON_A_WORKER: &str = "
import socket
from distributed import Client
print(*Client(timeout=100).submit(lambda: (sum(range(10)), socket.gethostname())).result())
";

/// Installs the CRDs that come with the operator, and runs it for the scenario's namespace.
async fn start_dask_operator(scenario: &Scenario) -> Result<Child> {
    let locate =
        "import importlib.util as u; print(u.find_spec('dask_kubernetes').submodule_search_locations[0])";
    let package = run(Command::new(sdk()?.join("bin/python")).args(["-c", locate]), "").await?;
    let crds = format!("{}/operator/deployment/helm/dask-kubernetes-operator/crds", package.trim());
    scenario.kubectl(&format!("apply --server-side -f {crds}")).await?;
    eventually(async || scenario.kubectl("get daskjobs,daskclusters,daskworkergroups,daskautoscalers").await)
        .await?;
    let mut operator = scenario.cluster.tool(sdk()?.join("bin/kopf"));
    operator.args([
        "run",
        "--standalone",
        "-m",
        "dask_kubernetes.operator.controller",
        "--namespace",
        &scenario.namespace,
    ]);
    Ok(operator.stderr(File::create(scenario.file("dask-operator.log"))?).kill_on_drop(true).spawn()?)
}

async fn dask_job() -> Result<Value> {
    let pod = pod_with_python().await?;
    let running = |command: &[&str]| pod.clone().with("containers.0.command", command);
    let selector = json!({"dask.org/component": "scheduler"});
    let service = json!({"selector": selector, "ports": [{"name": "tcp-comm", "port": 8786}]});
    let scheduler = running(&["dask", "scheduler", "--no-dashboard"]);
    let worker = running(&["dask", "worker", "--no-dashboard", "--no-nanny", "--nthreads=1"]);
    let cluster = json!({"scheduler": {"spec": scheduler, "service": service}, "worker": {"replicas": 1, "spec": worker}});
    let runner = running(&["python", "-c", SUM_ON_A_WORKER]).with("restartPolicy", "Never");
    let spec = json!({"job": {"spec": runner}, "cluster": {"spec": cluster}});
    Ok(json!({"apiVersion": "kubernetes.dask.org/v1", "kind": "DaskJob", "spec": spec}))
}

#[tokio::test]
async fn a_dask_job_computes_its_result_on_a_worker() -> Test {
    let scenario = Scenario::new().await?;
    let _dask = start_dask_operator(&scenario).await?;
    scenario.allow("get,list,watch,create,patch,delete", "daskjobs").await?;
    let kinds = json!({"allowedKinds": [{"apiVersion": "kubernetes.dask.org/v1", "kind": "DaskJob"}]});
    let _operator = scenario.operator(&format!("--config={}", scenario.write("config", &kinds)?)).await?;
    scenario.create("task", &json!({"resource": {"manifest": dask_job().await?}})).await?;
    scenario.until("task", |status| status.attempt_history.first().is_some_and(|it| it.pods_started)).await?;
    assert_eq!(counters(&scenario.reaches("task", "Completed").await?), [1, 0, 0]);
    assert_eq!(scenario.check().await?.pods, 3);
    let log = taskaction(&scenario, 0, "logs task", "").await?.out;
    assert!(log.contains("45 task-0-default-worker-"), "{log}");
    assert_eq!(scenario.proxy.count("DELETE pods") + scenario.proxy.count("PATCH pods"), 0);
    Ok(())
}

#[tokio::test]
async fn tasks_of_the_sdk_compute_raise_and_leave_no_pod_running() -> Test {
    let mut rig = Rig::new().await?;
    let (_dask, store) = (start_dask_operator(&rig).await?, Store::start(&mut rig).await?);
    let submit = ["submit", "s3://flyte/in/inputs.pb", "engines.dask_doubles", "engines.dask_raises"];
    let templates: Value = serde_json::from_str(&eventually(async || store.client(&submit).await).await?)?;
    let spec = |run: &str, task: &str| rig.spec(run, &templates[task]).with("taskType", "dask");

    let operator = rig.start("").await?;
    rig.create("early", &spec("early", submit[2])).await?;
    rig.fails("early", "PluginNotFound", "engines.dask=true").await?;
    drop(operator);

    rig.allow("get,list,watch,create,patch,delete", "daskjobs").await?;
    let _operator = rig
        .start_with(
            json!({"allowedKinds": [{"apiVersion": "kubernetes.dask.org/v1", "kind": "DaskJob"}]}),
            "",
        )
        .await?;
    rig.create("doubles", &spec("doubles", submit[2])).await?;
    assert_eq!(store.result(&rig, "doubles").await?, "42\n");
    assert_eq!(
        rig.event_of("doubles", 1, "SUCCEEDED").await?["logContext"]["primaryPodName"],
        "doubles-0-runner"
    );
    assert!(
        taskaction(&rig, 0, "logs doubles", "").await?.out.contains("computed on doubles-0-default-worker-")
    );
    rig.create("raises", &spec("raises", submit[3])).await?;
    assert_eq!(counters(&rig.fails("raises", "ValueError", "no partition 21").await?), [1, 0, 0]);
    rig.check().await.map(drop)
}
