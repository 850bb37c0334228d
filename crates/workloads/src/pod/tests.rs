mod captured;

use std::time::Duration;

use serde_json::{Value, json};
use taskaction_lifecycle::{Outcome, State};

use super::{StartGrace, view::PodView};

fn second(second: u8) -> String {
    format!("2030-01-01T00:00:{second:02}Z")
}

fn exit(code: i32, reason: &str, at: u8) -> Value {
    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": second(1), "finishedAt": second(at)}})
}

fn running() -> Value {
    json!({"running": {"startedAt": second(1)}})
}

fn waiting(reason: &str) -> Value {
    json!({"waiting": {"reason": reason, "message": "why"}})
}

/// A Pod whose first container is in `state`, with `changes` made at JSON pointers.
fn view(phase: &str, state: &Value, changes: &[(&str, Value)]) -> PodView {
    let mut pod = json!({
        "metadata": {"name": "p", "creationTimestamp": second(0)},
        "spec": {"nodeName": "n", "containers": [{"name": "main"}], "initContainers": [{"name": "init"}]},
        "status": {"phase": phase, "startTime": second(0), "containerStatuses": [{"name": "main", "state": state}]},
    });
    for (pointer, value) in changes {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        pod.pointer_mut(parent).unwrap()[field] = value.clone();
    }
    PodView::new(&serde_json::from_value(pod).unwrap(), StartGrace::default())
}

fn summary(view: &PodView) -> String {
    summarize(&view.state(None))
}

fn summarize(state: &State) -> String {
    match state {
        State::Blocked {
            cause,
            grace: Duration::MAX,
            ..
        } => format!("blocked {cause}"),
        State::Refused(fault) => format!("refused {}", fault.cause),
        State::Queued { cause, .. } => format!("queued {}", cause.map_or("", |cause| cause.name())),
        State::Initializing { .. } => "initializing".to_owned(),
        State::Blocked { cause, grace, .. } => format!("blocked {cause} {}s", grace.as_secs()),
        State::Running { .. } => "running".to_owned(),
        State::Ended {
            outcome: Outcome::Succeeded,
            ..
        } => "succeeded".to_owned(),
        State::Ended {
            outcome: Outcome::Failed(failure),
            ..
        } => format!("failed {}", failure.code),
        State::Lost { cause, .. } => format!("lost {cause}"),
        other => panic!("{other:?} is not for a Pod"),
    }
}

fn deleted() -> Vec<(&'static str, Value)> {
    vec![("/metadata/deletionTimestamp", second(10).into())]
}

/// Statuses that the test cluster's kubelet cannot be made to write. They follow its source.
#[test]
#[expect(clippy::too_many_lines, reason = "a table")]
fn each_status_has_one_meaning() {
    let condition = |kind: &str, status: &str, reason: &str| {
        let condition =
            json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": second(10)});
        vec![("/status/conditions", json!([condition]))]
    };
    let marked = |reason| condition("DisruptionTarget", "True", reason);
    let disrupted = |reason| [marked(reason), deleted()].concat();
    let said = |reason: &str, message: &str| json!({"waiting": {"reason": reason, "message": message}});
    let reason = |reason: &str| vec![("/status/reason", reason.into())];
    let init = |state: Value| {
        vec![(
            "/status/initContainerStatuses",
            json!([{"name": "init", "state": state}]),
        )]
    };
    let sidecar = [
        init(exit(1, "Error", 5)),
        vec![("/spec/initContainers/0/restartPolicy", "Always".into())],
    ]
    .concat();
    let deadline = [
        reason("DeadlineExceeded"),
        vec![("/spec/activeDeadlineSeconds", 10.into())],
    ]
    .concat();
    for (phase, state, changes, expected) in [
        (
            "Pending",
            json!({}),
            condition("PodScheduled", "False", "Unschedulable"),
            "queued Unschedulable",
        ),
        ("Pending", waiting("ContainerCreating"), vec![], "initializing"),
        (
            "Pending",
            waiting("InvalidImageName"),
            vec![],
            "blocked InvalidImageName 0s",
        ),
        (
            "Pending",
            waiting("ErrImagePull"),
            vec![],
            "blocked ImagePullBackOff 180s",
        ),
        (
            "Pending",
            waiting("CreateContainerConfigError"),
            vec![],
            "blocked CreateContainerConfigError 60s",
        ),
        (
            "Pending",
            waiting("PodInitializing"),
            init(waiting("ErrImagePull")),
            "blocked ImagePullBackOff 180s",
        ),
        ("Running", running(), vec![], "running"),
        ("Running", running(), sidecar, "running"),
        ("Running", exit(0, "Completed", 5), vec![], "running"),
        ("Succeeded", exit(0, "Completed", 5), vec![], "succeeded"),
        ("Failed", exit(1, "Error", 5), vec![], "failed NonZeroExit"),
        ("Failed", exit(137, "OOMKilled", 5), vec![], "failed OOMKilled"),
        ("Failed", exit(128, "StartError", 5), vec![], "lost NodeFailure"),
        (
            "Failed",
            waiting("PodInitializing"),
            init(exit(2, "Error", 5)),
            "failed NonZeroExit",
        ),
        (
            "Failed",
            exit(0, "Completed", 11),
            deadline.clone(),
            "failed Timeout",
        ),
        ("Failed", exit(0, "Completed", 9), deadline, "succeeded"),
        (
            "Failed",
            exit(137, "ContainerStatusUnknown", 5),
            vec![],
            "lost NodeFailure",
        ),
        ("Failed", json!({}), reason("OutOfcpu"), "lost NodeFailure"),
        ("Failed", exit(137, "Error", 5), reason("Evicted"), "lost Evicted"),
        (
            "Running",
            running(),
            disrupted("PreemptionByScheduler"),
            "lost Preempted",
        ),
        (
            "Succeeded",
            exit(0, "Completed", 10),
            disrupted("EvictionByEvictionAPI"),
            "lost Evicted",
        ),
        ("Running", running(), marked("EvictionByEvictionAPI"), "running"),
        ("Failed", running(), marked("DeletionByPodGC"), "lost NodeFailure"),
        (
            "Running",
            running(),
            disrupted("DeletionByTaintManager"),
            "lost NodeFailure",
        ),
        (
            "Succeeded",
            exit(0, "Completed", 5),
            marked("TerminationByKubelet"),
            "lost Evicted",
        ),
        (
            "Succeeded",
            exit(0, "Completed", 5),
            reason("Terminated"),
            "lost NodeFailure",
        ),
        (
            "Failed",
            exit(143, "Error", 5),
            reason("Terminated"),
            "lost NodeFailure",
        ),
        ("Failed", json!({}), reason("NodeShutdown"), "lost NodeFailure"),
        (
            "Failed",
            json!({}),
            reason("UnexpectedAdmissionError"),
            "lost NodeFailure",
        ),
        ("Failed", json!({}), reason("AppArmor"), "refused Kubelet"),
        ("Running", running(), deleted(), "lost Deleted"),
        (
            "Pending",
            said(
                "CreateContainerConfigError",
                "failed to sync secret cache: timed out",
            ),
            vec![],
            "blocked ConfigUnavailable 60s",
        ),
        (
            "Pending",
            waiting("SignatureValidationFailed"),
            vec![],
            "blocked ImagePullBackOff 180s",
        ),
        (
            "Pending",
            waiting("PreStartHookError"),
            vec![],
            "blocked CreateContainerError 180s",
        ),
    ] {
        assert_eq!(
            summary(&view(phase, &state, &changes)),
            expected,
            "{phase} {state} {changes:?}"
        );
    }
}

#[test]
fn the_end_that_was_seen_first_stands_whatever_the_nodes_clock_says() {
    for exit_second in [1, 10, 50] {
        let exited = |changes: &[_]| view("Succeeded", &exit(0, "Completed", exit_second), changes);
        for (earlier, expected) in [
            (view("Running", &running(), &deleted()), "lost Deleted"),
            (exited(&[]), "succeeded"),
        ] {
            let mut last = exited(&deleted());
            last.inherit(&earlier);
            assert_eq!((summary(&last).as_str(), last.stopped), (expected, true));
        }
    }
}

#[test]
fn only_a_pod_with_containers_left_needs_stopping() {
    let statuses =
        |other| json!([{"name": "main", "state": exit(0, "Completed", 5)}, {"name": "side", "state": other}]);
    for (other, still_runs, expected) in [
        (running(), true, "succeeded"),
        (exit(1, "Error", 5), false, "running"),
    ] {
        let pod = view(
            "Running",
            &json!({}),
            &[("/status/containerStatuses", statuses(other))],
        );
        assert_eq!(
            (summary(&pod).as_str(), pod.stops_by.is_none(), pod.stopped),
            (expected, still_runs, !still_runs)
        );
    }
}

#[test]
fn a_container_that_the_kubelet_restarts_has_neither_ended_nor_stopped() {
    let rule = |operator| json!([{"action": "Restart", "exitCodes": {"operator": operator, "values": [42]}}]);
    let rules = "/spec/containers/0/restartPolicyRules";
    for (change, phase, code, expected, stopped) in [
        ((rules, rule("In")), "Running", 42, "initializing", false),
        ((rules, rule("In")), "Running", 1, "running", false),
        ((rules, rule("NotIn")), "Running", 1, "initializing", false),
        ((rules, rule("In")), "Failed", 42, "failed NonZeroExit", true),
        (
            ("/spec/restartPolicy", json!("OnFailure")),
            "Running",
            1,
            "initializing",
            false,
        ),
        (
            ("/spec/restartPolicy", json!("OnFailure")),
            "Succeeded",
            0,
            "succeeded",
            true,
        ),
        (
            ("/spec/initContainers/0/restartPolicy", json!("OnFailure")),
            "Running",
            1,
            "running",
            false,
        ),
        (
            ("/spec/initContainers/0/restartPolicy", json!("Always")),
            "Running",
            1,
            "running",
            true,
        ),
    ] {
        let pod = view(phase, &exit(code, "Error", 5), std::slice::from_ref(&change));
        assert_eq!(
            (summary(&pod).as_str(), pod.stopped),
            (expected, stopped),
            "{change:?} {phase} {code}"
        );
    }
}

#[test]
fn a_pod_ends_with_the_containers_that_it_awaits_and_not_with_an_injected_one() {
    let succeeded = || exit(0, "Completed", 5);
    for (awaited, main, upload, expected) in [
        ("main,upload", succeeded(), running(), "running"),
        ("main,upload", exit(1, "Error", 5), running(), "running"),
        ("main,upload", running(), exit(1, "Error", 5), "running"),
        ("main,upload", succeeded(), succeeded(), "succeeded"),
        (
            "main,upload",
            succeeded(),
            exit(1, "Error", 9),
            "failed NonZeroExit",
        ),
        (
            "main,upload",
            exit(1, "Error", 9),
            exit(137, "OOMKilled", 5),
            "failed OOMKilled",
        ),
        ("main,upload", running(), waiting("ErrImagePull"), "running"),
        (
            "main,upload",
            succeeded(),
            waiting("ErrImagePull"),
            "blocked ImagePullBackOff 180s",
        ),
        ("", succeeded(), running(), "succeeded"),
        ("", succeeded(), exit(1, "Error", 2), "succeeded"),
    ] {
        let statuses = json!([
            {"name": "main", "state": main},
            {"name": "upload", "state": upload},
            {"name": "injected", "state": running()},
        ]);
        let changes = [
            (
                "/metadata/annotations",
                json!({taskaction_api::AWAITED_ANNOTATION: awaited}),
            ),
            ("/status/containerStatuses", statuses),
        ];
        assert_eq!(
            summary(&view("Running", &main, &changes)),
            expected,
            "{awaited}: {main} {upload}"
        );
    }
}

#[test]
fn only_a_start_error_about_the_image_or_the_spec_is_the_users() {
    for (words, expected) in [
        (
            "unable to start container process: exec: \"trian\": executable file not found in $PATH",
            "failed StartError",
        ),
        (
            "container init was OOM-killed (memory limit too low?)",
            "failed StartError",
        ),
        (
            "failed to create shim task: context deadline exceeded",
            "lost NodeFailure",
        ),
        (
            "error running hook #0: nvidia-container-cli: initialization error",
            "lost NodeFailure",
        ),
    ] {
        let message = (
            "/status/containerStatuses/0/state/terminated/message",
            json!(words),
        );
        assert_eq!(
            summary(&view("Failed", &exit(128, "StartError", 5), &[message])),
            expected,
            "{words}"
        );
    }
}

#[test]
fn without_a_generation_only_a_clear_lead_shows_that_an_exit_preceded_an_eviction() {
    for (why, bound_at, evicted_at, deleted_at, expected) in [
        ("long before", 0, 30, 30, "succeeded"),
        ("just before", 0, 14, 14, "lost Evicted"),
        ("by a clock that is behind", 20, 30, 30, "lost Evicted"),
        ("after a plain delete", 0, 30, 6, "lost Evicted"),
    ] {
        let condition = |kind, at| json!({"type": kind, "status": "True", "lastTransitionTime": second(at)});
        let conditions = json!([
            condition("PodScheduled", bound_at),
            condition("DisruptionTarget", evicted_at)
        ]);
        let changes = [
            ("/status/conditions", conditions),
            ("/metadata/deletionTimestamp", json!(second(deleted_at))),
        ];
        assert_eq!(
            summary(&view("Succeeded", &exit(0, "Completed", 5), &changes)),
            expected,
            "{why}"
        );
    }
}
