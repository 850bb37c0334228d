//! How containers end, and fail to start.

use serde_json::json;
use taskaction_api::ErrorKind;
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, shell},
};

use crate::{QUICK, Test, blame, counters};

const MAIN: &str = "template.spec.containers.0";

#[tokio::test]
async fn success_keeps_the_pod_and_its_log() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario.create("task", &shell("echo hello")).await?;
    let status = scenario.reaches("task", "Completed").await?;
    let record = &status.attempt_history[0];
    assert_eq!(
        (record.workload.as_str(), record.target.as_str(), record.exit_code),
        ("task-0", "local", Some(0))
    );
    assert!(record.started_at.is_some() && record.finished_at.is_some() && status.error_state.is_none());
    scenario
        .object(&scenario.path("pods/task-0"), |pod| {
            pod["status"]["phase"] == "Succeeded"
        })
        .await?;
    assert_eq!(scenario.kubectl("logs task-0").await?, "hello\n");
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn exit_1_is_retried_after_a_growing_pause_and_reports_its_message() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario
        .create(
            "task",
            &shell("echo no such table >/dev/termination-log; exit 1")
                .with("retries", 2)
                .with("retryBackoff", "2s"),
        )
        .await?;
    let status = scenario
        .fails(
            "task",
            "NonZeroExit",
            "exited with code 1; it wrote: no such table",
        )
        .await?;
    assert_eq!(
        (blame(&status), counters(&status)),
        (Some((ErrorKind::User, "")), [3, 0, 0])
    );
    for (pair, pause) in status.attempt_history.windows(2).zip([2, 4]) {
        let ended = pair[0].finished_at.as_ref().unwrap().0;
        let next = pair[1].launched_at.as_ref().unwrap().0;
        assert!(next.duration_since(ended).as_secs() >= pause);
    }
    assert_eq!(scenario.check().await?.pods, 3);
    Ok(())
}

#[tokio::test]
async fn an_oom_kill_names_the_limit() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let spec = shell("sleep 2; exec tail /dev/zero").with(&format!("{MAIN}.resources.limits.memory"), "24Mi");
    scenario.create("task", &spec).await?;
    scenario
        .fails("task", "OOMKilled", "memory limit of 24Mi")
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_pod_that_cannot_start_shows_why_and_fails_after_its_grace() -> Test {
    let (scenario, _operator) =
        Scenario::with_operator("--missing-config-grace=4s --image-pull-grace=4s").await?;
    let main = |field: &str, value| shell("true").with(&format!("{MAIN}.{field}"), value);
    let variable = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "a"}}}]);
    let volume = main("volumeMounts", json!([{"name": "v", "mountPath": "/v"}])).with(
        "template.spec.volumes",
        json!([{"name": "v", "secret": {"secretName": "absent"}}]),
    );
    let cases = [
        (
            "name",
            main("image", json!("Not An Image")),
            "InvalidImageName",
            "Not An Image",
            false,
        ),
        (
            "pull",
            main("image", json!("127.0.0.1:1/absent")),
            "ImagePullBackOff",
            "127.0.0.1:1/absent",
            true,
        ),
        (
            "variable",
            main("env", variable),
            "CreateContainerConfigError",
            "secret \"absent\" not found",
            true,
        ),
        (
            "volume",
            volume,
            "FailedMount",
            "secret \"absent\" not found",
            true,
        ),
        (
            "command",
            main("command", json!(["/absent"])),
            "StartError",
            "/absent",
            false,
        ),
    ];
    let outcomes = cases.iter().map(async |(name, spec, code, words, has_grace)| {
        scenario.create(name, spec).await?;
        if *has_grace {
            assert!(scenario.waits_for(name, code).await?.message().contains(words));
        }
        assert_eq!(counters(&scenario.fails(name, code, words).await?), [1, 0, 0]);
        if *code != "StartError" {
            scenario.gone(&scenario.path(&format!("pods/{name}-0"))).await?;
        }
        anyhow::Ok(())
    });
    futures::future::try_join_all(outcomes).await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_secret_that_comes_within_the_grace_period_is_used() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let spec = shell("test -s /v/key")
        .with(
            &format!("{MAIN}.volumeMounts"),
            json!([{"name": "v", "mountPath": "/v"}]),
        )
        .with(
            "template.spec.volumes",
            json!([{"name": "v", "secret": {"secretName": "late"}}]),
        );
    scenario.create("task", &spec).await?;
    scenario.waits_for("task", "FailedMount").await?;
    scenario
        .kubectl("create secret generic late --from-literal=key=value")
        .await?;
    scenario.reaches("task", "Completed").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_killed_pod_is_relaunched_whatever_its_exit_code() -> Test {
    let (scenario, _operator) = Scenario::with_operator(QUICK).await?;
    let cases = [
        ("evicted", "", "Evicted"),
        ("polite", "trap 'exit 0' TERM;", "Evicted"),
        ("deleted", "trap 'exit 0' TERM;", "Deleted"),
    ];
    let outcomes = cases.iter().map(async |(name, trap, cause)| {
        // Only the first Pod, whose name has no hash, waits to be killed.
        scenario.create(name, &shell(&format!("{trap} [ $HOSTNAME != {name}-0 ] || {{ sleep 600 & wait; }}"))).await?;
        let pod = scenario.path(&format!("pods/{}", scenario.running_pod(name).await?));
        if *cause == "Deleted" {
            scenario.delete(&pod).await?;
        } else {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": format!("{name}-0")}});
            scenario.cluster.call("POST", &format!("{pod}/eviction"), &eviction).await?;
        }
        let status = scenario.reaches(name, "Completed").await?;
        assert_eq!(counters(&status), [1, 0, 1], "{name}");
        assert_eq!(status.attempt_history[0].error.as_ref().and_then(|error| error.cause.as_deref()), Some(*cause));
        scenario.gone(&pod).await
    });
    futures::future::try_join_all(outcomes).await?;
    scenario.check().await.map(drop)
}
