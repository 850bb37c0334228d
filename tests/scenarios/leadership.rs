//! Two replicas, one leader.

use anyhow::Result;
use serde_json::json;
use taskaction_testbed::{
    process::{Operator, Signal, signal},
    scenario::Scenario,
    spec::scripted,
    wait::until,
};

use crate::Test;

async fn replica(scenario: &Scenario, flags: &str, leads: bool) -> Result<Operator> {
    let operator = scenario
        .operator(&format!(
            "--leader-elect --lease-namespace={} {flags}",
            scenario.namespace
        ))
        .await?;
    operator
        .shows(&format!("taskaction_leader {}", u8::from(leads)))
        .await?;
    Ok(operator)
}

async fn with_a_leader() -> Result<(Scenario, Operator)> {
    let scenario = Scenario::new().await?;
    scenario.allow("get,create,update", "leases").await?;
    let leader = replica(&scenario, "", true).await?;
    scenario.create("task", &scripted("run")).await?;
    scenario.reaches("task", "Executing").await?;
    Ok((scenario, leader))
}

/// How long each takes is for `make bench ONLY=takeover`.
#[tokio::test]
async fn the_standby_takes_over_after_a_kill_and_after_a_clean_stop() -> Test {
    for how in [Signal::KILL, Signal::TERM] {
        let (scenario, mut leader) = with_a_leader().await?;
        let standby = replica(&scenario, "", false).await?;
        assert!(
            !standby
                .answers("/metrics", 200, "")
                .await?
                .contains("taskaction_active")
        );
        signal(standby.pid, Signal::STOP)?;
        let lists = scenario.proxy.count("LIST taskactions");
        assert_eq!(leader.stop(how).await?.success(), how == Signal::TERM);

        let path = format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases/taskaction-operator",
            scenario.namespace
        );
        let lease = scenario.cluster.get(&path).await?["spec"].take();
        assert_eq!(
            (lease["holderIdentity"].is_null(), &lease["leaseDurationSeconds"]),
            (how == Signal::TERM, &json!(15))
        );
        if how == Signal::TERM {
            // A standby that waited for a released Lease to expire would now outlast the test.
            scenario
                .cluster
                .call("PATCH", &path, &json!({"spec": {"leaseDurationSeconds": 3600}}))
                .await?;
        }
        signal(standby.pid, Signal::CONT)?;
        scenario.exit("task-0", 0).await?;
        scenario.reaches("task", "Completed").await?;
        // That one asks only for the resource version.
        assert_eq!(scenario.proxy.count("LIST taskactions"), lists + 1);
        assert_eq!(scenario.check().await?.pods, 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_leader_frozen_past_its_lease_starts_no_request() -> Test {
    let (scenario, leader) = with_a_leader().await?;
    // The standby bypasses the proxy, so that all it records from here on is the old leader's.
    scenario.write(
        "standby",
        &scenario
            .cluster
            .kubeconfig_as(&json!({"token": scenario.cluster.operator_token}))?,
    )?;
    let namespace = &scenario.namespace;
    let flags = [
        "--leader-elect",
        "--lease-namespace",
        namespace,
        "--namespace",
        namespace,
    ];
    let program = taskaction_testbed::process::built("taskaction-operator")?;
    let standby = Operator::start(&program, &scenario.file("standby"), &flags)
        .await?
        .ready()
        .await?;

    signal(leader.pid, Signal::STOP)?;
    scenario.create("meanwhile", &scripted("exit 0")).await?;
    scenario.exit("task-0", 0).await?;
    standby.shows("taskaction_leader 1").await?;
    let before = scenario.proxy.calls().len();
    let polls = scenario.proxy.count("GET leases");
    signal(leader.pid, Signal::CONT)?;
    until("it stands by", || scenario.proxy.count("GET leases") >= polls + 2).await?;
    let late: Vec<_> = scenario
        .proxy
        .calls()
        .split_off(before)
        .into_iter()
        .filter(|call| call.is_work() || call.is_write())
        .collect();
    assert!(late.is_empty(), "{late:?}");
    leader.shows("taskaction_leader 0").await?;
    scenario.reaches("meanwhile", "Completed").await?;
    scenario.check().await.map(drop)
}
