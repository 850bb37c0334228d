//! The record of an action, in the log, at a webhook and in a folder. Logs and S3 need a node.

mod creator;
mod defaults;
mod gauges;
mod traces;

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use taskaction_testbed::{
    process::Signal,
    receiver::{Mood, Receiver},
    scenario::Scenario,
    spec::{Edit, manifest, scripted},
    wait::{eventually, until},
};

use crate::{QUICK, Test, cli::taskaction, crashes::through_a_kill};

const TOKEN: &str = "hunter2-token";

/// Gives the scenario an archive at `url`, or in a folder, and a webhook. Returns the operator's flags, and the receiver.
pub async fn with_sinks(scenario: &mut Scenario, url: Option<&str>) -> Result<(String, Receiver)> {
    let receiver = Receiver::start().await?;
    let url = url.map_or(
        format!("file://{}", scenario.file("archive").display()),
        str::to_owned,
    );
    let webhook =
        json!({"url": receiver.url(), "tokenFile": scenario.write("token", &format!("{TOKEN}\r\n"))?});
    let config = scenario.write(
        "config",
        &json!({"archive": {"url": url, "logLimitMiB": 1}, "notify": [webhook]}),
    )?;
    scenario.env.push(("TASKACTION_ARCHIVE", url));
    scenario.allow("get", "pods/log").await?;
    Ok((format!("{QUICK} --config={config}"), receiver))
}

/// Waits until the archive has the record of this action.
pub async fn archived(scenario: &Scenario, name: &str) -> Result<Value> {
    eventually(async || {
        let mut all: Value =
            serde_json::from_str(&taskaction(scenario, 0, "history -o json", "").await?.out)?;
        let found = all["records"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .find(|record| record["name"] == name);
        found
            .map(Value::take)
            .ok_or_else(|| anyhow::anyhow!("{name} is not archived"))
    })
    .await
}

#[tokio::test]
async fn every_kind_of_end_reaches_every_sink_and_history_adds_them_up() -> Test {
    let mut scenario = Scenario::new().await?;
    let (flags, receiver) = with_sinks(&mut scenario, None).await?;
    let operator = scenario.operator(&flags).await?;
    let costly = scripted("run 2500 exit 1")
        .with("ttlSecondsAfterFinished", 0)
        .with("template.spec.containers.0.resources.requests.cpu", "2")
        .with(
            "template.spec.containers.0.env",
            json!([{"name": "PASSWORD", "value": TOKEN}]),
        );
    taskaction(
        &scenario,
        0,
        "run -d -f - -l team=vision",
        &manifest("costly", &costly).to_string(),
    )
    .await?;
    scenario
        .create(
            "array",
            &scripted("exit 0")
                .with("array.count", 3)
                .with("ttlSecondsAfterFinished", 0),
        )
        .await?;
    scenario
        .create("invalid", &scripted("run").with("primaryContainer", "absent"))
        .await?;
    scenario
        .create("aborted", &scripted("run").with("abort", true))
        .await?;
    scenario.create("deleted", &scripted("run")).await?;
    scenario.reaches("deleted", "Executing").await?;
    scenario.delete(&scenario.action_path("deleted")).await?;
    for (name, outcome) in [
        ("costly", "failed"),
        ("array", "succeeded"),
        ("invalid", "failed"),
        ("aborted", "aborted"),
        ("deleted", "deleted"),
    ] {
        assert_eq!(receiver.record_of(name).await?["outcome"], outcome, "{name}");
        assert_eq!(archived(&scenario, name).await?["outcome"], outcome, "{name}");
    }
    for name in ["costly", "array", "deleted"] {
        scenario.gone(&scenario.action_path(name)).await?;
    }
    let record = archived(&scenario, "costly").await?;
    assert!(
        record["creator"] == "admin" && record["requested"]["cpuSeconds"].as_f64() >= Some(4.0),
        "{record}"
    );
    let event = receiver.request_with("costly").await?;
    assert_eq!(event.headers()["ce-id"], record["uid"].as_str().unwrap());
    assert_eq!(event.headers()["authorization"], format!("Bearer {TOKEN}"));
    assert!(
        operator.log().contains(r#"\"name\":\"costly\""#)
            && !operator.log().contains(TOKEN)
            && !record.to_string().contains(TOKEN)
    );

    for (arguments, lines) in [
        ("history", 6),
        ("history --failed", 3),
        ("history -l team", 2),
        ("history --limit 1", 2),
        ("history --since 0s", 0),
    ] {
        assert_eq!(
            taskaction(&scenario, 0, arguments, "").await?.out.lines().count(),
            lines,
            "{arguments}"
        );
    }
    let totals: Value = serde_json::from_str(
        &taskaction(&scenario, 0, "history --since 1d --by team -o json", "")
            .await?
            .out,
    )?;
    assert_eq!(
        totals["totals"]["vision"],
        json!({"actions": 1, "failed": 1, "requested": record["requested"]})
    );
    let why = taskaction(&scenario, 0, "why costly", "").await?.out;
    assert!(
        why.contains("failed, from the archive") && why.contains("NonZeroExit"),
        "{why}"
    );
    taskaction(&scenario, 2, "why never-was", "").await?;

    let damaged = scenario.file(&format!("archive/{}/time/0000/00/00", scenario.namespace));
    fs::create_dir_all(&damaged)?;
    fs::write(damaged.join("00-failed-uid.json"), "{")?;
    let said = taskaction(&scenario, 1, "history", "").await?;
    assert!(
        said.out.lines().count() == 6 && said.err.contains("is damaged"),
        "{said:?}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_sink_in_trouble_delays_no_result_and_gets_each_record_afterwards() -> Test {
    let moods = [
        Mood::Down,
        Mood::Refusing(401),
        Mood::Refusing(302),
        Mood::Hanging,
    ];
    futures::future::try_join_all(moods.map(async |mood| {
        let mut scenario = Scenario::new().await?;
        let (flags, receiver) = with_sinks(&mut scenario, None).await?;
        receiver.set(mood);
        // A file in its place makes the folder refuse every write.
        fs::write(scenario.file("archive"), "")?;
        let operator = scenario
            .operator(&format!("{flags} --ttl-after-success=0s"))
            .await?;
        for name in ["first", "second"] {
            scenario.create(name, &scripted("exit 0")).await?;
            scenario.reaches(name, "Completed").await?;
        }
        until("both sinks have been tried", || {
            receiver.tries() >= 2 && operator.log().contains(r#""sink":"archive""#)
        })
        .await?;
        let kept = scenario.cluster.get(&scenario.action_path("first")).await?;
        ensure!(
            kept["metadata"]["deletionTimestamp"].is_null(),
            "its TTL did not wait for the archive"
        );
        receiver.set(Mood::Willing);
        fs::remove_file(scenario.file("archive"))?;
        for name in ["first", "second"] {
            receiver.record_of(name).await?;
            archived(&scenario, name).await?;
            scenario.gone(&scenario.action_path(name)).await?;
        }
        ensure!(!operator.log().contains(TOKEN));
        scenario.check().await
    }))
    .await
    .map(drop)
}

#[tokio::test]
async fn a_sink_that_stays_down_holds_a_delete_only_for_the_outage_tolerance() -> Test {
    let mut scenario = Scenario::new().await?;
    let (flags, receiver) = with_sinks(&mut scenario, None).await?;
    receiver.set(Mood::Down);
    let operator = scenario
        .operator(&format!("{flags} --outage-tolerance=2s"))
        .await?;
    scenario.create("task", &scripted("exit 0")).await?;
    scenario.reaches("task", "Completed").await?;
    scenario.delete(&scenario.action_path("task")).await?;
    scenario.gone(&scenario.action_path("task")).await?;
    assert!(operator.log().contains("before a sink has taken its record"));
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn with_the_charts_policy_even_an_action_that_no_operator_has_seen_is_recorded() -> Test {
    let mut scenario = Scenario::new().await?;
    if !scenario.cluster.is_at_least(34).await? {
        return Ok(());
    }
    let (flags, receiver) = with_sinks(&mut scenario, None).await?;
    scenario
        .cluster
        .install_record_policy(&scenario.namespace)
        .await?;
    let mut operator = scenario.operator(&flags).await?;
    scenario.create("task", &scripted("exit 0")).await?;
    assert_eq!(archived(&scenario, "task").await?["outcome"], "succeeded");
    scenario
        .object(&scenario.action_path("task"), |it| {
            it["metadata"]["finalizers"].is_null()
        })
        .await?;
    assert_eq!(scenario.proxy.count("PATCH taskactions"), 1);
    operator.stop(Signal::KILL).await?;

    scenario.create("unseen", &scripted("run")).await?;
    scenario.kubectl("delete taskaction unseen --wait=false").await?;
    let _operator = scenario.operator(&flags).await?;
    assert_eq!(receiver.record_of("unseen").await?["outcome"], "deleted");
    scenario.gone(&scenario.action_path("unseen")).await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_delivered_action_loses_its_managed_fields_unless_someone_may_need_them() -> Test {
    let mut scenario = Scenario::new().await?;
    let (flags, _receiver) = with_sinks(&mut scenario, None).await?;
    let _operator = scenario.operator(&flags).await?;
    for (name, verb, finalizers, are_kept) in [
        ("created", "create", json!([]), false),
        ("applied", "apply", json!([]), false),
        ("server-side", "apply --server-side", json!([]), true),
        ("held", "create", json!(["example.com/other"]), true),
    ] {
        let action = manifest(name, &scripted("run")).with("metadata.finalizers", finalizers);
        let path = scenario.action_path(name);
        let submit = async |verb: &str, action: &Value| {
            scenario
                .kubectl_with(&format!("{verb} -f -"), &action.to_string())
                .await
        };
        submit(verb, &action).await?;
        scenario.reaches(name, "Executing").await?;
        assert!(scenario.cluster.get(&path).await?["metadata"]["managedFields"].is_array());
        scenario.exit(&format!("{name}-0"), 0).await?;
        let is_released = |action: &Value| {
            !action["metadata"]["finalizers"]
                .to_string()
                .contains("taskaction")
        };
        let released = scenario.object(&path, is_released).await?;
        assert_eq!(
            released["metadata"]["managedFields"].is_array(),
            are_kept,
            "{name}"
        );

        // A tool that keeps it in step with a file can go on doing so, in either way.
        let labelled = action.with("metadata.labels", json!({"team": "vision"}));
        submit("apply --server-side", &labelled).await?;
        submit("apply", &labelled.with("metadata.labels.team", "speech")).await?;
        scenario.reaches(name, "Completed").await?;
    }
    scenario.check().await.map(drop)
}

/// Returns whether there were that many writes.
pub async fn recorded_through_a_kill(
    scenario: &Scenario,
    (flags, receiver): &(String, Receiver),
    spec: &Value,
    fatal_write: usize,
) -> Result<bool> {
    let operator = scenario.operator(flags).await?;
    scenario.proxy.kill_at_write(operator.pid, fatal_write);
    scenario
        .create("task", &spec.clone().with("ttlSecondsAfterFinished", 0))
        .await?;
    let life = async {
        scenario.gone(&scenario.action_path("task")).await?;
        for record in [
            receiver.record_of("task").await?,
            archived(scenario, "task").await?,
        ] {
            ensure!(
                record["outcome"] == "succeeded",
                "killed at write {fatal_write}: {record}"
            );
        }
        scenario.check().await.map(drop)
    };
    through_a_kill(scenario, (operator, fatal_write), scenario.operator(flags), life).await
}

#[tokio::test]
async fn kill_9_after_each_write_loses_no_record() -> Test {
    let reached = futures::future::try_join_all((1..=11).map(async |fatal_write| {
        let mut scenario = Scenario::new().await?;
        let sinks = with_sinks(&mut scenario, None).await?;
        recorded_through_a_kill(&scenario, &sinks, &scripted("exit 0"), fatal_write).await
    }))
    .await?;
    assert!(reached[4] && !reached[10], "{reached:?}");
    Ok(())
}
