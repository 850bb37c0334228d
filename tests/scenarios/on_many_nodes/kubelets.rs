//! Kubelets that restart, nodes that reboot or vanish, and a runtime that starts nothing.

use std::fs;

use serde_json::json;
use taskaction_testbed::{
    process::{Signal, run},
    spec::{Edit, as_job},
};
use tokio::process::Command;

use super::{Rig, first_cause};
use crate::{QUICK, Test};

#[tokio::test]
async fn a_pod_that_a_restarted_kubelet_kills_is_lost_whatever_its_exit() -> Test {
    let rig = Rig::new().await?;
    let mut operator = rig.operator(QUICK).await?;
    let (first, second) = (rig.machine("node-1"), rig.machine("node-2"));
    let label = format!("pool={}", rig.namespace);
    first.label(&label).await?;
    let selecting = |on_term| {
        rig.task(on_term, ":")
            .with("template.spec.nodeSelector.pool", &rig.namespace)
    };
    let tasks = [
        ("zero", selecting("exit 0")),
        ("nonzero", selecting("exit 143")),
        ("job", as_job(selecting("exit 0"))),
        ("admitted", rig.task("exit 0", ":")),
    ];
    rig.start(&tasks).await?;
    // The operator is to judge by the last version alone.
    operator.stop(Signal::KILL).await?;
    first.label("pool-").await?;
    second.label(&label).await?;
    first.does("restart-kubelet").await?;
    let running = rig.path("pods?fieldSelector=status.phase=Running");
    rig.object(&running, |pods| {
        pods["items"].as_array().is_some_and(|all| all.len() == 1)
    })
    .await?;
    rig.write("go", &"")?;
    let _operator = rig.operator(QUICK).await?;
    for name in ["zero", "nonzero", "job"] {
        assert_eq!(first_cause(&rig.completes(name, 1, 2).await?)?, "NodeFailure");
    }
    rig.completes("admitted", 0, 1).await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_reboot_is_a_relaunch_on_another_node() -> Test {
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
    node.does("boot").await?;
    for name in ["pod", "job"] {
        assert_eq!(first_cause(&rig.completes(name, 1, 2).await?)?, "NodeFailure");
        assert_ne!(rig.starts(name)[1], "node-1");
    }
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_pod_that_a_reboot_leaves_pending_for_ever_is_relaunched() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.operator(QUICK).await?;
    // A Secret that is missing holds it between its init container and its task.
    let task = rig.task("exit 0", ":");
    let init = json!([{"name": "init", "image": task["template"]["spec"]["containers"][0]["image"], "command": ["true"]}]);
    let task = task.with("template.spec.initContainers", init).with(
        "template.spec.containers.0.envFrom",
        json!([{"secretRef": {"name": "late"}}]),
    );
    for (name, spec) in [("pod", task.clone()), ("job", as_job(task))] {
        rig.create(name, &spec).await?;
        rig.waits_for(name, "CreateContainerConfigError").await?;
    }
    let node = rig.machine("node-1");
    node.does("power-off").await?;
    rig.kubectl("create secret generic late").await?;
    rig.write("go", &"")?;
    node.does("boot").await?;
    for name in ["pod", "job"] {
        assert_eq!(first_cause(&rig.completes(name, 1, 1).await?)?, "NodeFailure");
    }
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_node_whose_runtime_starts_nothing_is_avoided_but_never_ruled_out() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.operator("--system-failure-backoff=2s").await?;
    let node = rig.machine("node-1");
    // While the file `broken` exists, the node starts only sandboxes.
    let broken = rig.write("broken", &"")?;
    let script = format!(
        r#"cp "$(which runc)" /run/runc
        cat >/run/wrapper <<'END'
#!/bin/sh
        bundle=$(echo "$*" | sed -n 's/.* create .*--bundle \([^ ]*\).*/\1/p')
        if [ -e {broken} ] && grep -qs 'container-type":"container' "$bundle/config.json"; then exit 1; fi
        exec /run/runc "$@"
END
        chmod +x /run/wrapper
        mount --bind /run/wrapper "$(which runc)""#
    );
    let target = fs::read_to_string(node.folder().join("machine.pid"))?;
    run(
        Command::new("nsenter").args(["--mount", "--target", target.trim(), "sh", "-ec", &script]),
        "",
    )
    .await?;
    rig.write("go", &"")?;
    rig.create("free", &rig.task("exit 0", ":")).await?;
    let bound = rig.task("exit 0", ":").with(
        "template.spec.nodeSelector",
        json!({"kubernetes.io/hostname": "node-1"}),
    );
    rig.create("bound", &bound).await?;
    let free = rig.completes("free", 1, 1).await?;
    rig.until("bound", |status| status.relaunches > 0).await?;
    fs::remove_file(broken)?;
    assert_eq!(
        (first_cause(&free)?, free.attempt_history[0].node.as_deref()),
        ("NodeFailure", Some("node-1"))
    );
    rig.reaches("bound", "Completed").await?;
    assert_eq!(rig.starts("bound"), ["node-1"]);
    rig.check().await.map(drop)
}
