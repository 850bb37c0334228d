//! Nodes, and a whole cluster, that are cut off while their containers run on.

use serde_json::json;
use taskaction_testbed::{
    cluster::Cluster,
    scenario::Scenario,
    spec::{Edit, as_job},
};

use super::{Rig, first_cause};
use crate::{QUICK, Test, cli::taskaction};

#[tokio::test]
async fn a_success_behind_a_partition_counts_and_nothing_runs_twice_meanwhile() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.operator(QUICK).await?;
    let names = ["finishes", "runs-on", "suspended"];
    rig.start(&names.map(|name| (name, rig.task("exit 0", ":"))))
        .await?;
    let job = as_job(rig.task("exit 0", ":")).with("resource.manifest.spec.podReplacementPolicy", "Failed");
    rig.start(&[("job", job)]).await?;
    let node = rig.machine("node-1");
    node.does("cut-off").await?;
    rig.edit("suspended", json!({"suspend": true})).await?;
    rig.waits_for("suspended", "Suspended").await?;
    for name in ["finishes", "suspended", "job"] {
        rig.finish(name).await?;
    }
    for name in ["finishes", "runs-on", "job"] {
        rig.waits_for(name, "PreviousWorkload").await?;
    }
    assert_eq!(names.map(|name| rig.starts(name).len()), [1; 3]);
    node.does("reconnect").await?;
    for name in ["finishes", "suspended", "job"] {
        rig.completes(name, 0, 1).await?;
    }
    rig.until("runs-on", |status| status.attempt_history.len() == 2)
        .await?;
    rig.write("go", &"")?;
    assert_eq!(
        first_cause(&rig.completes("runs-on", 1, 2).await?)?,
        "NodeFailure"
    );
    rig.check().await.map(drop)
}

#[tokio::test]
async fn the_work_of_a_dead_node_is_relaunched_once_the_node_is_deleted() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.operator(QUICK).await?;
    rig.start(&[
        ("pod", rig.task("exit 0", ":")),
        ("job", as_job(rig.task("exit 0", ":"))),
    ])
    .await?;
    let node = rig.machine("node-1");
    node.does("power-off").await?;
    rig.write("go", &"")?;
    rig.waits_for("pod", "PreviousWorkload").await?;
    node.delete().await?;
    for name in ["pod", "job"] {
        assert_eq!(first_cause(&rig.completes(name, 1, 2).await?)?, "NodeFailure");
    }
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_cluster_that_is_cut_off_gives_way_to_the_next_and_keeps_its_results() -> Test {
    let rig = Rig::new().await?;
    let machine = rig.machine("east");
    machine.does("add-cluster").await?;
    let east = Scenario::on(Cluster::of_machine(machine.folder()).await?).await?;
    let kubeconfig = rig.write(
        "east",
        &east
            .cluster
            .kubeconfig_as(&json!({"token": east.cluster.operator_token}))?,
    )?;
    let target = json!({"name": "east", "kubeconfig": kubeconfig, "namespace": east.namespace, "allowedNamespaces": ["*"]});
    let config = rig.write("config", &json!({"targets": [target]}))?;
    let operator = rig
        .operator(&format!(
            "{QUICK} --config={config} --request-timeout=3s --watch-timeout=3s"
        ))
        .await?;
    let task = rig.task("exit 0", ":").with("targets", ["east", "local"]);
    rig.start(&[("runs-on", task.clone()), ("suspended", task.clone())])
        .await?;
    // The user has a context of the target's name, as well as the current one.
    let contexts = std::fs::read_to_string(east.cluster.kubeconfig())?
        .replace("name: testbed", "name: east")
        .replace("cluster: testbed", "cluster: east")
        .replace("admin", "east");
    let paths = format!(
        "--kubeconfig={}:{}",
        rig.cluster.kubeconfig().display(),
        rig.write("contexts", &contexts)?
    );
    let said = taskaction(&rig, 0, &format!("{paths} exec runs-on -- env"), "").await?;
    assert!(said.out.lines().any(|line| line == "NODE=east"), "{said:?}");
    machine.does("cut-off").await?;
    rig.edit("suspended", json!({"suspend": true})).await?;
    rig.finish("suspended").await?;
    operator
        .shows("taskaction_target_up{target=\"east\",reason=\"Unreachable\"} 0")
        .await?;
    rig.write("go", &"")?;
    rig.create("later", &task).await?;
    rig.completes("later", 0, 1).await?;
    machine.does("reconnect").await?;
    for name in ["runs-on", "suspended"] {
        rig.completes(name, 0, 1).await?;
    }
    assert_eq!(
        [rig.starts("runs-on"), rig.starts("later")],
        [["east"], ["node-1"]]
    );
    east.object(&east.path("pods"), |pods| {
        !pods.to_string().contains("\"finalizers\"")
    })
    .await?;
    machine.does("power-off").await
}
