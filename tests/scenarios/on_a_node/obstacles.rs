//! What holds a Pod up beside its task's own container, and what our Pods ask of autoscalers.

use serde_json::json;
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, as_job, shell},
};

use crate::{Test, cli::taskaction};

#[tokio::test]
async fn a_helper_or_a_sidecar_that_fails_is_named() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let container =
        |command: &str| json!({"name": "helper", "image": "busybox:1.35", "command": ["sh", "-c", command]});
    let probe = json!({"exec": {"command": ["false"]}, "periodSeconds": 1, "failureThreshold": 99});
    let sidecar = container("sleep 1; exit 1")
        .with("restartPolicy", "Always")
        .with("startupProbe", probe);
    scenario
        .create(
            "sidecar",
            &shell("true").with("template.spec.initContainers", [sidecar]),
        )
        .await?;
    let hungry = container("sleep 2; exec tail /dev/zero").with("resources.limits.memory", "24Mi");
    let mut waiting = shell("sleep 600");
    waiting["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(hungry);
    scenario.create("waiting", &waiting).await?;
    let message = scenario
        .waits_for("sidecar", "CrashLoopBackOff")
        .await?
        .message()
        .to_owned();
    assert!(
        message.contains("sidecar container helper cannot start: it keeps exiting, last with code 1"),
        "{message}"
    );
    scenario.waits_for("waiting", "ContainerFailed").await?;
    scenario.edit("waiting", json!({"timeout": "1s"})).await?;
    scenario
        .fails(
            "waiting",
            "Timeout",
            "container helper was killed for exceeding its memory limit of 24Mi",
        )
        .await?;
    let why = taskaction(&scenario, 0, "why waiting", "").await?.out;
    assert!(
        why.contains("Mend the container") && !why.contains("Allow more time"),
        "{why}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_missing_resource_claim_template_has_a_grace_period_and_fails_over() -> Test {
    let scenario = Scenario::new().await?;
    if !scenario.cluster.is_at_least(34).await? {
        return Ok(());
    }
    let config = scenario.write(
        "config",
        &json!({"targets": [{"name": "first", "allowedNamespaces": ["*"]}]}),
    )?;
    let _operator = scenario
        .operator(&format!("--missing-config-grace=1s --config={config}"))
        .await?;
    let claims = json!([{"name": "gpu", "resourceClaimTemplateName": "none"}]);
    scenario
        .create(
            "task",
            &shell("true")
                .with("template.spec.resourceClaims", claims)
                .with("targets", ["first", "local"]),
        )
        .await?;
    let status = scenario
        .fails("task", "FailedResourceClaim", "\"none\" not found")
        .await?;
    assert_eq!(status.attempt_history[1].target, "local");
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_retry_does_not_wait_for_the_claim_of_its_own_first_attempt() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario.quota(json!({"persistentvolumeclaims": "1"})).await?;
    let size = json!({"storage": "1Mi"});
    let shared = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": scenario.namespace});
    for number in 0..2 {
        let spec = shared
            .clone()
            .with("capacity", &size)
            .with("hostPath.path", scenario.file(""));
        let metadata = json!({"name": format!("{}-{number}", scenario.namespace)});
        scenario
            .cluster
            .apply(
                &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}),
            )
            .await?;
    }
    let volume = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": shared.with("resources.requests", size)}}});
    let spec = shell("[ $TASKACTION_ATTEMPT = 2 ]").with("template.spec.volumes", [volume]);
    scenario
        .create("task", &spec.with("retries", 1).with("retryBackoff", "0s"))
        .await?;
    assert_eq!(scenario.reaches("task", "Completed").await?.attempts, 2);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn pods_ask_autoscalers_to_keep_their_node_unless_they_are_interruptible() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    for (name, spec, expected) in [
        ("pod", shell("true"), ["true", "false"].map(Some)),
        ("job", as_job(shell("true")), ["true", "false"].map(Some)),
        ("spot", shell("true").with("interruptible", true), [None; 2]),
    ] {
        scenario.create(name, &spec).await?;
        assert!(
            scenario
                .reaches(name, "Completed")
                .await?
                .condition("FieldIgnored")
                .is_none()
        );
        let pods = scenario
            .cluster
            .get(&scenario.path(&format!("pods?labelSelector=taskaction.flyte.org/name={name}")))
            .await?;
        let keys = [
            "karpenter.sh/do-not-disrupt",
            "cluster-autoscaler.kubernetes.io/safe-to-evict",
        ];
        assert_eq!(
            keys.map(|key| pods["items"][0]["metadata"]["annotations"][key].as_str()),
            expected,
            "{name}"
        );
    }
    scenario.check().await.map(drop)
}
