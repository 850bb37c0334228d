//! A target that takes a Pod, but cannot start it.

use serde_json::json;
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, shell},
};

use crate::{Test, counters};

#[tokio::test]
async fn a_pod_with_no_node_or_no_secret_is_stopped_and_the_next_target_tried() -> Test {
    let (scenario, bare) = (Scenario::new().await?, Scenario::new().await?);
    scenario.allow("patch", "taskactions").await?;
    scenario.kubectl("create secret generic token --from-literal=key=value").await?;
    let spot = json!({"name": "spot", "allowedNamespaces": ["*"], "podOverrides": {"nodeSelector": {"pool": "spot"}}, "unschedulableAfter": "2s"});
    let targets =
        json!({"targets": [spot, {"name": "bare", "allowedNamespaces": ["*"], "namespace": bare.namespace}]});
    let _operator = scenario.operator(&format!("--config={}", scenario.write("config", &targets)?)).await?;
    let env = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "token", "key": "key"}}}]);
    scenario
        .create(
            "task",
            &shell("true")
                .with("template.spec.containers.0.env", env)
                .with("targets", ["spot", "bare", "local"]),
        )
        .await?;

    let status = scenario.reaches("task", "Completed").await?;
    let causes: Vec<_> = status.targets_tried.iter().map(|tried| tried.cause.as_str()).collect();
    assert_eq!((causes, counters(&status)), (vec!["Unschedulable", "CreateContainerConfigError"], [1, 0, 0]));
    assert_eq!(
        status.attempt_history.iter().map(|record| record.target.as_str()).collect::<Vec<_>>(),
        ["spot", "bare", "local"]
    );
    bare.object(&bare.path("pods"), |pods| pods["items"] == json!([])).await?;
    scenario.check().await.map(drop)
}
