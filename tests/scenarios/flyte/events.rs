use serde_json::json;
use taskaction_testbed::{process::Signal, spec::Edit};

use super::rig::{Rig, template};
use crate::{Test, counters};

#[tokio::test]
async fn each_attempts_end_is_told_with_its_logs() -> Test {
    let mut rig = Rig::new().await?;
    let link = json!({"displayName": "Loki", "templateUris": ["https://logs/{{.namespace}}/{{.podName}}/{{ .taskID }}"]});
    rig.config["plugins"]["logs"] = json!({"kubernetes-enabled": false, "templates": [link]});
    let _operator = rig.start("").await?;
    rig.submit("r", template().with("metadata.retries.retries", 1), "run").await?;
    rig.event_of("r", 1, "RUNNING").await?;
    rig.write_error("r", 1, "USER").await?;
    rig.exit("r-0", 0).await?;
    rig.event_of("r", 2, "RUNNING").await?;
    rig.exit("r-1", 0).await?;
    for (attempt, phase, pod) in [(1, "FAILED", "r-0"), (2, "SUCCEEDED", "r-1")] {
        let event = rig.event_of("r", attempt, phase).await?;
        assert_eq!(event["id"], json!({"run": {"project": "p", "domain": "d", "name": "r"}, "name": "a0"}));
        assert_eq!(
            event["logInfo"],
            json!([{"name": "Loki", "uri": format!("https://logs/{}/{pod}/t", rig.namespace), "ready": true}])
        );
        assert_eq!(
            (&event["logContext"]["primaryPodName"], &event["cluster"]),
            (&json!(pod), &json!("here"))
        );
        assert!(event["logContext"]["pods"][0]["containers"][0]["process"]["containerEndTime"].is_string());
        assert!(
            event["outputs"]["outputUri"]
                .as_str()
                .unwrap()
                .ends_with(&format!("/p/d/r/a0/{attempt}/outputs.pb"))
        );
    }
    assert_eq!(
        rig.event_of("r", 1, "FAILED").await?["errorInfo"],
        json!({"message": "it broke", "kind": "KIND_USER", "code": "Boom"})
    );
    rig.settled("r").await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn an_outage_fails_no_task_and_loses_no_final_event_even_across_a_restart() -> Test {
    let rig = Rig::new().await?;
    let mut operator = rig.start("--max-system-failures=0").await?;
    rig.services("/down", |_| true).await?;
    let runs: Vec<_> = (0..10).map(|number| format!("r{number}")).collect();
    for run in &runs {
        rig.submit(run, template().with("metadata.retries.retries", 1), "exit 1").await?;
        assert_eq!(counters(&rig.fails(run, "NonZeroExit", "").await?), [2, 0, 0]);
    }
    rig.services("/state", |state| state["refused"] != 0).await?;
    operator.stop(Signal::KILL).await?;
    rig.services("/up", |_| true).await?;
    let _operator = rig.start("").await?;
    for run in &runs {
        rig.event_of(run, 1, "FAILED").await?;
        rig.event_of(run, 2, "FAILED").await?;
        rig.settled(run).await?;
    }
    assert!(rig.services("/state", |_| true).await?["batches"].as_u64() < Some(10));
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_deletion_is_an_abort_and_waits_for_the_service_only_so_long() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("--outage-tolerance=2s").await?;
    for (run, services) in [("heard", "/up"), ("unheard", "/down")] {
        rig.submit(run, template(), "run").await?;
        rig.event_of(run, 1, "RUNNING").await?;
        rig.services(services, |_| true).await?;
        rig.delete(&rig.action_path(run)).await?;
        rig.gone(&rig.action_path(run)).await?;
        rig.gone(&rig.path(&format!("pods/{run}-0"))).await?;
    }
    rig.services("/up", |_| true).await?;
    for run in ["heard", "unheard"] {
        assert_eq!(
            rig.event_of(run, 1, "ABORTED").await?["logContext"]["primaryPodName"],
            format!("{run}-0")
        );
    }
    assert_eq!(rig.check().await?.failed, 0);
    Ok(())
}
