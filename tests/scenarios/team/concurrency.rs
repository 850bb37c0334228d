//! The checker holds each of these to its limit.

use serde_json::{Value, json};
use taskaction_testbed::{
    process::Signal,
    proxy::Fault,
    scenario::Scenario,
    spec::{Edit, as_job, scripted},
};

use crate::{Test, counters};

fn limited(spec: Value, limit: u8) -> Value {
    spec.with("concurrency", json!({"key": "sweep", "limit": limit}))
}

#[tokio::test]
async fn waiters_go_by_priority_and_cost_one_write_each() -> Test {
    let (scenario, operator) = Scenario::with_operator("--queue-timeout=1m").await?;
    scenario.create("first", &limited(scripted("run"), 1)).await?;
    scenario.reaches("first", "Executing").await?;
    let before = scenario.proxy.writes();
    for (name, priority) in [("a-old", 0), ("b-new", 0), ("c-urgent", 100), ("d-raised", -1)] {
        scenario
            .create(name, &limited(scripted("run"), 1).with("priority", priority))
            .await?;
        scenario.waits_for(name, "Concurrency").await?;
    }
    operator
        .shows("taskaction_waiting{cause=\"Concurrency\"} 4")
        .await?;
    assert_eq!(scenario.proxy.writes() - before, 4);
    scenario.edit("d-raised", json!({"priority": 1})).await?;
    scenario
        .until("d-raised", |status| status.observed_generation == Some(2))
        .await?;
    // Only one runs, so any other order would hang here.
    for name in ["first", "c-urgent", "d-raised", "a-old", "b-new"] {
        scenario.exit(&scenario.running_pod(name).await?, 0).await?;
        assert_eq!(counters(&scenario.reaches(name, "Completed").await?), [1, 0, 0]);
    }
    assert_eq!(scenario.proxy.count("POST events"), 0);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn the_limit_holds_for_pods_and_jobs_through_a_kill_after_any_write() -> Test {
    let scenario = Scenario::new().await?;
    let names: Vec<_> = (0..10).map(|number| format!("task-{number}")).collect();
    for (number, name) in names.iter().enumerate() {
        let pod = scripted("run 1500 exit 0");
        scenario
            .create(name, &limited(if number % 2 == 0 { pod } else { as_job(pod) }, 2))
            .await?;
    }
    for writes in 0..8 {
        let mut operator = scenario.launch("").await?;
        let mut left = writes;
        let pid = operator.pid;
        scenario.proxy.set(move |call| {
            left -= i32::from(call.is_write());
            if call.is_write() && left < 0 {
                Fault::Kill(pid)
            } else {
                Fault::None
            }
        });
        operator.wait().await?;
        scenario.proxy.heal();
        // Each new operator finds a waiter that outranks all who were given a slot before.
        scenario
            .create(
                &format!("urgent-{writes}"),
                &limited(scripted("run 300 exit 0"), 2).with("priority", writes + 1),
            )
            .await?;
    }
    let _operator = scenario.operator("").await?;
    for name in &names {
        scenario.reaches(name, "Completed").await?;
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn the_pod_of_a_deleted_action_counts_until_it_stops_even_after_a_restart() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    scenario.create("slow", &limited(scripted("dead"), 1)).await?;
    scenario.reaches("slow", "Executing").await?;
    scenario.delete(&scenario.action_path("slow")).await?;
    scenario
        .object(&scenario.path("pods/slow-0"), |pod| {
            pod["metadata"]["finalizers"].is_null()
        })
        .await?;
    operator.stop(Signal::KILL).await?;
    scenario.create("next", &limited(scripted("exit 0"), 1)).await?;
    let _operator = scenario.operator("").await?;
    scenario.waits_for("next", "Concurrency").await?;
    scenario.exit("slow-0", 137).await?;
    scenario.reaches("next", "Completed").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn no_slot_is_granted_from_a_list_that_failed() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    scenario.create("deleted", &limited(scripted("dead"), 1)).await?;
    scenario.reaches("deleted", "Executing").await?;
    scenario.delete(&scenario.action_path("deleted")).await?;
    scenario.create("next", &limited(scripted("exit 0"), 1)).await?;
    scenario.waits_for("next", "Concurrency").await?;
    operator.stop(Signal::KILL).await?;
    scenario.proxy.spoil("LIST pods", [Fault::Refuse(429); 2]);
    scenario.edit("next", json!({"priority": 1})).await?;
    let _operator = scenario.operator("").await?;
    let status = scenario
        .until("next", |status| status.observed_generation == Some(2))
        .await?;
    assert!(
        !status.admitted && status.attempt_history.is_empty(),
        "{status:?}"
    );
    scenario.exit("deleted-0", 137).await?;
    scenario.reaches("next", "Completed").await?;
    scenario.check().await.map(drop)
}
