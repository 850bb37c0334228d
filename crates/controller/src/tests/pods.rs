use std::time::Duration;

use serde_json::{Value, json};
use taskaction_testbed::{
    proxy::Fault,
    spec::{Edit, manifest, shell},
    wait::now,
};
use tokio::time::sleep;

use super::rig::Rig;

fn is_released(pod: &Value) -> bool {
    pod["metadata"]["finalizers"][0].is_null()
}

async fn executing(spec: &Value) -> Rig {
    let rig = Rig::running(spec);
    rig.set_pod("a-0", None).await;
    rig.reaches("Executing").await;
    rig.api.take_requests();
    rig
}

#[tokio::test(start_paused = true)]
async fn a_short_task_costs_three_requests_and_then_none() {
    let rig = Rig::running(&shell("true"));
    rig.set_pod("a-0", Some(0)).await;
    let status = rig.reaches("Completed").await;
    // The clock is paused, so this hour passes as soon as nothing else is due.
    sleep(Duration::from_hours(1)).await;
    assert_eq!(
        rig.api.take_requests(),
        ["POST pods", "PUT taskactions/status", "PATCH pods"]
    );
    assert_eq!(
        json!(status.attempt_history[0].uid),
        rig.api.get("pods", "a-0")["metadata"]["uid"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_is_released_after_other_work_unless_its_action_is_deleted() {
    for (change, is_urgent) in [
        (json!({"labels": {"seen": "true"}}), false),
        (json!({"deletionTimestamp": now()}), true),
    ] {
        let rig = executing(&shell("true")).await;
        rig.api.fail_while(|request, _| {
            if request == "POST pods" {
                Fault::Hang
            } else {
                Fault::None
            }
        });
        rig.api
            .apply("taskactions", "stuck", &manifest("stuck", &shell("true")));
        rig.set_pod("a-0", Some(0)).await;
        rig.reaches("Completed").await;
        rig.api.apply("taskactions", "a", &json!({"metadata": change}));
        sleep(Duration::from_secs(10)).await;
        assert_eq!(is_released(&rig.api.get("pods", "a-0")), is_urgent, "{change}");
        rig.object("pods", "a-0", is_released).await;
    }
}

#[tokio::test(start_paused = true)]
async fn any_one_failed_request_leaves_one_pod_one_result_and_no_finalizer() {
    for request in ["POST pods", "PUT taskactions/status", "PATCH pods"] {
        for fault in [
            Fault::Drop,
            Fault::LoseReply,
            Fault::Refuse(500),
            Fault::Refuse(429),
        ] {
            let rig = Rig::running(&shell("true"));
            rig.api.fail_once(request, fault);
            rig.set_pod("a-0", Some(0)).await;
            let status = rig.reaches("Completed").await;
            rig.object("pods", "a-0", is_released).await;
            let counts = (
                rig.api.list("pods").len(),
                status.attempt_history.len(),
                status.system_failures,
            );
            assert_eq!(counts, (1, 1, 0), "{request} {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_is_refused_or_has_no_effect_becomes_a_delete() {
    for fault in [Fault::Refuse(403), Fault::None] {
        let rig = executing(&shell("sleep 999")).await;
        rig.api.fail_while(move |_, body| {
            if body.to_string().contains("activeDeadline") {
                fault
            } else {
                Fault::None
            }
        });
        rig.edit(&json!({"abort": true}));
        taskaction_testbed::wait::until("the Pod is deleted", || rig.api.list("pods").is_empty())
            .await
            .unwrap();
        assert_eq!(
            rig.api.take_requests()[..3],
            ["PUT taskactions/status", "GET pods", "PATCH pods"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_cannot_be_used_is_reported_and_ignored() {
    let rig = executing(&shell("true")).await;
    rig.edit(&json!({"onOutOfMemory": {"limit": "8GB"}}));
    let status = rig
        .until(|status| status.true_condition("FieldIgnored").is_some())
        .await;
    assert!(
        status
            .true_condition("FieldIgnored")
            .unwrap()
            .message
            .starts_with("spec.onOutOfMemory.limit")
    );
    rig.set_pod("a-0", Some(0)).await;
    rig.reaches("Completed").await;
}

#[tokio::test(start_paused = true)]
async fn a_target_that_leaves_the_settings_between_attempts_is_passed_over() {
    let spec = shell("false")
        .with("targets", ["east", "local"])
        .with("retries", 1)
        .with("retryBackoff", "0s");
    let mut rig = Rig {
        targets: vec!["east"],
        ..Rig::default()
    }
    .with_action(&spec);
    let first = rig
        .until(|status| !status.attempt_history.is_empty())
        .await
        .attempt_history
        .remove(0);
    rig.api.fail_while(|call, body| {
        if call == "PUT taskactions/status"
            && body["status"]["attempts"] == 2
            && body["status"]["target"] == "east"
        {
            Fault::Hang
        } else {
            Fault::None
        }
    });
    rig.set_pod(&first.workload, Some(1)).await;
    rig.until(|status| status.attempts == 2).await;
    rig.targets.clear();
    rig.restart();
    rig.set_pod("a-1", Some(0)).await;
    let status = rig.reaches("Completed").await;
    assert_eq!(
        (status.target.as_deref(), status.system_failures),
        (Some("local"), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_429_for_a_template_that_the_cache_left_out_is_a_wait() {
    let rig = Rig::running(&shell("true").with("suspend", true));
    rig.reaches("Queued").await;
    rig.api.fail_while(|request, _| {
        if request == "GET taskactions" {
            Fault::Refuse(429)
        } else {
            Fault::None
        }
    });
    rig.edit(&json!({"suspend": false}));
    let waiting = rig
        .until(|status| status.waiting.as_ref().is_some_and(|it| it.cause == "Throttled"))
        .await;
    assert_eq!(waiting.system_failures, 0);
    rig.api.fail_while(|_, _| Fault::None);
    rig.set_pod("a-0", Some(0)).await;
    rig.reaches("Completed").await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_never_told_to_stop_keeps_a_success_that_is_reported_in_two_steps() {
    let rig = Rig::running(&shell("true"));
    rig.set_pod("a-0", None).await;
    rig.reaches("Executing").await;
    rig.api.fail_while(|request, _| {
        if request == "PATCH pods" {
            Fault::Refuse(503)
        } else {
            Fault::None
        }
    });
    rig.edit(&json!({"suspend": true}));
    rig.reaches("Queued").await;
    let exited = json!([{"name": "main", "state": {"terminated": {"exitCode": 0, "startedAt": now(), "finishedAt": now()}}}]);
    rig.api
        .apply("pods", "a-0", &json!({"status": {"containerStatuses": exited}}));
    sleep(Duration::from_secs(2)).await;
    rig.api
        .apply("pods", "a-0", &json!({"status": {"phase": "Succeeded"}}));
    rig.reaches("Completed").await;
}

#[tokio::test(start_paused = true)]
async fn an_exit_that_preceded_an_eviction_counts_although_the_final_phase_no_longer_shows_that() {
    // The delete makes the generation 2.
    for (generation_at_the_exit, restarts, has_succeeded) in [
        (1, false, true),
        (1, true, true),
        (2, false, false),
        (2, true, false),
    ] {
        let mut rig = executing(&shell("true")).await;
        let exited = json!([{"name": "main", "state": {"terminated": {"exitCode": 0, "startedAt": now(), "finishedAt": now()}}}]);
        let status = json!({"observedGeneration": generation_at_the_exit, "containerStatuses": exited});
        rig.api.apply(
            "pods",
            "a-0",
            &json!({"metadata": {"generation": 2, "deletionTimestamp": now()}, "status": status}),
        );
        rig.reaches("Queued").await;
        if restarts {
            rig.replica = None;
        }
        rig.api.apply(
            "pods",
            "a-0",
            &json!({"status": {"observedGeneration": 2, "phase": "Succeeded"}}),
        );
        if restarts {
            rig.restart();
        }
        let status = rig
            .until(|status| status.is_final() || status.attempt_history.len() == 2)
            .await;
        assert_eq!(
            (status.reason() == "Completed", status.relaunches == 0),
            (has_succeeded, has_succeeded),
            "{generation_at_the_exit} {restarts}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_eviction_between_an_exit_and_its_final_phase_repeats_nothing() {
    let rig = executing(&shell("true")).await;
    let exited = json!([{"name": "main", "state": {"terminated": {"exitCode": 0, "startedAt": now(), "finishedAt": now()}}}]);
    for change in [
        json!({"status": {"observedGeneration": 1, "containerStatuses": exited}}),
        json!({
            "metadata": {"generation": 2, "deletionTimestamp": now()},
            "status": {"observedGeneration": 2, "phase": "Succeeded"},
        }),
    ] {
        rig.api.apply("pods", "a-0", &change);
    }
    assert_eq!(rig.reaches("Completed").await.attempt_history.len(), 1);
}
