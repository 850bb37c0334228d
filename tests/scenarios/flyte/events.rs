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
    rig.submit("r", template().with("metadata.retries.retries", 1), "run")
        .await?;
    rig.event_of("r", 1, "RUNNING").await?;
    rig.write_error("r", 1, "USER").await?;
    rig.exit("r-0", 0).await?;
    rig.event_of("r", 2, "RUNNING").await?;
    rig.exit("r-1", 0).await?;
    for (attempt, phase, pod) in [(1, "FAILED", "r-0"), (2, "SUCCEEDED", "r-1")] {
        let event = rig.event_of("r", attempt, phase).await?;
        assert_eq!(
            event["id"],
            json!({"run": {"project": "p", "domain": "d", "name": "r"}, "name": "a0"})
        );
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
        rig.submit(run, template().with("metadata.retries.retries", 1), "exit 1")
            .await?;
        rig.object(&rig.path(&format!("pods/{run}-1")), |pod| {
            pod["status"]["phase"] == "Failed"
        })
        .await?;
    }
    rig.services("/state", |state| state["refused"] != 0).await?;
    operator.stop(Signal::KILL).await?;
    rig.services("/up", |_| true).await?;
    let _operator = rig.start("").await?;
    for run in &runs {
        assert_eq!(counters(&rig.fails(run, "NonZeroExit", "").await?), [2, 0, 0]);
        rig.event_of(run, 1, "RUNNING").await?;
        rig.event_of(run, 1, "FAILED").await?;
        rig.event_of(run, 2, "RUNNING").await?;
        rig.event_of(run, 2, "FAILED").await?;
        rig.settled(run).await?;
    }
    assert!(rig.services("/state", |_| true).await?["batches"].as_u64() < Some(20));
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

#[tokio::test]
async fn an_end_waits_for_the_service_only_so_long_and_its_event_still_follows() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("--outage-tolerance=2s").await?;
    rig.services("/down", |_| true).await?;
    rig.submit("r", template(), "exit 0").await?;
    assert_eq!(counters(&rig.reaches("r", "Completed").await?), [1, 0, 0]);
    rig.services("/up", |state| state["late"] == json!(["r"])).await?;
    rig.settled("r").await.map(drop)
}

#[tokio::test]
async fn logs_are_ready_once_a_container_has_started_and_an_editor_once_its_probe_passes() -> Test {
    let mut rig = Rig::new().await?;
    let editor = json!({"displayName": "Editor", "templateUris": ["https://edit/{{.podName}}"]});
    rig.config["plugins"]["logs"] =
        json!({"kubernetes-enabled": false, "dynamic-log-links": {"vscode": editor}});
    let _operator = rig.start("").await?;
    rig.submit("pending", template(), "pending").await?;
    assert!(rig.event_of("pending", 1, "QUEUED").await?["logContext"].is_null());
    rig.submit_with("debug", template(), "run", "spec.envVars._F_E_VS", json!("1"))
        .await?;
    assert_eq!(
        rig.event_of("debug", 1, "RUNNING").await?["logInfo"],
        json!([{"name": "Editor", "uri": "https://edit/debug-0", "linkType": "IDE"}])
    );
    let ready = json!([{"op": "replace", "path": "/status/containerStatuses/0/ready", "value": true}]);
    rig.kubectl(&format!(
        "patch pod debug-0 --subresource=status --type=json -p {ready}"
    ))
    .await?;
    rig.events("debug", |events| {
        events.iter().any(|event| event["logInfo"][0]["ready"] == true)
    })
    .await?;
    rig.kubectl("delete taskactions --all").await?;
    rig.check().await.map(drop)
}
