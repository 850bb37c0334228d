//! Logs that outlive their Pods, in a folder and on a real S3 server.

use serde_json::json;
use taskaction_testbed::{
    process::Signal,
    scenario::Scenario,
    spec::{Edit, as_indexed_job, shell},
    wait::{eventually, until},
};

use super::{images, s3::S3};
use crate::{
    Test,
    cli::taskaction,
    record::{archived, recorded_through_a_kill, with_sinks},
};

#[tokio::test]
async fn the_logs_of_attempts_members_items_and_other_targets_outlive_their_actions() -> Test {
    let mut scenario = Scenario::new().await?;
    let (flags, _receiver) = with_sinks(&mut scenario, None).await?;
    let east =
        json!([{"name": "east", "kubeconfig": scenario.file("kubeconfig"), "allowedNamespaces": ["*"]}]);
    let config: serde_json::Value = serde_json::from_str(&std::fs::read_to_string(scenario.file("config"))?)?;
    scenario.write("config", &config.with("targets", east))?;
    images::load_operator().await?;
    let _operator = scenario
        .operator(&format!(
            "{flags} --runner-image={}",
            taskaction_testbed::spec::RUNNER_IMAGE
        ))
        .await?;
    let items = shell("echo item $TASKACTION_INDEX").with("array.count", 2);
    let actions = [
        (
            "retried",
            shell("echo attempt $TASKACTION_ATTEMPT; exit 1")
                .with("retries", 1)
                .with("retryBackoff", "0s"),
        ),
        (
            "job",
            as_indexed_job(shell("echo shard $JOB_COMPLETION_INDEX"), 2),
        ),
        ("batch", items.clone().with("array.itemsPerPod", 2)),
        ("items", items),
        ("far", shell("echo from the east").with("targets", ["east"])),
        (
            "long",
            shell("echo first; yes $(printf %0999d 0) | head -n 2000; echo last"),
        ),
        (
            "stopped",
            shell("trap 'echo goodbye; exit 1' TERM; echo hello; sleep 600 & wait")
                .with("timeout", "3s")
                .with("template.spec.terminationGracePeriodSeconds", 20),
        ),
    ];
    for (name, spec) in &actions {
        scenario
            .create(name, &spec.clone().with("ttlSecondsAfterFinished", 0))
            .await?;
    }
    for (name, _) in &actions {
        scenario.gone(&scenario.action_path(name)).await?;
    }
    for (arguments, expected) in [
        ("retried", "attempt 2\n"),
        ("retried --attempt 1", "attempt 1\n"),
        ("batch --index 1", "item 1\n"),
        ("items --index 1", "item 1\n"),
        ("far", "from the east\n"),
        ("long --tail 1", "last\n"),
        ("stopped", "hello\ngoodbye\n"),
    ] {
        assert_eq!(
            taskaction(&scenario, 0, &format!("logs {arguments}"), "")
                .await?
                .out,
            expected,
            "{arguments}"
        );
    }
    let shards = taskaction(&scenario, 0, "logs job", "").await?.out;
    assert!(
        shards.contains("] shard 0\n") && shards.contains("] shard 1\n"),
        "{shards}"
    );
    let long = taskaction(&scenario, 3, "logs long", "").await?.out;
    assert!(
        long.starts_with("first\n") && long.contains("bytes are left out here") && long.len() < 1_050_000
    );
    let attempt = &archived(&scenario, "long").await?["attempts"][0];
    assert!(
        attempt["logs"][0]["state"] == "cut"
            && attempt["node"] == "node-1"
            && attempt["imageDigest"].is_string(),
        "{attempt}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn an_evicted_pods_log_is_saved_before_the_kubelet_removes_it() -> Test {
    let mut scenario = Scenario::new().await?;
    let (flags, _receiver) = with_sinks(&mut scenario, None).await?;
    let _operator = scenario.operator(&flags).await?;
    let script = "[ $HOSTNAME = task-0 ] || exec echo second; trap 'sleep 3; echo goodbye; exit 1' TERM; echo first; sleep 600 & wait";
    scenario
        .create(
            "task",
            &shell(script).with("template.spec.terminationGracePeriodSeconds", 20),
        )
        .await?;
    scenario.reaches("task", "Executing").await?;
    eventually(async || taskaction(&scenario, 0, "logs task", "").await).await?;
    scenario
        .cluster
        .call(
            "POST",
            &scenario.path("pods/task-0/eviction"),
            &json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "task-0"}}),
        )
        .await?;
    archived(&scenario, "task").await?;
    assert_eq!(
        taskaction(&scenario, 0, "logs task", "").await?.out,
        "first\ngoodbye\nsecond\n"
    );
    scenario.env.clear();
    let said = taskaction(&scenario, 3, "logs task --attempt 1", "").await?;
    assert!(
        said.out == "second\n" && said.err.contains("the log of task-0 is gone"),
        "{said:?}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn s3_gets_every_record_and_log_through_kills_a_stall_and_a_wrong_key() -> Test {
    let mut scenario = Scenario::new().await?;
    let s3 = S3::start(&scenario, "records").await?;
    let spec = shell("echo hello");
    let reached = futures::future::try_join_all((1..=12).map(async |fatal_write| {
        let mut scenario = Scenario::new().await?;
        scenario.env = s3.variables();
        let sinks = with_sinks(&mut scenario, Some("s3://records/kills")).await?;
        let reached = recorded_through_a_kill(&scenario, &sinks, &spec, fatal_write).await?;
        anyhow::ensure!(taskaction(&scenario, 0, "logs task", "").await?.out == "hello\n");
        Ok(reached)
    }))
    .await?;
    assert!(reached[4] && !reached[11], "{reached:?}");

    scenario.env = s3.variables();
    let (flags, receiver) = with_sinks(&mut scenario, Some("s3://records")).await?;
    scenario.env.push(("AWS_SECRET_ACCESS_KEY", "hunter2".to_owned()));
    let mut operator = scenario.operator(&flags).await?;
    scenario.env.pop();
    let spec = spec.with("ttlSecondsAfterFinished", 0);
    scenario.create("refused", &spec).await?;
    until("S3 has refused", || operator.log().contains("403")).await?;
    assert!(!operator.log().contains("hunter2"));
    operator.stop(Signal::KILL).await?;
    s3.signal(Signal::STOP)?;
    let _operator = scenario.operator(&flags).await?;
    scenario.create("stalled", &spec).await?;
    receiver.record_of("stalled").await?;
    s3.signal(Signal::CONT)?;
    for name in ["refused", "stalled"] {
        scenario.gone(&scenario.action_path(name)).await?;
        assert_eq!(
            taskaction(&scenario, 0, &format!("logs {name}"), "").await?.out,
            "hello\n"
        );
    }
    scenario.check().await.map(drop)
}
