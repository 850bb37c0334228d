//! What `kubectl get`, kstatus and Argo CD read.

use anyhow::Result;
use serde_json::{Value, json};
use taskaction_testbed::{
    process::run,
    repository,
    scenario::Scenario,
    spec::{Edit, scripted},
};
use tokio::process::Command;

use crate::Test;

fn as_lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => table(items.iter().map(as_lua).collect()),
        Value::Object(fields) => table(
            fields
                .iter()
                .map(|(key, value)| format!("[{key:?}]={}", as_lua(value)))
                .collect(),
        ),
        scalar => scalar.to_string(),
    }
}

async fn argo_cds_verdict(scenario: &Scenario, name: &str) -> Result<String> {
    let action = scenario.cluster.get(&scenario.action_path(name)).await?;
    let script = repository("charts/taskaction-operator/files/argocd-health.lua");
    let program = format!(
        "obj = {}; io.write(dofile('{}').status)",
        as_lua(&action),
        script.display()
    );
    run(Command::new("lua").arg("-"), &program).await
}

#[tokio::test]
async fn each_state_reads_right_in_argo_cd_and_in_kubectl_get() -> Test {
    let scenario = Scenario::new().await?;
    let cases = [
        ("good", scripted("exit 0"), "Completed", "Healthy", ""),
        (
            "bad",
            scripted("exit 1"),
            "PermanentFailure",
            "Degraded",
            "NonZeroExit",
        ),
        (
            "held",
            scripted("run").with("suspend", true),
            "Queued",
            "Suspended",
            "Suspended",
        ),
        ("busy", scripted("run"), "Executing", "Progressing", ""),
    ];
    for (name, spec, ..) in &cases {
        assert_eq!(
            scenario.create(name, spec).await?["status"]["observedGeneration"],
            -1
        );
        assert_eq!(argo_cds_verdict(&scenario, name).await?, "Progressing");
    }
    let _operator = scenario.operator("").await?;
    for (name, _, state, health, reason) in cases {
        assert_eq!(scenario.reaches(name, state).await?.observed_generation, Some(1));
        assert_eq!(argo_cds_verdict(&scenario, name).await?, health);
        let row = scenario
            .kubectl(&format!("get taskaction {name} --no-headers"))
            .await?;
        assert!(
            row.split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .starts_with(&format!("{name} {state} {reason}")),
            "{row}"
        );
    }
    if scenario.cluster.is_at_least(31).await? {
        let running = scenario
            .kubectl("get taskactions -o name --field-selector=status.pluginPhase=PhaseRunning")
            .await?;
        assert_eq!(running, "taskaction.flyte.org/busy\n");
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn an_edit_after_the_end_is_observed_and_loses_nothing() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario.create("task", &scripted("exit 1")).await?;
    let mut before = scenario.reaches("task", "PermanentFailure").await?;
    scenario
        .edit("task", json!({"ttlSecondsAfterFinished": 9999}))
        .await?;
    let after = scenario
        .object(&scenario.action_path("task"), |it| {
            it["status"]["observedGeneration"] == 2
        })
        .await?;
    before.observed_generation = Some(2);
    assert_eq!(after["status"], json!(before));
    scenario.check().await.map(drop)
}
