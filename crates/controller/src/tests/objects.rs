use std::time::Duration;

use serde_json::{Value, json};
use taskaction_testbed::{
    proxy::Fault,
    spec::{Edit, as_job, shell},
    wait::now,
};
use tokio::time::sleep;

use super::rig::Rig;

const DENIAL: &str =
    "Error creating: pods \"a\" is forbidden: violates PodSecurity \"restricted:latest\": no";

fn report_event(rig: &Rig, kind: &str, name: &str, reason: &str) {
    let object = json!({"kind": kind, "name": name});
    let event = json!({"involvedObject": object, "reason": reason, "message": DENIAL, "lastTimestamp": now().to_string()});
    rig.api.apply("events", "refusal", &event);
}

#[tokio::test(start_paused = true)]
async fn refused_pods_are_found_wherever_a_kinds_controller_reports_them() {
    let template = shell("true")["template"].take();
    let job_set =
        json!({"replicatedJobs": [{"name": "workers", "template": {"spec": {"template": template}}}]});
    let pytorch = json!({"pytorchReplicaSpecs": {"Master": {"template": template}}});
    for (api_version, kind, spec, (event_kind, event_name, reason)) in [
        (
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            job_set,
            ("Job", "a-0-workers-0", "FailedCreate"),
        ),
        (
            "kubeflow.org/v1",
            "PyTorchJob",
            pytorch,
            ("PyTorchJob", "a-0", "FailedCreatePod"),
        ),
    ] {
        let rig = Rig::running(
            &json!({"resource": {"manifest": {"apiVersion": api_version, "kind": kind, "spec": spec}}}),
        );
        rig.reaches("Queued").await;
        report_event(&rig, event_kind, event_name, reason);
        assert_eq!(
            rig.reaches("PermanentFailure")
                .await
                .error_state
                .unwrap()
                .cause
                .unwrap(),
            "PodSecurity"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_target_follows_at_once_although_the_first_delete_of_a_job_fails() {
    let spec = as_job(shell("true")).with("targets", ["east", "local"]);
    let rig = Rig {
        targets: vec!["east"],
        ..Rig::default()
    }
    .with_action(&spec);
    let first = rig
        .until(|status| !status.attempt_history.is_empty())
        .await
        .attempt_history
        .remove(0);
    rig.api.fail_once("DELETE jobs", Fault::Refuse(500));
    report_event(&rig, "Job", &first.workload, "FailedCreate");
    rig.until(|status| {
        status
            .attempt_history
            .last()
            .is_some_and(|record| record.target == "local")
    })
    .await;
    assert_eq!(
        rig.api
            .take_requests()
            .iter()
            .filter(|request| *request == "DELETE jobs")
            .count(),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_has_a_copy_of_the_workloads_metadata_is_never_written_to() {
    let rig = Rig::running(&as_job(shell("true")));
    rig.reaches("Queued").await;
    let job = rig.api.get("jobs", "a-0")["metadata"].take();
    let owner = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "a-0", "uid": job["uid"], "controller": true}]);
    let metadata =
        json!({"labels": job["labels"], "annotations": job["annotations"], "ownerReferences": owner});
    rig.api.apply(
        "pods",
        "a-0-runner",
        &shell("true")["template"].take().with("metadata", metadata),
    );
    rig.set_pod("a-0-runner", None).await;
    rig.reaches("Executing").await;
    rig.edit(&json!({"abort": true}));
    rig.reaches("Aborted").await;
    taskaction_testbed::wait::until("the Job is gone", || rig.api.get("jobs", "a-0") == Value::Null)
        .await
        .unwrap();
    assert!(
        rig.api
            .take_requests()
            .iter()
            .all(|request| !request.ends_with("pods"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_jobs_pod_that_vanished_from_a_silent_node_is_no_success_even_without_the_event_of_a_kill() {
    let mut rig =
        Rig::running(&as_job(shell("true")).with("resource.manifest.spec.podReplacementPolicy", "Failed"));
    rig.reaches("Queued").await;
    rig.replica = None;
    report_event(&rig, "Pod", "a-0-x", "TaintManagerEviction");
    let status = json!({"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]});
    rig.api.apply("jobs", "a-0", &json!({"status": status}));
    rig.restart();
    rig.until(|status| status.relaunches == 1).await;
}

#[tokio::test(start_paused = true)]
async fn work_that_has_succeeded_behind_a_late_watch_is_not_stopped() {
    for is_job in [false, true] {
        let spec = shell("true");
        let rig = Rig::running(&if is_job { as_job(spec) } else { spec });
        rig.reaches("Queued").await;
        // The action's own watch is as late as the others, so the edit comes first.
        rig.api.set_watch_delay(Duration::from_secs(5));
        rig.edit(&json!({"suspend": true}));
        sleep(Duration::from_secs(4)).await;
        if is_job {
            let status = json!({"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]});
            rig.api.apply("jobs", "a-0", &json!({"status": status}));
        } else {
            rig.set_pod("a-0", Some(0)).await;
        }
        rig.reaches("Completed").await;
        let requests = rig.api.take_requests();
        assert!(
            requests.iter().all(|it| !it.starts_with("DELETE")),
            "{requests:?}"
        );
    }
}
