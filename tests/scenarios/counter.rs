//! System failures are counted, paced, bounded and reset.

use std::sync::Arc;

use parking_lot::Mutex;
use taskaction_api::{ErrorKind, Timestamp};
use taskaction_testbed::{
    process::Signal,
    proxy::Fault,
    scenario::Scenario,
    spec::scripted,
    wait::eventually,
    webhook::{Answer, Webhook},
};

use crate::{QUICK, Test, blame, counters};

/// A webhook that is down for its first `outage` calls, and the times of all of them.
async fn flaky_webhook(
    scenario: &Scenario,
    outage: usize,
) -> anyhow::Result<(Webhook, Arc<Mutex<Vec<Timestamp>>>)> {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let record = calls.clone();
    let webhook = Webhook::for_secrets(&scenario.cluster, &scenario.namespace, move |_| {
        record.lock().push(Timestamp::now());
        if record.lock().len() <= outage {
            Answer::Down
        } else {
            Answer::Allow
        }
    });
    Ok((webhook.await?, calls))
}

#[tokio::test]
async fn climbs_at_the_stored_pace_across_a_restart_and_returns_to_zero() -> Test {
    let flags = "--system-failure-backoff=3s";
    let (scenario, mut operator) = Scenario::with_operator(flags).await?;
    let (_webhook, calls) = flaky_webhook(&scenario, 2).await?;
    scenario.create("task", &scripted("run")).await?;
    let mut due = Vec::new();
    for failures in 1..=2 {
        let status = scenario
            .until("task", |status| status.system_failures == failures)
            .await?;
        assert!(status.message().contains("failed calling webhook") && status.failing_since.is_some());
        due.extend(status.next_attempt_at.map(|time| time.0));
        scenario
            .kubectl(&format!("label taskaction task nudge{failures}=yes"))
            .await?;
        operator.stop(Signal::KILL).await?;
        operator = scenario.operator(flags).await?;
    }
    let status = scenario.reaches("task", "Executing").await?;
    assert_eq!(
        (counters(&status), status.failing_since, status.next_attempt_at),
        ([1, 0, 0], None, None)
    );
    let calls = calls.lock().clone();
    assert!(
        calls.len() == 3 && calls[1] >= due[0] && calls[2] >= due[1],
        "{calls:?} {due:?}"
    );
    assert!(due[1].duration_since(calls[1]).as_secs() >= 9);
    operator.shows("taskaction_system_failure_resets_total 1").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_fault_without_end_ends_the_action_with_the_last_error() -> Test {
    let (scenario, operator) = Scenario::with_operator(QUICK).await?;
    let _webhook = flaky_webhook(&scenario, usize::MAX).await?;
    scenario.create("task", &scripted("exit 0")).await?;
    let status = scenario
        .fails("task", "MaxSystemFailuresExceeded", "failed calling webhook")
        .await?;
    assert_eq!(
        (blame(&status), counters(&status)),
        (Some((ErrorKind::System, "WebhookUnavailable")), [1, 4, 0])
    );
    assert!(
        scenario
            .event("SystemFailure")
            .await?
            .contains("failed calling webhook")
    );
    operator
        .shows("taskaction_system_failures_total{plugin=\"pod\",cause=\"WebhookUnavailable\"} 4")
        .await?;
    assert_eq!(scenario.proxy.count("POST pods"), 4);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn scattered_faults_beyond_the_limit_do_no_harm() -> Test {
    let (scenario, operator) = Scenario::with_operator(QUICK).await?;
    let each_launch = [Fault::Refuse(500), Fault::None];
    scenario.proxy.spoil("POST pods", each_launch.into_iter().cycle());
    scenario.create("task", &scripted("run")).await?;
    for relaunches in 1..=3 {
        scenario
            .delete(&scenario.path(&format!("pods/{}", scenario.running_pod("task").await?)))
            .await?;
        scenario
            .until("task", |status| status.relaunches == relaunches)
            .await?;
    }
    scenario.exit(&scenario.running_pod("task").await?, 0).await?;
    assert_eq!(counters(&scenario.reaches("task", "Completed").await?), [1, 0, 3]);
    operator
        .shows("taskaction_system_failures_total{plugin=\"pod\",cause=\"ServerError\"} 4")
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_pod_that_is_always_deleted_ends_the_action() -> Test {
    for (script, code, expected) in [
        ("pending", "MaxSystemFailuresExceeded", [1, 4, 3]),
        ("run", "MaxRelaunchesExceeded", [1, 1, 4]),
    ] {
        let (scenario, _operator) = Scenario::with_operator(&format!("{QUICK} --max-relaunches=4")).await?;
        scenario.create("task", &scripted(script)).await?;
        eventually(async || {
            let status = scenario.status("task").await?;
            if script == "pending" || status.reason() == "Executing" {
                let open = status
                    .attempt_history
                    .iter()
                    .filter(|record| record.finished_at.is_none());
                for record in open {
                    scenario
                        .delete(&scenario.path(&format!("pods/{}", record.workload)))
                        .await?;
                }
            }
            anyhow::ensure!(status.is_final(), "{status:?}");
            Ok(())
        })
        .await?;
        assert_eq!(
            counters(&scenario.fails("task", code, "was deleted").await?),
            expected
        );
        scenario.check().await?;
    }
    Ok(())
}
