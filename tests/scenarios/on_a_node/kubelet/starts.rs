//! A Pod that does not start says why.

use futures::future::try_join_all;
use serde_json::{Value, json};
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, as_job, shell},
    wait::until,
};

use super::{MAIN, Recorder, helper, registry::Registry};
use crate::{Test, blame, cli::taskaction, counters};

#[tokio::test]
async fn after_a_minute_every_wait_has_a_cause_which_the_final_error_repeats() -> Test {
    let (scenario, operator) = Scenario::with_operator("").await?;
    let recorder = Recorder::start(&scenario);
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": scenario.namespace}, "handler": "absent"});
    scenario.cluster.apply(&class).await?;
    let pod = |field: &str, value: Value| shell("true").with(&format!("template.spec.{field}"), value);
    let sidecar = |command| {
        helper(command).with("restartPolicy", "Always").with(
            "startupProbe",
            json!({"exec": {"command": ["false"]}, "failureThreshold": 999}),
        )
    };
    let host_path = pod(
        "volumes",
        json!([{"name": "v", "hostPath": {"path": "/absent", "type": "Directory"}}]),
    )
    .with(
        &format!("{MAIN}.volumeMounts"),
        json!([{"name": "v", "mountPath": "/v"}]),
    );
    let cases = [
        (
            "gated",
            pod("schedulingGates", json!([{"name": "example.com/queue"}])),
            "Gated",
            "example.com/queue",
        ),
        (
            "no-scheduler",
            pod("schedulerName", json!("absent")),
            "Pending",
            "was created",
        ),
        (
            "no-sandbox",
            pod("runtimeClassName", json!(scenario.namespace)),
            "PodSetup",
            "no runtime for \"absent\"",
        ),
        (
            "no-host-path",
            host_path,
            "FailedMount",
            "/absent is not a directory",
        ),
        (
            "slow-init",
            pod("initContainers", json!([helper("sleep 999")])),
            "InitContainer",
            "init container helper is running",
        ),
        (
            "slow-sidecar",
            pod("initContainers", json!([sidecar("sleep 999")])),
            "InitContainer",
            "sidecar container helper is starting",
        ),
        (
            "crashing-sidecar",
            pod(
                "initContainers",
                json!([sidecar("echo no route >/dev/termination-log; exit 4")]),
            ),
            "CrashLoopBackOff",
            "last with code 4; it wrote: no route",
        ),
        (
            "job",
            as_job(pod("initContainers", json!([helper("sleep 999")]))),
            "InitContainer",
            "init container helper is running",
        ),
    ];
    try_join_all(cases.iter().map(async |(name, spec, cause, _)| {
        scenario.create(name, spec).await?;
        scenario.waits_for(name, cause).await.map(drop)
    }))
    .await?;
    assert!(
        taskaction(&scenario, 0, "why", "")
            .await?
            .out
            .contains("3 waiting: InitContainer")
    );
    operator
        .shows("taskaction_waiting{cause=\"InitContainer\"} 3")
        .await?;
    for (name, _, cause, words) in cases {
        scenario.waits_for(name, cause).await?;
        if name != "job" {
            recorder.save(name, false).await?;
        }
        scenario.edit(name, json!({"queueTimeout": "1s"})).await?;
        assert_eq!(
            blame(&scenario.fails(name, "QueueTimeout", words).await?).map(|(_, cause)| cause),
            Some(cause)
        );
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_late_secret_followed_by_a_slow_pull_runs() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--missing-config-grace=15s").await?;
    let recorder = Recorder::start(&scenario);
    let registry = Registry::start().await?;
    registry.stall();
    let spec = shell("true")
        .with(&format!("{MAIN}.image"), registry.image())
        .with(
            &format!("{MAIN}.volumeMounts"),
            json!([{"name": "v", "mountPath": "/v"}]),
        )
        .with(
            "template.spec.volumes",
            json!([{"name": "v", "secret": {"secretName": "late"}}]),
        );
    scenario.create("late-secret", &spec).await?;
    scenario.waits_for("late-secret", "FailedMount").await?;
    scenario
        .kubectl("create secret generic late --from-literal=key=value")
        .await?;
    scenario
        .until("late-secret", |status| {
            status.waiting.is_none() && status.message().contains("container main: Pulling image")
        })
        .await?;
    recorder.save("late-secret", false).await?;
    registry.serve();
    assert_eq!(
        counters(&scenario.reaches("late-secret", "Completed").await?),
        [1, 0, 0]
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_slow_pull_after_a_failed_one_outlasts_the_grace_period() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--image-pull-grace=35s").await?;
    let recorder = Recorder::start(&scenario);
    let registry = Registry::start().await?;
    scenario
        .create(
            "second-pull",
            &shell("true").with(&format!("{MAIN}.image"), registry.image()),
        )
        .await?;
    assert!(
        scenario
            .waits_for("second-pull", "ImagePullBackOff")
            .await?
            .message()
            .contains("503")
    );
    registry.stall();
    let lists = scenario.proxy.count("LIST events");
    until("the grace period is over", || {
        scenario.proxy.count("LIST events") > lists
    })
    .await?;
    recorder.save("second-pull", false).await?;
    registry.serve();
    assert_eq!(
        counters(&scenario.reaches("second-pull", "Completed").await?),
        [1, 0, 0]
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_second_container_that_cannot_start_shows_and_does_not_hide_the_primary_ones_result() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let recorder = Recorder::start(&scenario);
    let mut spec = super::polite(0);
    spec["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(helper("true").with("image", "127.0.0.1:1/absent"));
    scenario
        .create("broken-helper", &spec.with("primaryContainer", "main"))
        .await?;
    let status = scenario
        .until("broken-helper", |status| {
            status.reason() == "Executing" && status.waiting.is_some()
        })
        .await?;
    assert!(status.message().starts_with("container helper cannot start"));
    scenario
        .kubectl("exec broken-helper-0 -c main -- kill 1")
        .await
        .ok();
    scenario.reaches("broken-helper", "Completed").await?;
    recorder.save("broken-helper", false).await?;
    scenario.check().await.map(drop)
}
