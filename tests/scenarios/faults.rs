//! The way to the API server fails.

use std::{mem, time::Duration};

use anyhow::ensure;
use futures::future::try_join_all;
use serde_json::json;
use taskaction_testbed::{
    cluster::Cluster,
    process::Signal,
    proxy::{Fault, Flow},
    scenario::Scenario,
    spec::{Edit, as_job, scripted},
    wait::{eventually, until},
};

use crate::{QUICK, Test, counters};

async fn submit(scenario: &Scenario, count: usize, script: &str) -> Test {
    let names: Vec<_> = (0..count).map(|number| format!("task-{number}")).collect();
    let spec = scripted(script);
    try_join_all(names.iter().map(|name| scenario.create(name, &spec)))
        .await
        .map(drop)
}

async fn all_succeed_with_one_pod_each(scenario: &Scenario, count: usize) -> Test {
    until("all have ended", || scenario.checker.finished() == count).await?;
    let counts = scenario.check().await?;
    assert_eq!((counts.succeeded, counts.pods), (count, count));
    Ok(())
}

#[tokio::test]
async fn a_create_whose_reply_is_lost_is_found() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--max-system-failures=0").await?;
    scenario.proxy.spoil("POST pods", [Fault::LoseReply]);
    submit(&scenario, 1, "exit 0").await?;
    all_succeed_with_one_pod_each(&scenario, 1).await
}

#[tokio::test]
async fn a_repeated_create_that_its_own_pod_crowds_out_is_not_a_wait() -> Test {
    let (scenario, _operator) = Scenario::with_operator(QUICK).await?;
    scenario.quota(json!({"pods": "1"})).await?;
    scenario.proxy.set_flow("pods", Flow::Silent);
    let mut faults = [("POST pods", Fault::LoseReply), ("GET pods", Fault::Drop)]
        .into_iter()
        .peekable();
    scenario.proxy.set(move |call| {
        faults
            .next_if(|(what, _)| *what == call.what)
            .map_or(Fault::None, |(_, fault)| fault)
    });
    submit(&scenario, 1, "run 100 exit 0").await?;
    assert_eq!(
        scenario
            .reaches("task-0", "Completed")
            .await?
            .attempt_history
            .len(),
        1
    );
    assert_eq!(scenario.proxy.count("POST pods"), 2);
    all_succeed_with_one_pod_each(&scenario, 1).await
}

#[tokio::test]
async fn late_watch_events_cause_no_second_create() -> Test {
    for resource in ["pods", "taskactions"] {
        let (scenario, _operator) = Scenario::with_operator("--max-system-failures=0").await?;
        scenario
            .proxy
            .set_flow(resource, Flow::Late(Duration::from_secs(3)));
        submit(&scenario, 5, "exit 0").await?;
        scenario.reaches("task-0", "Completed").await?;
        // With the Pod gone, only the operator's own last write says that the action has run.
        scenario.kubectl("delete pod task-0-0 --timeout=2m").await?;
        scenario
            .create(
                "retried",
                &scripted("exit 1").with("retries", 2).with("retryBackoff", "0s"),
            )
            .await?;
        assert_eq!(
            counters(&scenario.fails("retried", "NonZeroExit", "").await?),
            [3, 0, 0]
        );
        assert_eq!(
            (
                scenario.check().await?.succeeded,
                scenario.proxy.count("POST pods")
            ),
            (5, 8)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_stale_copy_does_not_overwrite_a_newer_status() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    submit(&scenario, 1, "run").await?;
    scenario.reaches("task-0", "Executing").await?;
    scenario.proxy.set_flow("taskactions", Flow::Silent);
    let signed = json!({"status": {"signalledBy": "someone else"}});
    scenario
        .cluster
        .call("PATCH", &(scenario.action_path("task-0") + "/status"), &signed)
        .await?;
    scenario.exit("task-0-0", 0).await?;
    assert_eq!(
        scenario
            .reaches("task-0", "Completed")
            .await?
            .signalled_by
            .as_deref(),
        Some("someone else")
    );
    all_succeed_with_one_pod_each(&scenario, 1).await
}

#[tokio::test]
async fn a_watch_that_goes_silent_or_expires_is_replaced() -> Test {
    for (flow, probe, words) in [
        (Flow::Silent, "/healthz", "gone silent"),
        (Flow::Expired, "/readyz", "too old"),
    ] {
        let (scenario, operator) =
            Scenario::with_operator("--watch-timeout=3s --max-system-failures=0").await?;
        scenario.proxy.set_flow("taskactions", flow);
        submit(&scenario, 3, "run 500 exit 0").await?;
        operator.answers(probe, 503, words).await?;
        scenario.proxy.heal();
        all_succeed_with_one_pod_each(&scenario, 3).await?;
        operator.answers(probe, 200, "ok").await?;
    }
    Ok(())
}

/// A busy server closes watches that lag. Reading every action before each new watch would stall all tenants.
#[tokio::test]
async fn a_broken_watch_resumes_after_reading_one_action() -> Test {
    let scenario = Scenario::new().await?;
    submit(&scenario, 3, "exit 0").await?;
    scenario.proxy.spoil("WATCH taskactions", [Fault::Drop]);
    let _operator = scenario.operator("").await?;
    let actions = format!("/{}/taskactions?", scenario.namespace);
    let queries = eventually(async || {
        let audit = tokio::fs::read_to_string(scenario.cluster.folder.join("audit.log")).await?;
        let queries: Vec<_> = audit
            .lines()
            .filter(|line| line.contains(r#""verb":"list""#) && line.contains("taskaction-operator"))
            .filter_map(|line| line.split_once(&actions)?.1.split('"').next().map(str::to_owned))
            .collect();
        ensure!(queries.len() >= 2, "the operator has listed only {queries:?}");
        Ok(queries)
    })
    .await?;
    assert!(
        queries[1].ends_with("limit=1") && !queries[1].contains("Selector"),
        "{queries:?}"
    );
    all_succeed_with_one_pod_each(&scenario, 3).await
}

#[tokio::test]
async fn a_watch_that_the_server_closes_resumes_without_waiting_for_a_list() -> Test {
    let scenario = Scenario::new().await?;
    let mut has_listed = false;
    let mut has_watched = false;
    scenario.proxy.set(move |call| match call.what.as_str() {
        "LIST taskactions" if mem::replace(&mut has_listed, true) => Fault::Hang,
        "WATCH taskactions" if !mem::replace(&mut has_watched, true) => Fault::Gateway {
            code: 200,
            body: "",
            retry_after: 0,
        },
        _ => Fault::None,
    });
    let _operator = scenario.operator("").await?;
    until("the silent watch is checked", || {
        scenario.proxy.count("LIST taskactions") >= 2
    })
    .await?;
    submit(&scenario, 1, "exit 0").await?;
    all_succeed_with_one_pod_each(&scenario, 1).await
}

#[tokio::test]
async fn a_restart_lists_jobs_twice_however_many_there_are() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    for name in ["first", "second", "third"] {
        scenario.create(name, &as_job(scripted("run"))).await?;
        scenario.reaches(name, "Executing").await?;
    }
    operator.stop(Signal::TERM).await?;
    let lists_before = scenario.proxy.count("LIST jobs");
    let _operator = scenario.operator("").await?;
    // One list finds that the kind is in use, and one fills its cache.
    assert_eq!(scenario.proxy.count("LIST jobs") - lists_before, 2);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn bursts_of_errors_cost_no_action() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--system-failure-backoff=2s").await?;
    let faults = [
        Fault::Refuse(429),
        Fault::Refuse(500),
        Fault::Refuse(503),
        Fault::Drop,
        Fault::LoseReply,
    ];
    let mut bursts = faults
        .into_iter()
        .flat_map(|fault| [[fault; 15], [Fault::None; 15]])
        .flatten();
    scenario.proxy.set(move |_| bursts.next().unwrap_or(Fault::None));
    submit(&scenario, 30, "run 300 exit 0").await?;
    all_succeed_with_one_pod_each(&scenario, 30).await
}

#[tokio::test]
async fn the_api_server_restarts_while_a_hundred_actions_launch() -> Test {
    let scenario = Scenario::on(Cluster::private(true).await?).await?;
    submit(&scenario, 100, "run 300 exit 0").await?;
    let cluster = scenario.cluster.clone();
    let mut creates = 0;
    scenario.proxy.set(move |call| {
        creates += usize::from(call.what == "POST pods");
        if call.what == "POST pods" && creates == 40 {
            cluster.kill_api_server().unwrap();
        }
        Fault::None
    });
    let operator = scenario.launch("--system-failure-backoff=2s").await?;
    until("it is killed", || scenario.proxy.count("POST pods") >= 40).await?;
    operator.answers("/readyz", 503, "cannot watch").await?;
    scenario.cluster.revive_api_server().await?;
    all_succeed_with_one_pod_each(&scenario, 100).await
}

#[tokio::test]
async fn a_failing_watch_of_jobs_shows_in_readiness_and_in_the_targets_gauge() -> Test {
    let (scenario, operator) = Scenario::with_operator("").await?;
    scenario
        .proxy
        .spoil("WATCH jobs", std::iter::repeat(Fault::Refuse(500)));
    scenario.create("job", &as_job(scripted("exit 0"))).await?;
    operator.answers("/readyz", 503, "jobs").await?;
    let metrics = operator.answers("/metrics", 200, "taskaction_target_up").await?;
    assert!(
        !metrics.contains(r#"taskaction_target_up{target="local",reason=""} 1"#),
        "{metrics}"
    );
    scenario.proxy.heal();
    operator.answers("/readyz", 200, "").await?;
    scenario.reaches("job", "Completed").await.map(drop)
}
