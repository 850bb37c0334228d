//! `suspend`, and what Kueue does to a workload.

use std::fs;

use anyhow::Context;
use serde_json::{Value, json};
use taskaction_testbed::{
    repository,
    scenario::Scenario,
    spec::{Edit, as_job, manifest, scripted},
};

use crate::{Test, counters};

/// The stand-in node's Pods are never ready, which the built-in rule asks for.
fn running_job() -> Value {
    as_job(scripted("run")).with("resource.runningWhen", "self.status.active > 0")
}

#[tokio::test]
async fn suspending_stops_any_kind_of_work_and_spends_nothing() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--max-relaunches=0 --max-system-failures=0").await?;
    for (name, spec) in [
        ("pod", scripted("run")),
        ("job", running_job()),
        ("sleep", json!({"sleep": "1h"})),
    ] {
        scenario.create(name, &spec.with("suspend", true)).await?;
        assert!(
            scenario
                .waits_for(name, "Suspended")
                .await?
                .attempt_history
                .is_empty()
        );
        for round in 1..=2 {
            scenario.edit(name, json!({"suspend": false})).await?;
            scenario.reaches(name, "Executing").await?;
            scenario.edit(name, json!({"suspend": true})).await?;
            let has_stopped = |status: &taskaction_api::TaskActionStatus| {
                status
                    .attempt_history
                    .last()
                    .is_some_and(|last| last.finished_at.is_some() && !last.stopping)
            };
            let status = scenario.until(name, has_stopped).await?;
            assert_eq!(
                (counters(&status), status.attempt_history.len()),
                ([1, 0, 0], round)
            );
            assert_eq!(status.waiting.context("it does not wait")?.cause, "Suspended");
        }
        scenario.edit(name, json!({"abort": true})).await?;
        scenario.reaches(name, "Aborted").await?;
    }
    assert_eq!(scenario.proxy.count("POST events"), 0);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn only_kueues_labels_reach_a_workload() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let labels = json!({"kueue.x-k8s.io/queue-name": "team", "app": "shop"});
    for (kind, spec) in [("pod", scripted("exit 0")), ("job", as_job(scripted("exit 0")))] {
        let action = manifest(kind, &spec).with("metadata.labels", &labels);
        scenario.kubectl_with("create -f -", &action.to_string()).await?;
        scenario.reaches(kind, "Completed").await?;
        let selector = format!("kueue.x-k8s.io/queue-name=team,!app,taskaction.flyte.org/name={kind}");
        assert!(
            scenario
                .kubectl(&format!("get {kind} -o name -l {selector}"))
                .await?
                .ends_with(&format!("/{kind}-0\n"))
        );
    }
    scenario.check().await.map(drop)
}

/// `make interop` runs the real Kueue, and captured these writes.
#[tokio::test]
async fn kueues_pre_emption_spends_nothing() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--max-relaunches=0 --max-system-failures=0").await?;
    let versions = fs::read_to_string(repository(
        "crates/workloads/src/pod/tests/captured/kueue-preempted.jsonl",
    ))?;
    let last: Value = serde_json::from_str(versions.lines().last().context("no versions")?)?;
    let conditions = last["status"]["conditions"].as_array().context("no conditions")?;
    let kueues: Vec<_> = conditions
        .iter()
        .filter(|condition| condition["type"] == "TerminationTarget")
        .collect();

    scenario.create("pod", &scripted("run")).await?;
    let pod = scenario.path(&format!("pods/{}", scenario.running_pod("pod").await?));
    scenario
        .cluster
        .call(
            "PATCH",
            &format!("{pod}/status"),
            &json!({"status": {"conditions": kueues}}),
        )
        .await?;
    scenario.delete(&pod).await?;
    let status = scenario
        .until("pod", |status| status.attempt_history.len() == 2)
        .await?;
    assert_eq!(counters(&status), [1, 0, 0]);
    assert!(
        status.attempt_history[0]
            .error
            .as_ref()
            .is_some_and(|error| error.message.contains("stopped by Kueue"))
    );

    scenario.create("job", &running_job()).await?;
    for (suspend, reason) in [(true, "Queued"), (false, "Executing")] {
        scenario
            .reaches("job", if suspend { "Executing" } else { "Queued" })
            .await?;
        scenario
            .kubectl(&format!(
                "patch job job-0 -p {}",
                json!({"spec": {"suspend": suspend}})
            ))
            .await?;
        let status = scenario.reaches("job", reason).await?;
        assert_eq!(
            (counters(&status), status.waiting.map(|it| it.cause)),
            ([1, 0, 0], suspend.then(|| "Suspended".to_owned()))
        );
    }
    scenario.check().await.map(drop)
}
