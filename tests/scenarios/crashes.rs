//! The operator dies.

use taskaction_testbed::{
    process::{Operator, Signal},
    proxy::Fault,
    scenario::Scenario,
    spec::{Edit, scripted},
    wait::until,
};

use crate::{QUICK, Test, counters};

/// Plays `life` while the proxy kills `operator` at a write; `successor` then takes over. Returns
/// whether there were that many writes.
pub async fn through_a_kill(
    scenario: &Scenario,
    (mut operator, fatal_write): (Operator, usize),
    successor: impl Future<Output = anyhow::Result<Operator>>,
    life: impl Future<Output = Test>,
) -> anyhow::Result<bool> {
    let killed = || scenario.proxy.writes() >= fatal_write;
    let restart = async {
        until("the fatal write", killed).await?;
        operator.wait().await?;
        let _successor = successor.await?;
        std::future::pending::<Test>().await
    };
    tokio::select! { result = restart => result?, result = life => result? }
    Ok(killed())
}

/// A life with every kind of write in it: a refused create, a Pod that is stopped at its timeout, a retry.
async fn live_through_a_kill(fatal_write: usize) -> anyhow::Result<bool> {
    let (scenario, operator) = Scenario::with_operator(QUICK).await?;
    let process = operator.pid;
    let mut writes = 0;
    scenario.proxy.set(move |call| {
        writes += usize::from(call.is_write());
        match writes {
            _ if !call.is_write() => Fault::None,
            1 => Fault::Refuse(500),
            _ if writes == fatal_write => Fault::Kill(process),
            _ => Fault::None,
        }
    });
    let spec = scripted("run")
        .with("timeout", "2s")
        .with("retries", 1)
        .with("retryBackoff", "0s");
    scenario.create("task", &spec).await?;
    let life = async {
        let status = scenario.fails("task", "Timeout", "").await?;
        assert_eq!(counters(&status), [2, 0, 0], "killed at write {fatal_write}");
        scenario
            .object(&scenario.path("pods/task-1"), |pod| {
                pod["status"]["phase"] == "Failed"
            })
            .await?;
        assert_eq!(scenario.check().await?.pods, 2);
        Ok(())
    };
    through_a_kill(&scenario, (operator, fatal_write), scenario.operator(QUICK), life).await
}

#[tokio::test]
async fn kill_9_after_each_write_in_turn() -> Test {
    for first in (2..).step_by(4) {
        let reached = futures::future::try_join_all((first..first + 4).map(live_through_a_kill)).await?;
        if !reached.contains(&true) {
            assert!(first > 10, "the life had only {first} writes");
            break;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_result_counts_though_its_pod_was_deleted_while_the_operator_was_down() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    for name in ["done", "abandoned"] {
        scenario.create(name, &scripted("run")).await?;
        scenario.reaches(name, "Executing").await?;
    }
    operator.stop(Signal::KILL).await?;
    scenario.exit("done-0", 0).await?;
    scenario.delete(&scenario.path("pods/done-0")).await?;
    scenario.delete(&scenario.action_path("abandoned")).await?;

    let _operator = scenario.operator("").await?;
    assert_eq!(counters(&scenario.reaches("done", "Completed").await?), [1, 0, 0]);
    scenario.gone(&scenario.path("pods/done-0")).await?;
    scenario.gone(&scenario.path("pods/abandoned-0")).await?;
    assert_eq!(scenario.check().await?.pods, 2);
    Ok(())
}
