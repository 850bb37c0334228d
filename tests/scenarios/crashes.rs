//! The operator dies.

use taskaction_testbed::{
    process::Signal,
    proxy::Fault,
    scenario::{Edit, Scenario, scripted},
    wait::until,
};

use crate::{QUICK, Test, counters};

/// A life with every kind of write in it: a refused create, a Pod that is stopped at its timeout, a
/// retry. Returns whether the operator got as far as the write that kills it.
async fn live_through_a_kill(fatal_write: usize) -> anyhow::Result<bool> {
    let (scenario, mut operator) = Scenario::with_operator(QUICK).await?;
    let (process, mut writes) = (operator.pid, 0);
    scenario.proxy.set(move |call| {
        writes += usize::from(call.is_write());
        match writes {
            _ if !call.is_write() => Fault::None,
            1 => Fault::Refuse(500),
            _ if writes == fatal_write => Fault::Kill(process),
            _ => Fault::None,
        }
    });
    let spec = scripted("run").with("timeout", "2s").with("retries", 1).with("retryBackoff", "0s");
    scenario.create("task", &spec).await?;
    let killed = || scenario.proxy.calls().iter().filter(|call| call.is_write()).count() >= fatal_write;
    let restart = async {
        until("the fatal write", killed).await?;
        operator.wait().await?;
        let _successor = scenario.operator(QUICK).await?;
        std::future::pending::<Test>().await
    };
    let outcome = async {
        assert_eq!(
            counters(&scenario.fails("task", "Timeout", "").await?),
            [2, 0, 0],
            "killed at write {fatal_write}"
        );
        scenario.object(&scenario.path("pods/task-1"), |pod| pod["status"]["phase"] == "Failed").await?;
        assert_eq!(scenario.check().await?.pods, 2);
        anyhow::Ok(())
    };
    tokio::select! { result = restart => result?, result = outcome => result? }
    Ok(killed())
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
