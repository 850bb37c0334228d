use serde_json::{Value, json};
use taskaction_flyte::messages::workflow::ConditionAction;
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, manifest, scripted},
    wait::eventually,
};

use super::taskaction;
use crate::{
    Test,
    flyte::rig::{Rig, encoded, template},
};

#[tokio::test]
async fn why_abort_and_retry() -> Test {
    let scenario = Scenario::new().await?;
    let submit = async |name, spec| {
        taskaction(
            &scenario,
            0,
            "run --detach -f -",
            &manifest(name, &spec)
                .with("metadata.labels.batch", "one")
                .to_string(),
        )
        .await
    };
    assert_eq!(
        submit("runs", scripted("run")).await?.out,
        "taskaction.flyte.org/runs created\n"
    );
    eventually(async || {
        let said = taskaction(&scenario, 0, "why runs", "").await?;
        anyhow::ensure!(said.out.contains("no operator seems to be running"), "{said:?}");
        Ok(())
    })
    .await?;
    let _operator = scenario.operator("").await?;
    for name in ["fails", "fails-too"] {
        submit(
            name,
            scripted("exit 3").with("retries", 1).with("retryBackoff", "0s"),
        )
        .await?;
        scenario.fails(name, "NonZeroExit", "").await?;
    }
    submit(
        "waits",
        scripted("exit 3").with("retries", 1).with("retryBackoff", "1h"),
    )
    .await?;
    scenario.waits_for("waits", "RetryBackoff").await?;

    let story = taskaction(&scenario, 0, "why fails", "").await?.out;
    for words in [
        "fails: PermanentFailure\n",
        "Attempt  1, fails-0 on local",
        "Attempt  2, fails-1",
        "exited with code 3",
        "To do",
    ] {
        assert!(story.contains(words) && !story.contains('\x1b'), "{story}");
    }
    assert!(
        taskaction(&scenario, 0, "why waits", "")
            .await?
            .out
            .contains("Next try in 59m")
    );
    assert!(
        taskaction(&scenario, 0, "why", "")
            .await?
            .out
            .starts_with("    2 failed: NonZeroExit (fails, fails-too)\n")
    );
    let groups: Value = serde_json::from_str(&taskaction(&scenario, 0, "why -A -o json", "").await?.out)?;
    assert!(
        groups
            .to_string()
            .contains(&format!("{}/waits", scenario.namespace))
    );
    taskaction(&scenario, 2, "why absent", "").await?;

    assert!(
        taskaction(&scenario, 2, "retry runs", "")
            .await?
            .err
            .contains("has not ended")
    );
    for bad in [
        "abort staging/runs",
        "abort pod/runs",
        "abort ta/staging/runs",
        "resume fails",
    ] {
        taskaction(&scenario, 2, bad, "").await?;
    }
    taskaction(&scenario, 0, "why ta/runs taskaction.flyte.org/runs", "").await?;
    assert_eq!(scenario.status("runs").await?.reason(), "Executing");
    taskaction(&scenario, 0, "abort runs", "").await?;
    scenario.reaches("runs", "Aborted").await?;
    let copy: Value = serde_json::from_str(&taskaction(&scenario, 0, "retry runs -o json", "").await?.out)?;
    scenario
        .reaches(copy["metadata"]["name"].as_str().unwrap(), "Executing")
        .await?;
    let many = taskaction(&scenario, 0, "retry -l batch=one --all", "").await?;
    assert_eq!(
        (many.out.lines().count(), many.err.lines().count()),
        (3, 2),
        "{many:?}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn logs_says_that_a_sleep_has_none() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario.create("nap", &json!({"sleep": "0s"})).await?;
    scenario.reaches("nap", "Completed").await?;
    for command in ["logs nap", "logs -f nap"] {
        assert!(
            taskaction(&scenario, 2, command, "")
                .await?
                .err
                .contains("only waits")
        );
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn an_action_that_cannot_be_decoded_does_not_stop_a_retry_of_many() -> Test {
    let scenario = Scenario::new().await?;
    for name in ["odd", "sound"] {
        let action = manifest(name, &json!({"sleep": "0s"})).with("metadata.labels.batch", "one");
        scenario.kubectl_with("create -f -", &action.to_string()).await?;
    }
    let status = json!({"status": {"failingSince": "2030-01-01T00:00:00+99:00"}});
    scenario
        .cluster
        .call("PATCH", &(scenario.action_path("odd") + "/status"), &status)
        .await?;
    let _operator = scenario.operator("").await?;
    scenario.reaches("sound", "Completed").await?;
    taskaction(&scenario, 1, "wait -l batch=one", "").await?;
    let said = taskaction(&scenario, 1, "retry -l batch=one --all", "").await?;
    assert!(
        said.out.contains("/sound-retry-") && said.err.contains("skipping: odd cannot be decoded"),
        "{said:?}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn flytes_actions_are_decoded_signalled_and_aborted_by_deletion() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    rig.submit("r", template(), "run").await?;
    rig.reaches("r", "Executing").await?;
    assert!(
        taskaction(&rig, 0, "why r", "")
            .await?
            .out
            .contains("task t version ?, image none")
    );
    taskaction(&rig, 2, "signal r 1", "").await?;
    taskaction(&rig, 0, "abort r", "").await?;
    rig.event_of("r", 1, "ABORTED").await?;

    let spec = encoded::<ConditionAction>(json!({"type": {"simple": "INTEGER"}}))?;
    rig.create("gate", &json!({"actionType": "condition", "conditionSpec": spec}))
        .await?;
    for (value, code) in [("soon", 2), ("-5", 0), ("-5", 0), ("6", 2)] {
        taskaction(&rig, code, &format!("signal gate {value}"), "").await?;
    }
    let status = rig.reaches("gate", "Signaled").await?;
    let literal = encoded::<taskaction_flyte::messages::core::Literal>(
        json!({"scalar": {"primitive": {"integer": -5}}}),
    )?;
    assert_eq!(
        (status.signal_value, status.signalled_by.as_deref()),
        (Some(literal), Some("admin"))
    );
    rig.check().await.map(drop)
}

#[tokio::test]
async fn release_removes_our_finalizers_from_every_kind_and_no_others() -> Test {
    let scenario = Scenario::new().await?;
    let metadata = |ours: &str| json!({"name": "held", "labels": {"taskaction.flyte.org/uid": "gone"}, "finalizers": [ours, "example.com/theirs"]});
    let action = json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "metadata": metadata("taskaction.flyte.org/workloads"), "spec": {"sleep": "1h"}});
    let workload =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("taskaction.flyte.org/result")});
    scenario
        .cluster
        .call("POST", &scenario.path("configmaps"), &workload)
        .await?;
    scenario
        .cluster
        .call("POST", scenario.action_path("").trim_end_matches('/'), &action)
        .await?;
    let finalizers = async || {
        scenario
            .kubectl("get configmap,taskaction held -o jsonpath={..finalizers[*]}")
            .await
    };

    assert_eq!(
        taskaction(&scenario, 0, "release --dry-run", "")
            .await?
            .out
            .matches("released (dry run)")
            .count(),
        2
    );
    assert_eq!(finalizers().await?.split(' ').count(), 4);
    scenario
        .kubectl("create rolebinding editor --clusterrole=cluster-admin --user=editor")
        .await?;
    assert!(
        taskaction(&scenario, 3, "release --as editor", "")
            .await?
            .err
            .contains("cannot tell")
    );
    assert_eq!(finalizers().await?.split(' ').count(), 4);
    assert!(
        taskaction(&scenario, 3, "release --as nobody", "")
            .await?
            .err
            .contains("forbidden")
    );
    assert_eq!(
        taskaction(&scenario, 0, "release --force", "")
            .await?
            .out
            .lines()
            .count(),
        2
    );
    assert_eq!(finalizers().await?, "example.com/theirs example.com/theirs");
    assert_eq!(taskaction(&scenario, 0, "release --force", "").await?.out, "");
    Ok(())
}
