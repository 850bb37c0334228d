//! Jobs get the same diagnosis as Pods, through their member Pods. Also runs every example.

use std::fs;

use serde_json::json;
use taskaction_testbed::{
    repository,
    scenario::Scenario,
    spec::{Edit, as_job, manifest, shell},
};

use crate::{Test, chart::offline, cli::taskaction, counters};

#[tokio::test]
async fn a_job_that_fails_spends_a_retry_whatever_the_actions_name() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let name = "long".repeat(60);
    scenario
        .create(
            &name,
            &as_job(shell("exit 1"))
                .with("retries", 1)
                .with("retryBackoff", "0s"),
        )
        .await?;
    assert_eq!(
        counters(&scenario.fails(&name, "WorkloadFailed", "backoff limit").await?),
        [2, 0, 0]
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn the_pods_of_a_job_that_has_failed_by_its_rule_stop_before_the_next_job_starts() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let spec = as_job(shell(
        "echo index $JOB_COMPLETION_INDEX | tee /dev/termination-log; [ $JOB_COMPLETION_INDEX = 1 ] && sleep 600; sleep 2; exit 1",
    ))
    .with("resource.manifest.spec.completionMode", "Indexed")
    .with("resource.manifest.spec.completions", 2)
    .with("resource.manifest.spec.parallelism", 2)
    .with("resource.manifest.spec.backoffLimit", 9)
    .with("resource.failedWhen", "self.status.failed > 0")
    .with("retries", 1)
    .with("retryBackoff", "0s");
    scenario.create("task", &spec).await?;
    assert_eq!(
        counters(
            &scenario
                .fails("task", "WorkloadFailed", "exited with code 1; it wrote: index 0")
                .await?
        ),
        [2, 0, 0]
    );
    assert!(scenario.check().await?.pods >= 4);
    assert!(
        taskaction(&scenario, 0, "logs task", "")
            .await?
            .out
            .contains("index 0\n")
    );
    Ok(())
}

#[tokio::test]
async fn a_jobs_failure_names_the_container_its_exit_and_its_last_words() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let hungry = shell("sleep 2; exec tail /dev/zero")
        .with("template.spec.containers.0.resources.limits.memory", "24Mi");
    scenario.create("hungry", &as_job(hungry)).await?;
    let exits = manifest(
        "exits",
        &as_job(shell("echo no such table | tee /dev/termination-log; exit 3")),
    )
    .to_string();
    assert_eq!(
        taskaction(&scenario, 1, "run -f -", &exits).await?.out,
        "no such table\n"
    );
    let status = scenario
        .fails(
            "exits",
            "WorkloadFailed",
            "container main exited with code 3; it wrote: no such table",
        )
        .await?;
    assert_eq!(status.attempt_history[0].exit_code, Some(3));
    assert_eq!(
        taskaction(&scenario, 0, "logs exits", "").await?.out,
        "no such table\n"
    );
    scenario
        .fails("hungry", "WorkloadFailed", "memory limit of 24Mi")
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_suspended_job_waits_and_its_timeout_stands_still() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let suspend = async |suspend: bool| {
        let job = format!("/apis/batch/v1/namespaces/{}/jobs/task-0", scenario.namespace);
        scenario
            .cluster
            .call("PATCH", &job, &json!({"spec": {"suspend": suspend}}))
            .await
    };
    scenario.create("task", &as_job(shell("sleep 600"))).await?;
    let started_at = scenario
        .reaches("task", "Executing")
        .await?
        .attempt_history
        .remove(0)
        .started_at
        .unwrap()
        .0;
    suspend(true).await?;
    let suspended = scenario.waits_for("task", "Suspended").await?;
    assert_eq!(suspended.reason(), "Queued");
    let timeout = format!(
        "{}s",
        suspended
            .waiting
            .unwrap()
            .since
            .0
            .duration_since(started_at)
            .as_secs()
            + 3
    );
    scenario.edit("task", json!({"timeout": timeout})).await?;
    // This action ends only after the timeout would have, had its clock kept running.
    scenario.create("clock", &json!({"sleep": "5s"})).await?;
    scenario.reaches("clock", "Completed").await?;
    scenario.waits_for("task", "Suspended").await?;
    suspend(false).await?;
    let status = scenario.fails("task", "Timeout", &timeout).await?;
    assert!(status.attempt_history[0].suspended_millis >= 5000);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn every_example_ends_as_it_says() -> Test {
    let scenario = Scenario::new().await?;
    let targets = repository("examples/values/targets.yaml");
    let _operator = scenario
        .operator(&format!(
            "--missing-config-grace=1s --config={}",
            targets.display()
        ))
        .await?;
    let applied = scenario
        .kubectl(&format!("apply -o name -f {}", repository("examples").display()))
        .await?;
    assert_eq!(
        applied.lines().count() + ["engines", "k9s", "recipes", "values"].len(),
        fs::read_dir(repository("examples"))?.count()
    );
    for name in applied.lines().filter_map(|line| line.split('/').nth(1)) {
        scenario
            .reaches(
                name,
                if name == "denied" {
                    "PermanentFailure"
                } else {
                    "Completed"
                },
            )
            .await?;
    }
    let mut shards: Vec<_> = scenario
        .kubectl("logs -l job-name=indexed-job-0")
        .await?
        .lines()
        .map(str::to_owned)
        .collect();
    shards.sort();
    assert_eq!(shards, ["shard 0", "shard 1", "shard 2"]);
    let hungry = scenario.status("more-memory").await?;
    assert_eq!(
        (hungry.attempts, hungry.raised_memory["main"].as_str()),
        (2, "128Mi")
    );
    for values in fs::read_dir(repository("examples/values"))? {
        offline(&format!("template CHART -f {}", values?.path().display())).await?;
    }
    scenario.check().await.map(drop)
}
