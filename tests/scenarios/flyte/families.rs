//! Parents and their children.

use serde_json::{Value, json};
use taskaction_testbed::spec::Edit;

use super::rig::{Rig, template};
use crate::{QUICK, Test, counters};

fn owned_by(parent: &Value) -> Value {
    json!([{"apiVersion": "flyte.org/v1", "kind": "TaskAction", "name": parent["metadata"]["name"], "uid": parent["metadata"]["uid"]}])
}

#[tokio::test]
async fn a_parent_that_times_out_aborts_its_running_children_and_keeps_the_others() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    let parent = rig.submit("parent", template(), "run").await?;
    for (child, script, state) in [
        ("running", "run", "Executing"),
        ("finished", "exit 0", "Completed"),
    ] {
        rig.submit_with(
            child,
            template(),
            script,
            "metadata.ownerReferences",
            owned_by(&parent),
        )
        .await?;
        rig.reaches(child, state).await?;
    }
    rig.edit("parent", json!({"timeout": "1ms"})).await?;
    assert_eq!(
        rig.event_of("parent", 1, "TIMED_OUT").await?["errorInfo"]["code"],
        "MAX_RUNTIME_EXCEEDED"
    );
    rig.event_of("running", 1, "ABORTED").await?;
    rig.gone(&rig.path("pods/running-0")).await?;
    rig.settled("finished").await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_childs_timeout_reaches_its_parent_with_the_sdks_code() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    rig.submit_with(
        "child",
        template().with("metadata.timeout", "1s"),
        "run",
        "spec.parentActionName",
        json!("a"),
    )
    .await?;
    let status = rig
        .fails("child", "MAX_RUNTIME_EXCEEDED", "timeout of 1s")
        .await?;
    assert_eq!(
        (
            status.reason(),
            status.true_condition("Failed").unwrap().reason.as_str()
        ),
        ("TimedOut", "PermanentFailure")
    );
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_child_that_copied_its_finished_parents_labels_still_reports() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    let labels = json!({"flyte.org/termination-status": "terminated", "flyte.org/completed-time": "2020-01-01.00-00", "flyte.org/terminal-status-recorded": "true"});
    rig.submit_with("late", template(), "exit 1", "metadata.labels", labels)
        .await?;
    rig.event_of("late", 1, "FAILED").await?;
    rig.fails("late", "NonZeroExit", "").await?;
    let labels = rig.settled("late").await?["metadata"]["labels"].take();
    assert!(
        labels["flyte.org/terminal-status-recorded"].is_null()
            && labels["flyte.org/completed-time"] != "2020-01-01.00-00"
    );
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_task_that_keeps_blaming_the_system_is_relaunched_three_times() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start(QUICK).await?;
    rig.submit("r", template(), "run").await?;
    for relaunches in 0..4 {
        rig.until("r", |status| status.relaunches == relaunches).await?;
        let pod = rig.running_pod("r").await?;
        rig.write_error("r", 1, "SYSTEM").await?;
        rig.exit(&pod, 0).await?;
    }
    assert_eq!(counters(&rig.fails("r", "Boom", "it broke").await?), [1, 0, 3]);
    rig.check().await.map(drop)
}
