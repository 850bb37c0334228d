//! A target that takes a workload, but cannot start its Pods.

use anyhow::Result;
use serde_json::{Value, json};
use taskaction_testbed::{
    process::Operator,
    scenario::Scenario,
    spec::{Edit, as_job, shell},
};

use crate::{Test, cli::taskaction, counters};

async fn operator_with(scenario: &Scenario, targets: Value, flags: &str) -> Result<Operator> {
    scenario
        .operator(&format!(
            "{flags} --config={}",
            scenario.write("config", &json!({"targets": targets}))?
        ))
        .await
}

#[tokio::test]
async fn a_pod_or_job_with_no_node_or_no_secret_is_stopped_and_the_next_target_tried() -> Test {
    let scenario = Scenario::new().await?;
    let bare = Scenario::new().await?;
    scenario
        .kubectl("create secret generic token --from-literal=key=value")
        .await?;
    let targets = json!([
        {"name": "spot", "allowedNamespaces": ["*"], "podOverrides": {"nodeSelector": {"pool": "spot"}}, "unschedulableAfter": "2s"},
        {"name": "bare", "allowedNamespaces": ["*"], "namespace": bare.namespace},
    ]);
    let _operator = operator_with(&scenario, targets, "").await?;
    let env = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "token", "key": "key"}}}]);
    let pod = shell("true").with("template.spec.containers.0.env", env);
    for (name, spec) in [("pod", pod.clone()), ("job", as_job(pod))] {
        scenario
            .create(name, &spec.with("targets", ["spot", "bare", "local"]))
            .await?;
    }
    for name in ["pod", "job"] {
        let status = scenario.reaches(name, "Completed").await?;
        let causes: Vec<_> = status
            .targets_tried
            .iter()
            .map(|tried| tried.cause.as_str())
            .collect();
        assert_eq!(
            (causes, counters(&status)),
            (vec!["Unschedulable", "CreateContainerConfigError"], [1, 0, 0])
        );
        let route: Vec<_> = status
            .attempt_history
            .iter()
            .map(|record| record.target.as_str())
            .collect();
        assert_eq!(route, ["spot", "bare", "local"]);
    }
    bare.object(&bare.path("pods"), |pods| pods["items"] == json!([]))
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_job_with_a_bad_image_says_so_and_moves_to_its_next_target() -> Test {
    let scenario = Scenario::new().await?;
    let targets = json!([{"name": "first", "allowedNamespaces": ["*"]}]);
    let operator = operator_with(&scenario, targets, "--image-pull-grace=8s").await?;
    let spec = as_job(shell("true").with("template.spec.containers.0.image", "127.0.0.1:1/absent"));
    scenario
        .create("task", &spec.with("targets", ["first", "local"]))
        .await?;
    assert!(
        scenario
            .waits_for("task", "ImagePullBackOff")
            .await?
            .message()
            .contains("127.0.0.1:1/absent")
    );
    operator
        .shows("taskaction_waiting{cause=\"ImagePullBackOff\"} 1")
        .await?;
    assert!(
        taskaction(&scenario, 0, "why task", "")
            .await?
            .out
            .contains("127.0.0.1:1/absent")
    );
    let status = scenario
        .fails("task", "ImagePullBackOff", "first (ImagePullBackOff): in Pod")
        .await?;
    assert_eq!(status.attempt_history[1].target, "local");
    operator
        .shows("taskaction_failovers_total{target=\"first\",cause=\"ImagePullBackOff\"} 1")
        .await?;
    scenario.check().await.map(drop)
}
