//! Exactly one workload, whatever others do to it.

use serde_json::json;
use taskaction_api::ErrorKind;
use taskaction_testbed::{
    node,
    proxy::Fault,
    scenario::Scenario,
    spec::{Edit, scripted},
    webhook::{Answer, Webhook},
};

use crate::{QUICK, Test, blame, counters};

#[tokio::test]
async fn a_pod_with_a_long_grace_period_is_replaced_only_once_it_has_stopped() -> Test {
    let (scenario, _operator) = Scenario::with_operator(QUICK).await?;
    scenario
        .create(
            "task",
            &scripted("dead").with("template.spec.terminationGracePeriodSeconds", 3600),
        )
        .await?;
    scenario.reaches("task", "Executing").await?;
    scenario.delete(&scenario.path("pods/task-0")).await?;
    scenario.waits_for("task", "PreviousWorkload").await?;
    assert_eq!(scenario.proxy.count("POST pods"), 1);
    scenario.exit("task-0", 0).await?;
    let replacement = scenario.running_pod("task").await?;
    scenario.exit(&replacement, 0).await?;
    assert_eq!(counters(&scenario.reaches("task", "Completed").await?), [1, 0, 1]);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_pod_on_a_dead_node_is_replaced_only_if_the_node_is_fenced() -> Test {
    let (scenario, _operator) = Scenario::with_operator(&format!("{QUICK} --outage-tolerance=3s")).await?;
    let out_of_service = json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}]);
    for name in ["silent", "tainted", "removed"] {
        let node = format!("{}-{}-{name}", node::NAME, scenario.namespace);
        let taints = if name == "tainted" {
            out_of_service.clone()
        } else {
            json!([])
        };
        if name != "removed" {
            scenario
                .cluster
                .apply(&node::manifest(&node).with("spec.taints", taints))
                .await?;
        }
        let spec = scripted("dead").with("template.spec.nodeName", node);
        scenario.create(name, &spec).await?;
        let pod = scenario.running_pod(name).await?;
        if name != "silent" {
            scenario
                .kubectl(&format!("annotate pod {pod} testbed/node-fenced=yes"))
                .await?;
        }
        scenario.delete(&scenario.path(&format!("pods/{pod}"))).await?;
    }
    let status = scenario
        .fails("silent", "WorkloadUnconfirmed", "silent-0")
        .await?;
    assert_eq!(blame(&status), Some((ErrorKind::System, "NodeFailure")));
    for name in ["tainted", "removed"] {
        scenario
            .until(name, |status| status.attempt_history.len() == 2)
            .await?;
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_strangers_pod_with_our_name_is_neither_adopted_nor_touched() -> Test {
    let (scenario, _operator) = Scenario::with_operator(QUICK).await?;
    let mut pod = scripted("exit 0")["template"]
        .take()
        .with("metadata.name", "task-0");
    pod["metadata"]["labels"] = json!({"flyte.org/managed": "true"});
    scenario
        .cluster
        .call("POST", &scenario.path("pods"), &pod)
        .await?;
    scenario.create("task", &scripted("exit 0")).await?;
    let status = scenario
        .fails(
            "task",
            "MaxSystemFailuresExceeded",
            "does not belong to this action",
        )
        .await?;
    assert_eq!(blame(&status), Some((ErrorKind::System, "NameTaken")));
    scenario.check().await?;
    assert_eq!(
        scenario.proxy.count("PATCH pods") + scenario.proxy.count("DELETE pods"),
        0
    );
    Ok(())
}

#[tokio::test]
async fn an_action_made_again_waits_for_its_predecessors_pod_and_runs_its_own() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--max-system-failures=0").await?;
    scenario.create("task", &scripted("dead")).await?;
    scenario.reaches("task", "Executing").await?;
    scenario.delete(&scenario.action_path("task")).await?;
    scenario.create("task", &scripted("exit 7")).await?;
    scenario.waits_for("task", "PreviousWorkload").await?;
    scenario.exit("task-0", 0).await?;
    scenario
        .kubectl("delete pod task-0 --force --wait=false --ignore-not-found")
        .await?;
    assert_eq!(
        counters(&scenario.fails("task", "NonZeroExit", "code 7").await?),
        [1, 0, 0]
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_namespace_with_actions_in_it_goes_away() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    for (name, script, reason) in [
        ("runs", "run", "Executing"),
        ("waits", "pending", "Queued"),
        ("done", "exit 0", "Completed"),
    ] {
        scenario.create(name, &scripted(script)).await?;
        scenario.reaches(name, reason).await?;
    }
    let namespace = format!("/api/v1/namespaces/{}", scenario.namespace);
    scenario.delete(&namespace).await?;
    scenario.gone(&namespace).await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_refused_clean_up_changes_no_outcome_and_is_retried() -> Test {
    let (scenario, operator) = Scenario::with_operator("").await?;

    let _webhook = Webhook::start(
        &scenario.cluster,
        &scenario.namespace,
        &["CREATE", "UPDATE"],
        move |request| async move {
            if request["operation"] == "UPDATE" {
                Answer::Deny(403, "pods are frozen".to_owned())
            } else {
                Answer::Allow
            }
        },
    )
    .await?;
    scenario.create("task", &scripted("exit 0")).await?;
    assert!(scenario.event("CleanupFailed").await?.contains("pods are frozen"));
    operator
        .answers(
            "/metrics",
            200,
            "taskaction_cleanup_failures_total{cause=\"Webhook\"}",
        )
        .await?;
    scenario
        .kubectl(&format!(
            "delete validatingwebhookconfiguration {}",
            scenario.namespace
        ))
        .await?;
    scenario.reaches("task", "Completed").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_pod_that_cannot_be_read_is_degraded_and_then_judged_by_its_result() -> Test {
    let (scenario, operator) = Scenario::with_operator(&format!("{QUICK} --watch-timeout=3s")).await?;
    scenario.create("task", &scripted("run")).await?;
    scenario.reaches("task", "Executing").await?;
    scenario.proxy.set(|call| {
        if call.what.ends_with(" pods") {
            Fault::Refuse(503)
        } else {
            Fault::None
        }
    });
    scenario
        .until("task", |status| {
            status.true_condition("Degraded").is_some() && status.system_failures > 3
        })
        .await?;
    operator.answers("/readyz", 503, "cannot watch pods").await?;
    scenario.exit("task-0", 0).await?;
    scenario.proxy.heal();
    assert_eq!(counters(&scenario.reaches("task", "Completed").await?), [1, 0, 0]);
    assert_eq!(
        scenario.proxy.count("POST pods") + scenario.proxy.count("DELETE pods"),
        1
    );
    scenario.check().await.map(drop)
}
