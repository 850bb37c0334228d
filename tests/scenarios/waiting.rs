//! No room is no failure.

use serde_json::json;
use taskaction_testbed::{
    process::Signal,
    proxy::Fault,
    scenario::Scenario,
    spec::{Edit, scripted},
};

use crate::{Test, counters};

#[tokio::test]
async fn twenty_actions_pass_through_a_quota_of_two_oldest_first() -> Test {
    let scenario = Scenario::new().await?;
    scenario.quota(json!({"pods": "2"})).await?;
    let operator = scenario.operator("").await?;
    let names: Vec<_> = (0..20).map(|number| format!("task-{number:02}")).collect();
    for (number, name) in names.iter().enumerate() {
        scenario.create(name, &scripted("run")).await?;
        if number < 2 {
            scenario.reaches(name, "Executing").await?;
        } else {
            let status = scenario.waits_for(name, "Quota").await?;
            assert!(
                status.reason() == "Queued" && status.message().contains("exceeded quota: team"),
                "{status:?}"
            );
        }
    }
    operator.shows("taskaction_waiting{cause=\"Quota\"} 18").await?;
    // Only the two oldest run, so any other order would hang here.
    for name in &names {
        scenario.exit(&scenario.running_pod(name).await?, 0).await?;
        assert_eq!(counters(&scenario.reaches(name, "Completed").await?), [1, 0, 0]);
    }
    let refused = scenario.proxy.count("POST pods") - 20;
    assert!(refused <= 18 + 8, "{refused} creates were refused");
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_wait_on_kept_pods_names_the_remedy_and_ends_at_the_queue_timeout() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario.quota(json!({"count/pods": "1"})).await?;
    scenario.create("first", &scripted("exit 0")).await?;
    scenario.reaches("first", "Completed").await?;
    scenario
        .create("second", &scripted("exit 0").with("queueTimeout", "5s"))
        .await?;
    let status = scenario
        .fails("second", "QueueTimeout", "ttlSecondsAfterFinished")
        .await?;
    assert_eq!((status.reason(), counters(&status)), ("TimedOut", [1, 0, 0]));
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn throttling_is_waited_out_at_the_servers_pace() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--max-system-failures=0").await?;
    scenario.proxy.spoil("POST pods", [Fault::Refuse(429); 2]);
    scenario.create("task", &scripted("exit 0")).await?;
    assert_eq!(counters(&scenario.reaches("task", "Completed").await?), [1, 0, 0]);
    let creates: Vec<_> = scenario
        .proxy
        .calls()
        .into_iter()
        .filter(|call| call.what == "POST pods")
        .collect();
    assert!(
        creates.len() == 3
            && creates
                .windows(2)
                .all(|pair| (pair[1].at - pair[0].at).as_secs() >= 1)
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_namespace_whose_requests_hang_starves_no_other() -> Test {
    let flooded = Scenario::new().await?;
    let other = Scenario::new().await?;
    let _operator = flooded
        .operator(&format!(
            "--namespace={} --concurrency=8 --request-timeout=10m",
            other.namespace
        ))
        .await?;
    // One namespace may have three quarters of the launches.
    flooded.proxy.spoil("POST pods", [Fault::Hang; 6]);
    for number in 0..30 {
        flooded
            .create(&format!("task-{number}"), &scripted("exit 0"))
            .await?;
    }
    taskaction_testbed::wait::until("its share is in flight", || flooded.proxy.count("POST pods") == 6)
        .await?;
    other.create("task", &scripted("exit 0")).await?;
    other.reaches("task", "Completed").await?;
    assert_eq!(flooded.proxy.count("POST pods"), 7);
    other.check().await.map(drop)
}

#[tokio::test]
async fn room_that_appears_while_nobody_leads_goes_to_the_highest_priority() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    scenario.quota(json!({"pods": "1"})).await?;
    scenario.create("hog", &scripted("run")).await?;
    let hog = scenario.running_pod("hog").await?;
    for (name, priority) in [("a", 0), ("b", 1), ("c", 9), ("d", 5)] {
        scenario
            .create(name, &scripted("run").with("priority", priority))
            .await?;
        scenario.waits_for(name, "Quota").await?;
    }
    operator.stop(Signal::TERM).await?;
    scenario.exit(&hog, 0).await?;
    scenario
        .object(&scenario.path("resourcequotas/team"), |quota| {
            quota["status"]["used"]["pods"] == "0"
        })
        .await?;
    let _operator = scenario.operator("").await?;
    // Only one runs, so any other order would hang here.
    for name in ["c", "d", "b", "a"] {
        scenario.exit(&scenario.running_pod(name).await?, 0).await?;
        scenario.reaches(name, "Completed").await?;
    }
    scenario.check().await.map(drop)
}
