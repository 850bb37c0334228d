use std::fs;

use serde_json::json;
use taskaction_api::ErrorKind;
use taskaction_flyte::messages::core::{LiteralMap, TaskTemplate};
use taskaction_testbed::{scenario::Scenario, spec::Edit};

use super::rig::{Rig, encoded, template};
use crate::{QUICK, Test, blame, counters};

#[tokio::test]
async fn what_may_not_or_cannot_run_fails_at_once_and_flyte_hears_why() -> Test {
    let rig = Rig::new().await?;
    let operator = rig.start("").await?;
    let valid = encoded::<TaskTemplate>(template())?;
    let with_pod_template = encoded::<TaskTemplate>(template().with("metadata.podTemplateName", "absent"))?;
    for (run, field, value, code, words) in [
        ("mpi", "taskType", json!("mpi"), "PluginNotFound", "\"mpi\""),
        (
            "local",
            "inputUri",
            json!("file:///etc/inputs.pb"),
            "InvalidSpec",
            "flyte.storagePrefixes",
        ),
        (
            "bytes",
            "taskTemplate",
            json!("/////w=="),
            "InvalidSpec",
            "spec.taskTemplate",
        ),
        (
            "lacking",
            "taskTemplate",
            json!(with_pod_template),
            "BadTaskSpecification",
            "PodTemplate \"absent\"",
        ),
        (
            "empty",
            "taskType",
            json!(""),
            "InvalidSpec",
            "required spec fields are empty: [taskType]",
        ),
    ] {
        rig.create(run, &rig.spec(run, &valid).with(field, value)).await?;
        let status = rig.fails(run, code, words).await?;
        assert_eq!(
            (status.attempts, status.reason()),
            (
                1,
                if run == "empty" {
                    "InvalidSpec"
                } else {
                    "PermanentFailure"
                }
            )
        );
        assert!(
            rig.event_of(run, 1, "FAILED").await?["errorInfo"]["message"]
                .to_string()
                .contains(&words.replace('"', "\\\""))
        );
    }
    assert_eq!(rig.proxy.count("POST pods"), 0);
    drop(operator);

    let elsewhere = Scenario::new().await?;
    let settings = elsewhere.write("config", &json!({"flyte": {"namespaces": ["flyte"]}}))?;
    let _operator = elsewhere.operator(&format!("--config={settings}")).await?;
    elsewhere.create("r", &rig.spec("r", &valid)).await?;
    elsewhere.fails("r", "InvalidSpec", "flyte.namespaces").await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_stale_error_file_does_not_fail_the_relaunch() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start(QUICK).await?;
    rig.submit("r", template(), "run").await?;
    rig.write_error("r", 1, "SYSTEM").await?;
    rig.exit(&rig.running_pod("r").await?, 0).await?;
    rig.until("r", |status| status.relaunches == 1).await?;
    rig.exit(&rig.running_pod("r").await?, 0).await?;
    assert_eq!(counters(&rig.reaches("r", "Completed").await?), [1, 0, 1]);
    let running = |events: &[serde_json::Value]| {
        events
            .iter()
            .filter(|event| event["phase"] == "ACTION_PHASE_RUNNING")
            .count()
    };
    rig.events("r", |events| running(events) == 2).await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_store_outage_after_the_pod_ended_loses_no_result() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start(QUICK).await?;
    let outputs = json!({"variables": [{"key": "o0"}]});
    rig.submit("r", template().with("interface.outputs", &outputs), "run")
        .await?;
    rig.submit("silent", template().with("interface.outputs", &outputs), "exit 0")
        .await?;
    rig.fails("silent", "OutputsNotFound", "outputs.pb").await?;
    fs::write(rig.attempt_file("r", 1, "outputs.pb").await?, "result")?;
    let pod = rig.running_pod("r").await?;

    // A link to itself makes every read below it fail.
    fs::rename(rig.file("bucket"), rig.file("aside"))?;
    std::os::unix::fs::symlink("bucket", rig.file("bucket"))?;
    rig.exit(&pod, 0).await?;
    rig.delete(&rig.path(&format!("pods/{pod}"))).await?;
    rig.until("r", |status| {
        status.true_condition("Degraded").is_some() && status.system_failures > 3
    })
    .await?;
    fs::remove_file(rig.file("bucket"))?;
    fs::rename(rig.file("aside"), rig.file("bucket"))?;
    assert_eq!(counters(&rig.reaches("r", "Completed").await?), [1, 0, 0]);
    assert_eq!(
        fs::read(rig.attempt_file("r", 1, "outputs.pb").await?)?,
        b"result"
    );
    rig.check().await.map(drop)
}

#[tokio::test]
async fn inputs_reach_the_command_line_and_bad_ones_fail_clearly() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    let task = template()
        .with("container.args", ["{{.inputs.x}}"])
        .with("interface.inputs.variables", json!([{"key": "x"}]));
    fs::create_dir_all(rig.file("bucket/in"))?;
    let valid =
        encoded::<LiteralMap>(json!({"literals": {"x": {"scalar": {"primitive": {"integer": 21}}}}}))?.0;
    for (run, inputs, words) in [
        ("cut", valid[..5].to_vec(), "not a valid message"),
        ("huge", vec![0; 11 << 20], "limit of 10 MiB"),
    ] {
        fs::write(rig.file("bucket/in/inputs.pb"), inputs)?;
        rig.submit(run, task.clone(), "exit 0").await?;
        rig.fails(run, "BadTaskSpecification", words).await?;
    }
    fs::write(rig.file("bucket/in/inputs.pb"), valid)?;
    rig.submit("r", task, "exit 0").await?;
    rig.object(&rig.path("pods/r-0"), |pod| {
        pod["spec"]["containers"][0]["args"] == json!(["21"])
    })
    .await?;
    rig.check().await.map(drop)
}

#[tokio::test]
async fn a_secret_that_we_may_not_read_is_a_system_failure_that_names_the_permission() -> Test {
    let mut rig = Rig::new().await?;
    rig.options["secrets"] = "native".into();
    let _operator = rig.start(QUICK).await?;
    rig.submit(
        "r",
        template().with("securityContext.secrets", json!([{"key": "k"}])),
        "exit 0",
    )
    .await?;
    let status = rig
        .fails(
            "r",
            "MaxSystemFailuresExceeded",
            "cannot get resource \"secrets\"",
        )
        .await?;
    assert_eq!(blame(&status), Some((ErrorKind::System, "RBAC")));
    rig.check().await.map(drop)
}

#[tokio::test]
async fn finished_actions_are_labelled_and_collected_once_flyte_has_recorded_them() -> Test {
    let mut rig = Rig::new().await?;
    rig.config["executor"]["gc"] = json!({"maxTTL": "1s"});
    let _operator = rig.start("").await?;
    rig.submit("r", template(), "exit 0").await?;
    let action = rig.settled("r").await?;
    let finished_at = rig.status("r").await?.finished_at().unwrap();
    assert_eq!(
        action["metadata"]["labels"]["flyte.org/completed-time"],
        finished_at.strftime("%Y-%m-%d.%H-%M").to_string()
    );
    let summary: serde_json::Value = serde_json::from_str(action["status"]["stateJson"].as_str().unwrap())?;
    assert_eq!(
        (&summary["actionId"], &summary["phase"]),
        (&json!("r/a0"), &json!("PhaseSuccess"))
    );
    rig.kubectl("label taskaction r flyte.org/terminal-status-recorded=true")
        .await?;
    rig.gone(&rig.action_path("r")).await?;
    assert!(
        rig.events("r", |_| true)
            .await?
            .iter()
            .all(|event| event["phase"] != "ACTION_PHASE_ABORTED")
    );
    rig.check().await.map(drop)
}

#[tokio::test]
async fn waiting_for_a_turn_to_launch_costs_no_write() -> Test {
    let rig = Rig::new().await?;
    let operator = rig.start("--concurrency=1 --request-timeout=10m").await?;
    rig.proxy
        .spoil("POST pods", [taskaction_testbed::proxy::Fault::Hang]);
    for run in ["first", "second", "third"] {
        rig.submit(run, template(), "exit 0").await?;
    }
    operator.shows("taskaction_reconcile_seconds_count 2").await?;
    assert_eq!(
        rig.proxy.count("PUT taskactions/status") + rig.proxy.count("PATCH taskactions"),
        0
    );
    Ok(())
}

#[tokio::test]
async fn a_task_with_a_reuse_policy_runs_and_is_told_that_it_gets_a_pod_of_its_own() -> Test {
    let rig = Rig::new().await?;
    let _operator = rig.start("").await?;
    rig.submit(
        "r",
        template().with("type", "actor").with("reusePolicy", json!({})),
        "exit 0",
    )
    .await?;
    let status = rig.reaches("r", "Completed").await?;
    assert!(
        status
            .true_condition("FieldIgnored")
            .unwrap()
            .message
            .contains("a Pod of its own")
    );
    rig.check().await.map(drop)
}
