//! Jobs, more memory, and every example.

use std::fs;

use taskaction_testbed::{
    repository,
    scenario::Scenario,
    spec::{Edit, as_job, shell},
};

use crate::{Test, chart::offline, counters};

#[tokio::test]
async fn a_job_that_fails_spends_a_retry_whatever_the_actions_name() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let name = "long".repeat(60);
    scenario.create(&name, &as_job(shell("exit 1")).with("retries", 1).with("retryBackoff", "0s")).await?;
    assert_eq!(counters(&scenario.fails(&name, "WorkloadFailed", "backoff limit").await?), [2, 0, 0]);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn every_example_ends_as_it_says() -> Test {
    let scenario = Scenario::new().await?;
    scenario.allow("patch", "taskactions").await?;
    let targets = repository("examples/values/targets.yaml");
    let _operator =
        scenario.operator(&format!("--missing-config-grace=1s --config={}", targets.display())).await?;
    let applied = scenario.kubectl(&format!("apply -o name -f {}", repository("examples").display())).await?;
    assert_eq!(applied.lines().count() + 1, fs::read_dir(repository("examples"))?.count());
    for name in applied.lines().filter_map(|line| line.split('/').nth(1)) {
        scenario.reaches(name, if name == "denied" { "PermanentFailure" } else { "Completed" }).await?;
    }
    let mut shards: Vec<_> =
        scenario.kubectl("logs -l job-name=indexed-job-0").await?.lines().map(str::to_owned).collect();
    shards.sort();
    assert_eq!(shards, ["shard 0", "shard 1", "shard 2"]);
    let hungry = scenario.status("more-memory").await?;
    assert_eq!((hungry.attempts, hungry.raised_memory["main"].as_str()), (2, "128Mi"));
    for values in fs::read_dir(repository("examples/values"))? {
        offline(&format!("template CHART -f {}", values?.path().display())).await?;
    }
    scenario.check().await.map(drop)
}
