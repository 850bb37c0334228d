//! A DaskJob under the real Dask operator, which copies the object's labels and annotations to its Pods.

use std::fs::File;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use taskaction_testbed::{process::run, repository, scenario::Scenario, spec::Edit, wait::eventually};
use tokio::process::{Child, Command};

use super::{python::pod_with_python, sdk::Store};
use crate::{
    Test,
    cli::taskaction,
    counters,
    flyte::rig::{Rig, sdk},
};

/// Installs the CRDs that come with the operator, and runs it for the scenario's namespace.
async fn start_dask_operator(scenario: &Scenario) -> Result<Child> {
    let locate =
        "import importlib.util as u; print(u.find_spec('dask_kubernetes').submodule_search_locations[0])";
    let package = run(Command::new(sdk()?.join("bin/python")).args(["-c", locate]), "").await?;
    let crds = format!(
        "{}/operator/deployment/helm/dask-kubernetes-operator/crds",
        package.trim()
    );
    scenario
        .kubectl(&format!("apply --server-side -f {crds}"))
        .await?;
    eventually(async || {
        scenario
            .kubectl("get daskjobs,daskclusters,daskworkergroups,daskautoscalers")
            .await
    })
    .await?;
    // Dask leaves its workers to the garbage collector.
    scenario
        .cluster
        .until_garbage_is_collected("kubernetes.dask.org/v1", "DaskCluster")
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
    Ok(operator
        .stderr(File::create(scenario.file("dask-operator.log"))?)
        .kill_on_drop(true)
        .spawn()?)
}

/// The example's spec, with this machine's Python in place of Dask's image.
async fn example() -> Result<Value> {
    let documents = taskaction_documents::read_file(&repository("examples/engines/dask.yaml"))?;
    let mut spec = documents[0].value()["spec"].take();
    let pod = pod_with_python().await?;
    for part in ["job", "cluster/spec/scheduler", "cluster/spec/worker"] {
        let own = spec
            .pointer_mut(&format!("/resource/manifest/spec/{part}/spec"))
            .context(part)?;
        let restart_policy = own["restartPolicy"].as_str().unwrap_or("Always");
        *own = pod
            .clone()
            .with("containers.0.command", &own["containers"][0]["command"])
            .with("restartPolicy", restart_policy);
    }
    Ok(spec)
}

#[tokio::test]
async fn a_dask_job_computes_its_result_on_a_worker() -> Test {
    let scenario = Scenario::new().await?;
    let _dask = start_dask_operator(&scenario).await?;
    scenario
        .allow("get,list,watch,create,patch,delete", "daskjobs")
        .await?;
    let kinds = json!({"allowedKinds": [{"apiVersion": "kubernetes.dask.org/v1", "kind": "DaskJob"}]});
    let _operator = scenario
        .operator(&format!("--config={}", scenario.write("config", &kinds)?))
        .await?;
    // Only the runner has a deadline, and so is in this scope. Its operator tells nobody that it is refused.
    let scope = json!({"matchExpressions": [{"scopeName": "Terminating", "operator": "Exists"}]});
    let spec = json!({"hard": {"pods": "1"}, "scopeSelector": scope});
    let quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "runner"}, "spec": spec});
    scenario.kubectl_with("create -f -", &quota.to_string()).await?;
    scenario
        .object(&scenario.path("resourcequotas/runner"), |quota| {
            quota["status"]["used"].is_object()
        })
        .await?;
    let held = r#"{"spec":{"activeDeadlineSeconds":600,"schedulingGates":[{"name":"held"}]}}"#;
    scenario
        .kubectl(&format!("run occupant --image=none --overrides={held}"))
        .await?;
    let spec = example()
        .await?
        .with("resource.manifest.spec.job.spec.activeDeadlineSeconds", 600);
    scenario.create("dask", &spec).await?;
    assert!(
        scenario
            .waits_for("dask", "Quota")
            .await?
            .message()
            .contains("exceeded quota: runner")
    );
    scenario
        .kubectl("delete resourcequota/runner pod/occupant")
        .await?;
    scenario
        .kubectl("delete taskaction dask --cascade=foreground")
        .await?;
    // The new checker must count none of the first action's Pods.
    scenario
        .object(&scenario.path("pods"), |pods| pods["items"][0].is_null())
        .await?;
    let scenario = scenario.with_new_checker();
    scenario.create("dask", &spec).await?;
    scenario
        .until("dask", |status| {
            status.attempt_history.first().is_some_and(|it| it.pods_started)
        })
        .await?;
    assert_eq!(counters(&scenario.reaches("dask", "Completed").await?), [1, 0, 0]);
    assert_eq!(scenario.check().await?.pods, 3);
    let log = taskaction(&scenario, 0, "logs dask", "").await?.out;
    assert!(log.contains("45 dask-0-default-worker-"), "{log}");
    assert_eq!(
        scenario.proxy.count("DELETE pods") + scenario.proxy.count("PATCH pods"),
        0
    );
    Ok(())
}

#[tokio::test]
async fn tasks_of_the_sdk_compute_raise_and_leave_no_pod_running() -> Test {
    let mut rig = Rig::new().await?;
    let _dask = start_dask_operator(&rig).await?;
    let store = Store::start(&mut rig).await?;
    let submit = [
        "submit",
        "s3://flyte/in/inputs.pb",
        "engines.dask_doubles",
        "engines.dask_raises",
    ];
    let templates: Value = serde_json::from_str(&eventually(async || store.client(&submit).await).await?)?;
    let spec = |run: &str, task: &str| rig.spec(run, &templates[task]).with("taskType", "dask");

    let operator = rig.start("").await?;
    rig.create("early", &spec("early", submit[2])).await?;
    rig.fails("early", "PluginNotFound", "engines.dask=true").await?;
    drop(operator);

    rig.allow("get,list,watch,create,patch,delete", "daskjobs")
        .await?;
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
        taskaction(&rig, 0, "logs doubles", "")
            .await?
            .out
            .contains("computed on doubles-0-default-worker-")
    );
    rig.create("raises", &spec("raises", submit[3])).await?;
    assert_eq!(
        counters(&rig.fails("raises", "ValueError", "no partition 21").await?),
        [1, 0, 0]
    );
    rig.check().await.map(drop)
}
