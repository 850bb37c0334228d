//! Nodes that are drained, with the operator up and with it down.

use serde_json::{Value, json};
use taskaction_api::Timestamp;
use taskaction_testbed::{
    process::Signal,
    spec::{Edit, as_indexed_job, as_job},
    wait::until,
};

use super::{Rig, first_cause};
use crate::{QUICK, Test};

const POLICY: &str = "resource.manifest.spec.podReplacementPolicy";

/// Two ranks on two nodes. The one that is told to stop saves for a while, and its peer fails for lack of it.
fn training(rig: &Rig) -> Value {
    let spec = rig.task(
        "echo $HOSTNAME > /host/left; sleep 4; exit 143",
        "[ ! -e /host/left ] || exit 1",
    );
    let same_job = json!({"matchLabels": {"taskaction.flyte.org/name": "training"}});
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": same_job}]);
    let spec = spec.with(
        "template.spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution",
        apart,
    );
    as_indexed_job(spec, 2)
        .with(POLICY, "Failed")
        .with("resource.manifest.spec.podFailurePolicy.rules", json!([]))
}

#[tokio::test]
async fn a_drain_is_a_relaunch_however_long_the_task_saves_and_whatever_its_peers_do() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.operator(&format!("{QUICK} --outage-tolerance=2s")).await?;
    let shards = as_indexed_job(rig.task("exit 143", "[ $JOB_COMPLETION_INDEX = 1 ] || exit 0"), 2);
    let tasks = [
        ("saves", rig.task("sleep 8; exit 0", ":")),
        ("training", training(&rig)),
        (
            "polite-job",
            as_job(rig.task("exit 0", ":")).with(POLICY, "Failed"),
        ),
        ("shards", shards),
    ];
    rig.start(&tasks).await?;
    rig.until("shards", |status| status.attempt_history[0].has_finished_shards)
        .await?;
    rig.machine("node-1").drain().await?;
    rig.until("training", |status| status.relaunches == 1).await?;
    rig.write("go", &"")?;
    for (name, starts) in [("saves", 2), ("training", 4), ("polite-job", 2)] {
        let status = rig.completes(name, 1, starts).await?;
        assert_eq!(
            (first_cause(&status)?, status.attempt_history[0].node.as_deref()),
            ("Evicted", Some("node-1")),
            "{name}"
        );
    }
    // The Job has replaced the evicted shard itself, and kept the other.
    rig.completes("shards", 0, 3).await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_drain_that_the_operator_has_missed_gives_the_same_results() -> Test {
    let rig = Rig::new().await?;
    let mut operator = rig.operator(QUICK).await?;
    let tasks = [
        ("done", rig.task("exit 0", ":")),
        ("polite", rig.task("exit 0", ":")),
        ("job", as_job(rig.task("exit 143", ":"))),
        (
            "polite-job",
            as_job(rig.task("exit 0", ":")).with(POLICY, "Failed"),
        ),
        ("training", training(&rig)),
    ];
    rig.start(&tasks).await?;
    operator.stop(Signal::KILL).await?;
    rig.finish("done").await?;
    let done_at = Timestamp::now();
    until("two clocks can tell the order", || {
        Timestamp::now().duration_since(done_at).as_secs() > 12
    })
    .await?;
    let node = rig.machine("node-1");
    node.drain().await?;
    let has_ended = |job: &Value| {
        job["status"]["conditions"].to_string().contains("\"Failed\"")
            || job["status"]["completionTime"].is_string()
    };
    for job in ["job", "polite-job", "training"] {
        rig.object(
            &format!("/apis/batch/v1/namespaces/{}/jobs/{job}-0", rig.namespace),
            has_ended,
        )
        .await?;
    }
    let members = rig.path("pods?labelSelector=job-name&fieldSelector=spec.nodeName=node-1");
    rig.object(&members, |pods| pods["items"] == json!([])).await?;
    // A restart makes the kubelet overwrite the generation at which it saw the exit.
    node.does("restart-kubelet").await?;
    rig.object(&rig.path("pods/done-0"), |pod| {
        pod["status"]["observedGeneration"] != 1
    })
    .await?;
    rig.write("go", &"")?;
    let _operator = rig.operator(QUICK).await?;
    for (name, relaunches, starts) in [
        ("done", 0, 1),
        ("polite", 1, 2),
        ("job", 1, 2),
        ("polite-job", 1, 2),
        ("training", 1, 4),
    ] {
        rig.completes(name, relaunches, starts).await?;
    }
    rig.check().await.map(drop)
}

#[tokio::test]
async fn the_recipe_for_spot_nodes_goes_on_from_its_checkpoint() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.operator(QUICK).await?;
    let size = json!({"storage": "1Gi"});
    let claim = json!({"namespace": rig.namespace, "name": "checkpoints"});
    let spec = json!({"capacity": size, "accessModes": ["ReadWriteOnce"], "claimRef": claim, "hostPath": {"path": rig.file("")}});
    rig.cluster.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": rig.namespace}, "spec": spec})).await?;
    rig.kubectl(&format!(
        "apply -f {}",
        taskaction_testbed::repository("examples/recipes/spot.yaml").display()
    ))
    .await?;
    until("it has a checkpoint", || rig.file("step").exists()).await?;
    let node = rig
        .reaches("long-run", "Executing")
        .await?
        .attempt_history
        .remove(0)
        .node
        .unwrap();
    rig.machine(&node).drain().await?;
    let status = rig.reaches("long-run", "Completed").await?;
    let result = status.result.unwrap();
    assert!(
        status.relaunches == 1 && result.ends_with("to step 10") && !result.starts_with("from step 0"),
        "{result}"
    );
    rig.check().await.map(drop)
}
