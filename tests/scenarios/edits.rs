//! No change of the spec, the settings or the namespace makes us fail or forget work that has started.

use serde_json::json;
use taskaction_flyte::messages::workflow::ConditionAction;
use taskaction_testbed::{
    process::Signal,
    scenario::Scenario,
    spec::{Edit, as_job, manifest, scripted},
};

use crate::{
    Test,
    cli::taskaction,
    flyte::rig::{Rig, encoded, template},
};

#[tokio::test]
async fn an_edit_works_as_in_go_or_is_reported_and_ignored() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario.create("task", &scripted("run")).await?;
    scenario.reaches("task", "Executing").await?;
    scenario
        .edit(
            "task",
            json!({"timeout": "30m2h", "onOutOfMemory": {"limit": "8GB"}}),
        )
        .await?;
    assert!(
        scenario
            .event("FieldIgnored")
            .await?
            .starts_with("spec.onOutOfMemory.limit")
    );
    scenario
        .edit("task", json!({"onOutOfMemory": {"limit": "8Gi"}}))
        .await?;
    scenario
        .until("task", |status| status.true_condition("FieldIgnored").is_none())
        .await?;
    scenario
        .edit("task", json!({"deadline": "99999999999999999999999h"}))
        .await?;
    scenario.exit("task-0", 0).await?;
    scenario.reaches("task", "Completed").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn narrower_settings_let_running_work_finish_and_start_no_more() -> Test {
    let mut rig = Rig::new().await?;
    let mut operator = rig.start("").await?;
    rig.submit("runs", template(), "run").await?;
    rig.reaches("runs", "Executing").await?;
    operator.stop(Signal::TERM).await?;
    rig.options["storagePrefixes"] = json!(["file://bucket/elsewhere"]);
    let _operator = rig.start("").await?;
    rig.submit("new", template(), "run").await?;
    rig.fails("new", "InvalidSpec", "storagePrefixes").await?;
    rig.exit("runs-0", 0).await?;
    rig.reaches("runs", "Completed").await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_deadline_applies_to_a_condition() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    let spec = encoded::<ConditionAction>(json!({"name": "approval"}))?;
    rig.create(
        "task",
        &json!({"actionType": "condition", "conditionSpec": spec, "deadline": "2s"}),
    )
    .await?;
    rig.fails("task", "DeadlineExceeded", "deadline of 2s").await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_job_whose_later_pods_are_denied_while_the_operator_is_down_fails_as_preview_says() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    let spec = as_job(scripted("run"))
        .with("resource.manifest.spec.completions", 2)
        .with("resource.manifest.metadata.name", "own");
    scenario.create("task", &spec).await?;
    scenario.reaches("task", "Executing").await?;
    operator.stop(Signal::KILL).await?;
    scenario.restrict().await?;
    scenario
        .exit(
            &scenario
                .kubectl("get pods -o jsonpath={.items[0].metadata.name}")
                .await?,
            0,
        )
        .await?;
    let refusals = scenario.path("events?fieldSelector=reason=FailedCreate");
    scenario
        .object(&refusals, |events| events["items"][0].is_object())
        .await?;
    let _operator = scenario.operator("").await?;
    scenario
        .fails("task", "AdmissionDenied", "violates PodSecurity")
        .await?;

    let said = taskaction(
        &scenario,
        1,
        "preview -f -",
        &manifest("other", &spec).to_string(),
    )
    .await?
    .err;
    assert!(
        said.contains("denied (PodSecurity)") && said.contains("own name \"own\""),
        "{said}"
    );
    scenario.check().await.map(drop)
}
