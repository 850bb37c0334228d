//! Starting, stopping, and what the operator needs around it.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};
use taskaction_testbed::{
    cluster::Cluster,
    process::{Signal, built, http_get, output},
    scenario::Scenario,
    spec::scripted,
    wait::{eventually, until},
};
use tokio::process::Command;

use crate::{Test, counters};

#[tokio::test]
async fn routine_work_is_cheap_quiet_and_logged_as_json() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("--watch-timeout=3s").await?;
    operator.answers("/healthz", 200, "ok").await?;
    scenario.create("task", &scripted("run")).await?;
    scenario.reaches("task", "Executing").await?;
    operator
        .shows("taskaction_active{phase=\"PhaseRunning\"} 1")
        .await?;
    let others = || {
        scenario
            .proxy
            .calls()
            .iter()
            .filter(|call| !call.what.starts_with("WATCH"))
            .count()
    };
    let requests = others();
    let watches = scenario.proxy.count("WATCH pods");
    until("a quiet watch has had time to look dead", || {
        scenario.proxy.count("WATCH pods") >= watches + 6
    })
    .await?;
    assert_eq!(http_get(&operator.address, "/readyz").await?.0, 200);
    assert_eq!(others(), requests, "nothing changed, so nothing is asked");
    scenario.exit("task-0", 0).await?;
    scenario.reaches("task", "Completed").await?;
    assert!(scenario.check().await?.requests <= 5 && scenario.proxy.count("POST events") == 0);

    assert!(operator.stop(Signal::TERM).await?.success());
    let lines: Vec<Value> = operator
        .log()
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;
    let action = format!("{}/task", scenario.namespace);
    assert!(
        lines
            .iter()
            .any(|line| line["message"] == "ended" && line["span"]["action"] == *action)
    );
    assert!(lines.iter().all(|line| line["level"] == "INFO"), "{lines:?}");
    Ok(())
}

#[tokio::test]
async fn a_flag_beats_the_environment_which_beats_the_file() -> Test {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("config.yaml");
    let check = async || {
        let mut command = Command::new(built("taskaction-operator")?);
        command
            .env("TASKACTION_CONFIG", &file)
            .env("TASKACTION_MAX_RELAUNCHES", "2")
            .env("TASKACTION_CONCURRENCY", "2");
        output(command.args(["--concurrency=3", "check"]), b"").await
    };
    fs::write(&file, "maxSystemFailures: 1\nmaxRelaunches: 1\nconcurrency: 1\n")?;
    let settings = String::from_utf8(check().await?.stdout)?;
    assert!(
        ["maxSystemFailures: 1", "maxRelaunches: 2", "concurrency: 3"]
            .iter()
            .all(|line| settings.contains(line))
    );
    fs::write(&file, &settings)?;
    assert_eq!(String::from_utf8(check().await?.stdout)?, settings);
    fs::write(&file, "\nmaxRelaunch: 1\n")?;
    let refusal = check().await?;
    assert!(
        refusal.status.code() == Some(2)
            && String::from_utf8(refusal.stderr)?.contains("config.yaml:2: maxRelaunch:")
    );
    Ok(())
}

#[tokio::test]
async fn a_missing_or_older_crd_stops_all_writes_until_it_is_mended() -> Test {
    let scenario = Scenario::on(Cluster::private(false).await?).await?;
    let operator = scenario.launch("--leader-elect").await?;
    let writes = || {
        scenario
            .proxy
            .calls()
            .iter()
            .filter(|call| call.is_write() && call.is_work())
            .count()
    };
    operator
        .answers(
            "/readyz",
            503,
            "is not installed: apply this version's with `kubectl apply -f crds/`",
        )
        .await?;
    operator.answers("/healthz", 200, "ok").await?;
    assert_eq!(scenario.proxy.writes(), 0);
    scenario.cluster.install_crd().await?;
    scenario.create("first", &scripted("run")).await?;
    scenario.reaches("first", "Executing").await?;

    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/relaunches";
    let older = json!([{"op": "remove", "path": field}]);
    scenario
        .kubectl(&format!("patch crd taskactions.flyte.org --type=json -p {older}"))
        .await?;
    operator
        .answers("/readyz", 503, "is an older one, without status.relaunches")
        .await?;
    operator.shows("taskaction_leader 0").await?;
    let before = writes();
    scenario.create("second", &scripted("exit 0")).await?;
    scenario.exit("first-0", 0).await?;
    scenario.kubectl("get taskactions").await?;
    assert_eq!(writes(), before);

    scenario.cluster.install_crd().await?;
    for name in ["first", "second"] {
        scenario.reaches(name, "Completed").await?;
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn credentials_that_stop_working_are_renewed() -> Test {
    for style in ["token file", "exec", "exec with an expiry"] {
        let scenario = Scenario::new().await?;
        // A token that is bound to a Secret dies with it.
        let issue = async |secret: &str| {
            scenario
                .cluster
                .kubectl(&format!("create secret generic {secret}"))
                .await?;
            let bound = format!("--bound-object-kind=Secret --bound-object-name={secret}");
            let token = scenario
                .cluster
                .kubectl(&format!("create token taskaction-operator {bound}"))
                .await?;
            let expiry = (style == "exec with an expiry").then_some("2099-01-01T00:00:00Z");
            let status = json!({"token": token.trim(), "expirationTimestamp": expiry});
            scenario.write("credential", &json!({"kind": "ExecCredential", "status": status}))?;
            scenario.write("token", &token.trim())?;
            anyhow::Ok(token)
        };
        let first = issue(&scenario.namespace).await?;
        let plugin = scenario.write(
            "plugin",
            &format!("#!/bin/sh\ncat {}\n", scenario.file("credential").display()),
        )?;
        fs::set_permissions(&plugin, fs::Permissions::from_mode(0o700))?;
        let user = match style {
            "token file" => json!({"tokenFile": scenario.file("token")}),
            _ => {
                json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": plugin, "interactiveMode": "Never"}})
            }
        };
        scenario.write("kubeconfig", &scenario.proxy.kubeconfig(&user))?;
        let operator = scenario.operator("--max-system-failures=0").await?;

        issue(&format!("{}-next", scenario.namespace)).await?;
        scenario
            .cluster
            .kubectl(&format!("delete secret {}", scenario.namespace))
            .await?;
        eventually(async || {
            let answer = scenario
                .kubectl(&format!("get pods --token={}", first.trim()))
                .await;
            answer
                .err()
                .map(drop)
                .ok_or_else(|| anyhow::anyhow!("the old token still works"))
        })
        .await?;
        scenario.create("task", &scripted("exit 0")).await?;
        assert_eq!(
            counters(&scenario.reaches("task", "Completed").await?),
            [1, 0, 0],
            "{style}"
        );
        assert!(!operator.log().contains(first.trim()));
        scenario.check().await?;
    }
    Ok(())
}
