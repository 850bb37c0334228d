//! The kubelet ends a Pod.

use futures::future::try_join_all;
use serde_json::{Value, json};
use taskaction_api::{ErrorKind, TaskActionStatus};
use taskaction_testbed::{
    process::Signal,
    scenario::Scenario,
    spec::{Edit, as_job, shell},
};

use super::{MAIN, Recorder, helper, polite};
use crate::{QUICK, Test, blame, counters};

fn first_loss(status: &TaskActionStatus) -> Option<&str> {
    status.attempt_history[0].error.as_ref()?.cause.as_deref()
}

#[tokio::test]
async fn a_task_that_the_kubelet_pre_empts_is_lost_whatever_its_exit_code() -> Test {
    let (scenario, _operator) = Scenario::with_operator(QUICK).await?;
    let recorder = Recorder::start(&scenario);
    // The Pods compete for a resource of their own, so that no other test's Pod is pre-empted.
    let slots = |count: u8| json!({format!("example.com/{}", scenario.namespace): count.to_string()});
    scenario
        .cluster
        .call(
            "PATCH",
            "/api/v1/nodes/node-1/status",
            &json!({"status": {"capacity": slots(3)}}),
        )
        .await?;
    scenario
        .object("/api/v1/nodes/node-1", |node| {
            node["status"]["allocatable"]
                .to_string()
                .contains(&scenario.namespace)
        })
        .await?;
    let limits = format!("{MAIN}.resources.limits");
    // The Job's Pods have no `-0`. The first of them is the one that leaves the marker.
    let once = "trap 'exit 0' TERM; [ -e /marks/ran ] || { touch /marks/ran; sleep 600 & wait; }";
    let member = polite(0)
        .with(&format!("{MAIN}.command.2"), once)
        .with(
            &format!("{MAIN}.volumeMounts"),
            json!([{"name": "marks", "mountPath": "/marks"}]),
        )
        .with(
            "template.spec.volumes",
            json!([{"name": "marks", "hostPath": {"path": scenario.file("")}}]),
        );
    let cases = [
        ("preempted-exit-zero", polite(0).with(&limits, slots(1))),
        ("preempted-exit-143", polite(143).with(&limits, slots(1))),
        ("job", as_job(member.with(&limits, slots(1)))),
    ];
    for (name, spec) in &cases {
        scenario.create(name, spec).await?;
    }
    try_join_all(cases.iter().map(|(name, _)| scenario.reaches(name, "Executing"))).await?;
    let critical = shell("true").with(&limits, slots(3))["template"]
        .take()
        .with("metadata.name", "critical")
        .with("spec.restartPolicy", "Never")
        .with("spec.nodeName", "node-1")
        .with("spec.priorityClassName", "system-node-critical");
    scenario
        .cluster
        .call("POST", &scenario.path("pods"), &critical)
        .await?;
    for (name, _) in cases {
        let status = scenario.reaches(name, "Completed").await?;
        assert_eq!(
            (status.attempts, first_loss(&status)),
            (1, Some("Preempted")),
            "{name}"
        );
        if name != "job" {
            recorder.save(name, false).await?;
        }
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_delete_while_the_operator_is_down_loses_only_the_task_that_it_killed() -> Test {
    let (scenario, mut operator) = Scenario::with_operator(QUICK).await?;
    let recorder = Recorder::start(&scenario);
    for name in ["deleted-then-exited", "exited-then-deleted"] {
        scenario.create(name, &polite(0)).await?;
        scenario.reaches(name, "Executing").await?;
    }
    operator.stop(Signal::KILL).await?;
    scenario
        .kubectl("exec exited-then-deleted-0 -- kill 1")
        .await
        .ok();
    let killed = scenario.path("pods/deleted-then-exited-0");
    let finished = scenario.path("pods/exited-then-deleted-0");
    scenario
        .object(&finished, |pod| pod["status"]["phase"] == "Succeeded")
        .await?;
    for pod in [&killed, &finished] {
        scenario.delete(pod).await?;
        scenario
            .object(pod, |pod| {
                pod["status"]["phase"] == "Succeeded" && pod["metadata"]["deletionGracePeriodSeconds"] == 0
            })
            .await?;
    }
    let _operator = scenario.operator(QUICK).await?;
    // An older kubelet leaves no trace of having known of the delete.
    let leaves_a_trace = scenario.cluster.is_at_least(34).await?;
    for (name, loss) in [
        ("deleted-then-exited", leaves_a_trace.then_some("Deleted")),
        ("exited-then-deleted", None),
    ] {
        assert_eq!(
            first_loss(&scenario.reaches(name, "Completed").await?),
            loss,
            "{name}"
        );
        recorder.save(name, true).await?;
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_kill_that_the_task_brought_on_itself_is_its_own_failure() -> Test {
    let (scenario, _operator) = Scenario::with_operator(QUICK).await?;
    let recorder = Recorder::start(&scenario);
    let main = |spec: Value, field: &str, value: Value| spec.with(&format!("{MAIN}.{field}"), value);
    let fill = |code: u8| {
        shell(&format!(
            "trap 'exit {code}' TERM; head -c 8000000 /dev/zero >/tmp/full; sleep 600 & wait"
        ))
    };
    let volume = main(
        fill(0),
        "volumeMounts",
        json!([{"name": "scratch", "mountPath": "/tmp"}]),
    )
    .with(
        "template.spec.volumes",
        json!([{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}]),
    );
    let probe = json!({"exec": {"command": ["sh", "-c", "echo unwell; false"]}, "initialDelaySeconds": 1, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1});
    let greedy = helper("sleep 2; dd if=/dev/zero of=/dev/null bs=100M count=1; sleep 2")
        .with("resources.limits.memory", "32Mi");
    let cases = [
        (
            "full-volume",
            volume,
            "StorageLimitExceeded",
            "\"scratch\" exceeds the limit \"1Mi\"",
        ),
        (
            "full-container",
            main(fill(143), "resources.limits.ephemeral-storage", json!("1Mi")),
            "StorageLimitExceeded",
            "1Mi",
        ),
        (
            "liveness",
            main(polite(0), "livenessProbe", probe.clone()),
            "ProbeFailed",
            "Liveness probe failed: unwell",
        ),
        (
            "startup",
            main(polite(0), "startupProbe", probe),
            "ProbeFailed",
            "container main was killed: Startup probe failed",
        ),
        (
            "post-start",
            main(
                polite(0),
                "lifecycle.postStart.exec.command",
                json!(["sh", "-c", "sleep 1; false"]),
            ),
            "PostStartHookFailed",
            "container main",
        ),
        (
            "deadline",
            polite(0).with("template.spec.activeDeadlineSeconds", 8),
            "Timeout",
            "activeDeadlineSeconds of 8",
        ),
        (
            "init-oom",
            shell("true").with("template.spec.initContainers", [greedy]),
            "OOMKilled",
            "init container helper was killed for exceeding its memory limit of 32Mi",
        ),
        (
            "init-failed",
            shell("true").with(
                "template.spec.initContainers",
                [helper("{ seq 200; echo no data; } >/dev/termination-log; exit 3")],
            ),
            "NonZeroExit",
            "init container helper exited with code 3; it wrote: no data\n",
        ),
        (
            "pod-oom",
            shell("sleep 2; exec tail /dev/zero").with("template.spec.resources.limits.memory", "48Mi"),
            "OOMKilled",
            "the Pod's memory limit of 48Mi",
        ),
    ];
    let has_pod_limits = scenario.cluster.is_at_least(34).await?;
    let cases = cases
        .iter()
        .filter(|(name, ..)| has_pod_limits || *name != "pod-oom");
    try_join_all(cases.map(async |(name, spec, code, words)| {
        scenario.create(name, spec).await?;
        let status = scenario.fails(name, code, words).await?;
        assert_eq!(
            (blame(&status), counters(&status)),
            (Some((ErrorKind::User, "")), [1, 0, 0]),
            "{name}"
        );
        recorder.save(name, false).await
    }))
    .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn on_out_of_memory_raises_the_pods_own_limit() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let whole = shell("sleep 2; exec dd if=/dev/zero of=/dev/null bs=80M count=1")
        .with("template.spec.resources.limits.memory", "48Mi")
        .with("onOutOfMemory", json!({"factor": 4, "limit": "1Gi"}))
        .with("retries", 1)
        .with("retryBackoff", "1s");
    if !scenario.cluster.is_at_least(34).await? {
        scenario.create("whole", &whole).await?;
        return scenario
            .fails("whole", "AdmissionDenied", "unknown field \"spec.resources\"")
            .await
            .map(drop);
    }
    let both = whole
        .clone()
        .with(&format!("{MAIN}.resources.limits.memory"), "32Mi");
    try_join_all(
        [("whole", whole), ("both", both)]
            .iter()
            .map(async |(name, spec)| {
                scenario.create(name, spec).await?;
                assert_eq!(counters(&scenario.reaches(name, "Completed").await?), [2, 0, 0]);
                anyhow::Ok(())
            }),
    )
    .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_kubelets_rejection_is_a_denial_unless_it_lacks_room() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--max-system-failures=0").await?;
    let recorder = Recorder::start(&scenario);
    let pod = |field: &str, value: Value| {
        shell("true")
            .with("template.spec.nodeName", "node-1")
            .with(&format!("template.spec.{field}"), value)
    };
    let sysctl = pod(
        "securityContext.sysctls",
        json!([{"name": "kernel.msgmax", "value": "65536"}]),
    );
    let cases = [
        (
            "sysctl",
            sysctl.clone(),
            "AdmissionDenied",
            "Kubelet",
            "kernel.msgmax",
        ),
        (
            "job",
            as_job(sysctl),
            "AdmissionDenied",
            "Kubelet",
            "SysctlForbidden",
        ),
        (
            "other-os",
            pod("os.name", json!("windows")),
            "AdmissionDenied",
            "Kubelet",
            "PodOSNotSupported",
        ),
        (
            "no-room",
            pod("containers.0.resources.requests.cpu", json!(1000)),
            "MaxSystemFailuresExceeded",
            "NodeFailure",
            "OutOfcpu",
        ),
        (
            "other-node",
            pod("nodeSelector.pool", json!("none")),
            "MaxSystemFailuresExceeded",
            "NodeFailure",
            "NodeAffinity",
        ),
    ];
    for (name, spec, code, cause, words) in cases {
        scenario.create(name, &spec).await?;
        assert_eq!(
            blame(&scenario.fails(name, code, words).await?).map(|(_, cause)| cause),
            Some(cause)
        );
        if name != "job" {
            recorder.save(name, false).await?;
        }
    }
    scenario.check().await.map(drop)
}
