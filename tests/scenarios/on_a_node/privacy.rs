//! A task's output is only for those who may read its log.

use futures::future::try_join_all;
use serde_json::json;
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, as_job, manifest, shell},
};

use crate::{Test, cli::taskaction};

/// Prints a word that is nowhere in the spec.
const LEAK: &str = "echo hunter$((1 + 1))";
const MAIN: &str = "template.spec.containers.0";

#[tokio::test]
async fn a_failure_is_explained_by_its_log_to_those_who_may_read_that_and_to_nobody_else() -> Test {
    let (scenario, operator) = Scenario::with_operator("").await?;
    let crash = || shell(&format!("{LEAK}; exit 1"));
    let hang = || shell(&format!("{LEAK}; sleep 600"));
    let probe = json!({"exec": {"command": ["false"]}, "periodSeconds": 1, "failureThreshold": 3});
    let init = crash()["template"]["spec"]["containers"][0]
        .take()
        .with("name", "init");
    let with_init = shell("true").with("template.spec.initContainers", [init]);
    let cases = [
        ("crash", crash().with("retries", 1).with("retryBackoff", "0s")),
        ("job", as_job(crash())),
        ("timeout", hang().with("timeout", "3s")),
        ("probe", hang().with(&format!("{MAIN}.livenessProbe"), probe)),
        (
            "message",
            shell(&format!("echo halfway >/dev/termination-log; {LEAK}; exit 1")),
        ),
        ("init", with_init.clone()),
    ];
    scenario
        .kubectl("create role reader --verb=get,list --resource=taskactions,pods,events")
        .await?;
    scenario
        .kubectl("create rolebinding reader --role=reader --user=reader")
        .await?;
    try_join_all(cases.iter().map(async |(name, spec)| {
        scenario.create(name, spec).await?;
        scenario
            .until(name, |status| status.error_state.is_some())
            .await?;
        let why = taskaction(&scenario, 0, &format!("why {name}"), "").await?.out;
        assert!(why.contains("hunter2"), "{why}");
        let why = taskaction(&scenario, 0, &format!("why {name} --as reader"), "")
            .await?
            .out;
        assert!(
            !why.contains("hunter2") && why.contains("cannot be read"),
            "{why}"
        );
        anyhow::Ok(())
    }))
    .await?;
    let said = taskaction(&scenario, 1, "run -f -", &manifest("run", &with_init).to_string()).await?;
    assert!(
        said.err.contains("container init in run-0 ends with:\nhunter2"),
        "{said:?}"
    );
    scenario.event("AttemptFailed").await?;
    assert!(
        !scenario
            .kubectl("get taskactions,pods,jobs,events -o json")
            .await?
            .contains("hunter2")
    );
    assert!(!operator.log().contains("hunter2"));
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn output_that_a_template_asks_for_is_in_status_and_never_in_an_event() -> Test {
    let (scenario, operator) = Scenario::with_operator("").await?;
    let crash = shell(&format!("{LEAK}; exit 1")).with(
        &format!("{MAIN}.terminationMessagePolicy"),
        "FallbackToLogsOnError",
    );
    let sidecar = crash["template"]["spec"]["containers"][0]
        .clone()
        .with("name", "side")
        .with("restartPolicy", "Always");
    let sidecar = sidecar.with("startupProbe", json!({"exec": {"command": ["false"]}}));
    for (name, spec) in [
        ("crash", crash.clone()),
        ("job", as_job(crash.clone())),
        ("backing-off", crash.with("retries", 1).with("retryBackoff", "1h")),
        (
            "looping",
            shell("true").with("template.spec.initContainers", [sidecar]),
        ),
    ] {
        scenario.create(name, &spec).await?;
    }
    for name in ["backing-off", "looping"] {
        scenario
            .until(name, |status| status.message().contains("hunter2"))
            .await?;
        scenario.edit(name, json!({"deadline": "1s"})).await?;
    }
    for (name, code) in [
        ("crash", "NonZeroExit"),
        ("job", "WorkloadFailed"),
        ("backing-off", "DeadlineExceeded"),
        ("looping", "DeadlineExceeded"),
    ] {
        scenario.fails(name, code, "hunter2").await?;
        let events = scenario.path(&format!(
            "events?fieldSelector=involvedObject.name={name},reason={code}"
        ));
        scenario
            .object(&events, |list| list["items"][0].is_object())
            .await?;
    }
    assert!(!scenario.kubectl("get events -o json").await?.contains("hunter2"));
    assert!(!operator.log().contains("hunter2"));
    scenario.check().await.map(drop)
}
