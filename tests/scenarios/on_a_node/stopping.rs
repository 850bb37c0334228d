//! At any end, nothing of the action keeps running.

use serde_json::json;
use taskaction_testbed::{
    node::is_live,
    scenario::Scenario,
    spec::{Edit, shell},
};

use crate::{Test, counters};

const FOR_EVER: &str = "echo started; sleep 600";

async fn is_stopped_with_its_log(scenario: &Scenario, pod: &str) -> Test {
    scenario
        .object(&scenario.path(&format!("pods/{pod}")), |pod| !is_live(pod))
        .await?;
    assert_eq!(
        scenario.kubectl(&format!("logs {pod} -c main")).await?,
        "started\n"
    );
    Ok(())
}

#[tokio::test]
async fn a_sidecar_that_never_exits_neither_decides_nor_survives() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let task = json!({"name": "task", "image": "busybox:1.35", "command": ["sleep", "1"]});
    let containers = json!([shell(FOR_EVER)["template"]["spec"]["containers"][0], task]);
    scenario
        .create(
            "task",
            &shell("")
                .with("template.spec.containers", containers)
                .with("primaryContainer", "task"),
        )
        .await?;
    scenario.reaches("task", "Completed").await?;
    is_stopped_with_its_log(&scenario, "task-0").await?;
    scenario.reaches("task", "Completed").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn each_time_limit_ends_the_action() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let patient = || shell(FOR_EVER).with("retries", 1).with("retryBackoff", "0s");
    scenario.create("slow", &patient().with("timeout", "3s")).await?;
    scenario
        .create(
            "unplaced",
            &patient()
                .with("queueTimeout", "8s")
                .with("template.spec.nodeSelector.pool", "none"),
        )
        .await?;
    scenario.create("late", &patient()).await?;
    scenario.reaches("late", "Executing").await?;
    scenario.edit("late", json!({"deadline": "5s"})).await?;
    for (name, code, words, attempts) in [
        ("slow", "Timeout", "timeout of 3s", 2),
        ("unplaced", "QueueTimeout", "cannot be scheduled", 1),
        ("late", "DeadlineExceeded", "deadline of 5s", 1),
    ] {
        let status = scenario.fails(name, code, words).await?;
        assert_eq!(
            (status.reason(), status.plugin_phase.as_deref()),
            ("TimedOut", Some("PhasePermanentFailure"))
        );
        assert_eq!(counters(&status), [attempts, 0, 0]);
    }
    for pod in ["slow-0", "slow-1", "late-0"] {
        is_stopped_with_its_log(&scenario, pod).await?;
    }
    scenario.gone(&scenario.path("pods/unplaced-0")).await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn an_abort_keeps_the_record_and_a_delete_does_not() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    for name in ["aborted", "deleted"] {
        scenario.create(name, &shell(FOR_EVER).with("retries", 3)).await?;
        scenario.reaches(name, "Executing").await?;
    }
    scenario.edit("aborted", json!({"abort": true})).await?;
    scenario.delete(&scenario.action_path("deleted")).await?;
    assert_eq!(
        scenario
            .reaches("aborted", "Aborted")
            .await?
            .plugin_phase
            .as_deref(),
        Some("PhaseAborted")
    );
    is_stopped_with_its_log(&scenario, "aborted-0").await?;
    scenario.gone(&scenario.path("pods/deleted-0")).await?;
    assert_eq!(scenario.check().await?.pods, 2);
    Ok(())
}

#[tokio::test]
async fn a_pod_whose_stop_a_quota_refuses_is_deleted() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario
        .kubectl("create quota bounded --hard=limits.memory=100Gi --scopes=Terminating")
        .await?;
    scenario
        .object(&scenario.path("resourcequotas/bounded"), |quota| {
            quota["status"]["used"].is_object()
        })
        .await?;
    scenario
        .create(
            "task",
            &shell(FOR_EVER)
                .with("timeout", "1s")
                .with("retries", 1)
                .with("retryBackoff", "0s"),
        )
        .await?;
    assert_eq!(
        counters(&scenario.fails("task", "Timeout", "1s").await?),
        [2, 0, 0]
    );
    // An older server does not ask the quota about an update, and so lets the Pod be stopped in place.
    if scenario.cluster.is_at_least(34).await? {
        scenario.gone(&scenario.path("pods/task-1")).await?;
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_container_that_the_kubelet_restarts_is_followed_to_its_last_exit() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let rule = json!([{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}]);
    let spec = shell("[ -e /v/again ] && exit 0; touch /v/again; exit 42")
        .with("template.spec.volumes", json!([{"name": "v", "emptyDir": {}}]))
        .with(
            "template.spec.containers.0.volumeMounts",
            json!([{"name": "v", "mountPath": "/v"}]),
        )
        .with("retries", 1)
        .with("retryBackoff", "0s");
    let init = spec["template"]["spec"]["containers"][0]
        .clone()
        .with("name", "init")
        .with("restartPolicy", "OnFailure");
    let by_rule = spec
        .clone()
        .with("template.spec.containers.0.restartPolicy", "Never")
        .with("template.spec.containers.0.restartPolicyRules", rule);
    scenario.create("rule", &by_rule).await?;
    if !scenario.cluster.is_at_least(34).await? {
        return scenario
            .fails("rule", "AdmissionDenied", "restartPolicyRules")
            .await
            .map(drop);
    }
    scenario
        .create("init", &spec.with("template.spec.initContainers", [init]))
        .await?;
    for name in ["rule", "init"] {
        assert_eq!(counters(&scenario.reaches(name, "Completed").await?), [1, 0, 0]);
    }
    assert_eq!(scenario.check().await?.pods, 2);
    Ok(())
}

#[tokio::test]
async fn a_finished_action_goes_with_its_pod_after_its_ttl() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario
        .create("task", &shell("true").with("ttlSecondsAfterFinished", 3))
        .await?;
    let finished_at = scenario
        .reaches("task", "Completed")
        .await?
        .finished_at()
        .unwrap();
    scenario.gone(&scenario.action_path("task")).await?;
    assert!(
        taskaction_api::Timestamp::now()
            .duration_since(finished_at)
            .as_secs()
            >= 3
    );
    scenario.gone(&scenario.path("pods/task-0")).await?;
    scenario.check().await.map(drop)
}
