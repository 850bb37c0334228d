use std::fs;

use serde_json::{Value, json};
use taskaction_testbed::{process::Signal, spec::Edit};

use super::rig::{Rig, template};
use crate::Test;

const HIT: i32 = 2;
const POPULATED: i32 = 3;
const PUT_FAILURE: i32 = 5;

async fn produce(rig: &Rig, run: &str) -> anyhow::Result<i32> {
    let pod = rig.running_pod(run).await?;
    fs::write(rig.attempt_file(run, 1, "outputs.pb").await?, run)?;
    rig.exit(&pod, 0).await?;
    Ok(rig.reaches(run, "Completed").await?.cache_status)
}

#[tokio::test]
async fn a_reservation_makes_others_wait_for_the_result_also_across_a_restart() -> Test {
    let rig = Rig::new().await?;
    let mut operator = rig.start("").await?;
    let task = template().with(
        "metadata",
        json!({"discoverable": true, "cacheSerializable": true}),
    );
    rig.submit("first", task.clone(), "run").await?;
    rig.reaches("first", "Executing").await?;
    operator.stop(Signal::KILL).await?;
    let expiry = |state: &Value| state["reservations"][0][1].as_f64().unwrap_or(0.0);
    let lapses_at = expiry(&rig.services("/state", |_| true).await?);
    let _operator = rig.start("").await?;
    rig.services("/state", |state| expiry(state) > lapses_at + 3.0)
        .await?;

    rig.submit("second", task, "run").await?;
    let waiting = rig.waits_for("second", "Cache").await?;
    assert_eq!(
        (waiting.plugin_phase.as_deref(), waiting.cache_status),
        (Some("PhaseWaitingForCache"), 1)
    );
    assert_eq!(produce(&rig, "first").await?, POPULATED);
    let served = rig.reaches("second", "Completed").await?;
    assert_eq!((served.cache_status, served.attempt_history.len()), (HIT, 0));
    assert_eq!(
        fs::read(rig.attempt_file("second", 1, "outputs.pb").await?)?,
        b"first"
    );
    assert_eq!(
        rig.event_of("second", 1, "SUCCEEDED").await?["cacheStatus"],
        "CACHE_HIT"
    );
    rig.services("/state", |state| state["reservations"] == json!([]))
        .await?;
    assert_eq!(rig.check().await?.pods, 1);
    Ok(())
}

#[tokio::test]
async fn a_race_an_outage_and_a_dangling_entry_do_no_harm() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("--max-system-failures=0").await?;
    let submit = async |run| {
        rig.submit(run, template().with("metadata.discoverable", true), "run")
            .await?;
        rig.event_of(run, 1, "RUNNING").await
    };
    for run in ["winner", "loser", "unlucky"] {
        submit(run).await?;
    }
    assert_eq!(
        [produce(&rig, "winner").await?, produce(&rig, "loser").await?],
        [POPULATED; 2]
    );
    rig.services("/cache-down", |state| {
        state["entries"].to_string().contains("winner")
    })
    .await?;
    assert_eq!(produce(&rig, "unlucky").await?, PUT_FAILURE);
    rig.submit("blind", template().with("metadata.discoverable", true), "exit 0")
        .await?;
    rig.reaches("blind", "Completed").await?;
    rig.services("/up", |_| true).await?;

    fs::remove_file(rig.attempt_file("winner", 1, "outputs.pb").await?)?;
    submit("healer").await?;
    assert_eq!(produce(&rig, "healer").await?, POPULATED);
    rig.services("/state", |state| state["entries"].to_string().contains("healer"))
        .await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn an_outage_makes_a_serialized_task_wait_and_counts_nothing() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("--max-system-failures=0").await?;
    rig.services("/down", |_| true).await?;
    rig.submit(
        "r",
        template().with(
            "metadata",
            json!({"discoverable": true, "cacheSerializable": true}),
        ),
        "exit 0",
    )
    .await?;
    assert!(
        rig.waits_for("r", "Cache")
            .await?
            .message()
            .starts_with("cannot reserve")
    );
    rig.services("/up", |_| true).await?;
    rig.reaches("r", "Completed").await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn what_a_task_writes_after_its_timeout_is_not_cached() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    let task = template().with(
        "metadata",
        json!({"discoverable": true, "timeout": "1s", "retries": {"retries": 1}}),
    );
    rig.submit("r", task, "dead").await?;
    rig.waits_for("r", "PreviousWorkload").await?;
    fs::write(rig.attempt_file("r", 1, "outputs.pb").await?, "half of it")?;
    rig.exit("r-0", 0).await?;
    rig.fails("r", "Timeout", "").await?;
    rig.exit("r-1", 0).await?;
    assert_eq!(rig.services("/state", |_| true).await?["entries"], json!([]));
    rig.check().await.map(drop)
}
