//! Several items to a Pod.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use taskaction_testbed::{
    process::Operator,
    scenario::Scenario,
    spec::{Edit, RUNNER_IMAGE, shell, shell_with_folder},
    wait::eventually,
};

use crate::{
    QUICK, Test,
    arrays::{children, outcomes},
    cli::taskaction,
};

async fn start() -> Result<(Scenario, Operator)> {
    Scenario::with_operator(&format!("{QUICK} --runner-image={RUNNER_IMAGE}")).await
}

fn batch(spec: Value, count: u32) -> Value {
    spec.with("array", json!({"count": count, "itemsPerPod": count}))
        .with("retryBackoff", "10ms")
}

/// Waits until the items have written this to `/host/runs`.
async fn runs_are(scenario: &Scenario, expected: &str) -> Result<()> {
    eventually(async || {
        let runs = fs::read_to_string(scenario.file("runs"))?.replace('\n', " ");
        ensure!(runs.trim_end() == expected, "{runs}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn it_needs_no_shell_no_root_and_nothing_to_write_to() -> Test {
    assert!(fs::metadata(std::env::var("STATIC_RUNNER")?)?.len() <= 2 << 20);
    let (scenario, _operator) = start().await?;
    scenario.restrict().await?;
    scenario.quota(json!({"limits.memory": "1Gi"})).await?;
    let container = json!({
        "name": "main", "image": RUNNER_IMAGE, "command": ["/taskaction-runner", "install"], "args": ["$(FOLDER)"],
        "env": [{"name": "FOLDER", "value": "/dev/$(NAME)"}],
        "resources": {"limits": {"memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    let security =
        json!({"runAsNonRoot": true, "runAsUser": 4321, "seccompProfile": {"type": "RuntimeDefault"}});
    let spec = json!({
        "array": {"matrix": {"NAME": ["shm", "absent", "shm"]}, "itemsPerPod": 3},
        "template": {"spec": {"securityContext": security, "containers": [container]}},
    });
    scenario.create("locked", &spec).await?;
    assert_eq!(
        outcomes(&scenario.fails("locked", "ItemsFailed", "code 125").await?),
        ["0,2", "1"]
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn each_item_has_its_own_retries_timeout_and_exit_code_rules() -> Test {
    let (scenario, _operator) = start().await?;
    let script = "echo $TASKACTION_INDEX.$TASKACTION_ATTEMPT >>/host/runs; case $TASKACTION_INDEX in \
        0) [ $TASKACTION_ATTEMPT = 2 ];; 1) trap '' TERM; sleep 99;; 2) exit 2;; 3) [ -e /tmp/a ] || { touch /tmp/a; exit 75; };; \
        4) (true &); sleep 99 & printf unfinished;; \
        5) while ps -o stat,comm | grep -E '^Z|sleep'; do usleep 50000; done;; esac";
    let rules = json!([{"values": [2], "action": "Fail"}, {"values": [75], "action": "Ignore"}]);
    let spec = batch(shell_with_folder(script, &scenario.file("")), 6)
        .with("retries", 1)
        .with("timeout", "3s");
    scenario.create("rules", &spec.with("onExitCodes", rules)).await?;
    let status = scenario.fails("rules", "ItemsFailed", "").await?;
    assert_eq!(outcomes(&status), ["0,3-5", "1-2"]);
    runs_are(&scenario, "0.1 0.2 1.1 1.2 2.1 3.1 3.1 4.1 5.1").await?;
    let why = taskaction(&scenario, 0, "why rules", "").await?.out;
    assert!(why.contains("1 with Timeout (1)"), "{why}");
    assert_eq!(
        taskaction(&scenario, 0, "logs rules --index 4", "").await?.out,
        "unfinished\n"
    );
    assert_eq!(scenario.check().await?.pods, 1);
    Ok(())
}

#[tokio::test]
async fn an_eviction_a_suspension_and_a_delete_each_repeat_only_the_item_that_ran() -> Test {
    let (scenario, _operator) = start().await?;
    // Each odd item waits in its first run, and exits 0 when it is told to stop.
    let script = "i=$TASKACTION_INDEX; trap 'exit 0' TERM; seen=$(grep -c $i /host/runs); echo $i >>/host/runs; \
        case $i.$seen in [135].0) sleep 999 & wait;; esac";
    scenario.write("runs", &"")?;
    scenario
        .create("long", &batch(shell_with_folder(script, &scenario.file("")), 7))
        .await?;
    runs_are(&scenario, "0 1").await?;
    let child = children(&scenario, "long").await?.remove(0);
    let pod = scenario.running_pod(&child).await?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    scenario
        .cluster
        .call("POST", &scenario.path(&format!("pods/{pod}/eviction")), &eviction)
        .await?;
    runs_are(&scenario, "0 1 1 2 3").await?;
    scenario.edit("long", json!({"suspend": true})).await?;
    scenario
        .until(&child, |status| outcomes(status)[0] == "0-2")
        .await?;
    scenario.edit("long", json!({"suspend": false})).await?;
    runs_are(&scenario, "0 1 1 2 3 3 4 5").await?;
    scenario.delete(&scenario.action_path(&child)).await?;
    assert_eq!(
        outcomes(&scenario.reaches("long", "Completed").await?),
        ["0-6", ""]
    );
    runs_are(&scenario, "0 1 1 2 3 3 4 5 5 6").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn an_item_that_is_out_of_memory_gets_more_or_fails_alone() -> Test {
    let (scenario, _operator) = start().await?;
    let script = "echo $TASKACTION_INDEX >>/host/runs; exec dd if=/dev/zero of=/dev/null bs=$(SIZE) count=1";
    let spec = shell_with_folder(script, &scenario.file(""))
        .with("template.spec.containers.0.resources.limits.memory", "32Mi")
        .with(
            "array",
            json!({"matrix": {"SIZE": ["1M", "40M", "500M", "1M"]}, "itemsPerPod": 4}),
        )
        .with("retries", 1)
        .with("retryBackoff", "10ms")
        .with("onOutOfMemory", json!({"limit": "128Mi", "factor": 4}));
    scenario.create("hungry", &spec).await?;
    assert_eq!(
        outcomes(&scenario.fails("hungry", "ItemsFailed", "").await?),
        ["0-1,3", "2"]
    );
    runs_are(&scenario, "0 1 1 2 2 3").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn more_failures_than_a_termination_message_holds_are_all_recorded() -> Test {
    let (scenario, _operator) = start().await?;
    scenario
        .create(
            "flaky",
            &batch(shell("case $TASKACTION_INDEX in *[13579]) exit 1;; esac"), 1200),
        )
        .await?;
    let status = scenario
        .fails("flaky", "ItemsFailed", "600 of 1200 items failed; 600 succeeded")
        .await?;
    assert!(
        status
            .array
            .unwrap()
            .failed_indexes
            .iter()
            .all(|index| index % 2 == 1)
    );
    assert!(scenario.check().await?.pods > 1);
    Ok(())
}
