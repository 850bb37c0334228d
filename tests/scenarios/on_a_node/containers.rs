//! Pods of several containers, and what their termination messages leave room for.

use futures::future::try_join_all;
use serde_json::{Value, json};
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, as_job, shell},
    wait::eventually,
};

use crate::{Test, cli::taskaction};

fn container(name: &str, script: &str) -> Value {
    shell(script)["template"]["spec"]["containers"][0]
        .take()
        .with("name", name)
}

fn with_upload(main: &str, upload: Value) -> Value {
    shell("").with("template.spec.containers", [container("main", main), upload])
}

#[tokio::test]
async fn every_container_must_succeed_as_in_a_job_beside_it() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let cases = [
        (
            "upload-fails",
            "true",
            "sleep 3; exit 5",
            Some("container upload exited with code 5"),
        ),
        (
            "upload-fails-first",
            "sleep 3",
            "exit 5",
            Some("container upload exited with code 5"),
        ),
        (
            "main-fails",
            "exit 2",
            "sleep 3; echo done",
            Some("container main exited with code 2"),
        ),
        (
            "upload-is-slow",
            "echo 7 >/dev/termination-log",
            "sleep 5; echo done",
            None,
        ),
    ];
    try_join_all(cases.iter().map(async |(name, main, upload, failure)| {
        let spec = with_upload(main, container("upload", upload));
        let job = format!("{name}-job");
        scenario.create(name, &spec).await?;
        scenario.create(&job, &as_job(spec)).await?;
        let status = scenario
            .until(name, taskaction_api::TaskActionStatus::is_final)
            .await?;
        scenario.reaches(&job, status.reason()).await?;
        assert_eq!(status.error_state.map(|error| error.message).as_deref(), *failure);
        assert_eq!(status.result.as_deref(), failure.is_none().then_some("7"));
        if upload.contains("done") {
            assert_eq!(
                scenario.kubectl(&format!("logs {name}-0 -c upload")).await?,
                "done\n"
            );
        }
        anyhow::Ok(())
    }))
    .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_container_that_never_ends_or_never_starts_is_named() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--image-pull-grace=2s").await?;
    let endless = || container("upload", "sleep 600");
    scenario
        .create("endless", &with_upload("true", endless()))
        .await?;
    scenario
        .create(
            "no-image",
            &with_upload("true", endless().with("image", "127.0.0.1:1/absent")),
        )
        .await?;
    scenario
        .create(
            "no-command",
            &with_upload("sleep 600", endless().with("command", ["/absent"])),
        )
        .await?;
    eventually(async || {
        let why = taskaction(&scenario, 0, "why endless", "").await?.out;
        anyhow::ensure!(
            why.contains("waits for upload") && why.contains("primaryContainer: main"),
            "{why}"
        );
        Ok(())
    })
    .await?;
    scenario.reaches("endless", "Executing").await?;
    scenario.edit("endless", json!({"timeout": "1s"})).await?;
    scenario.fails("endless", "Timeout", "").await?;
    scenario
        .fails("no-image", "ImagePullBackOff", "container upload")
        .await?;
    scenario
        .fails("no-command", "StartError", "container upload")
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_result_is_whole_or_says_that_it_is_cut() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let cases = [
        (4000, 0, ""),
        (3000, 3, ""),
        (3500, 3, "[cut to 3072 bytes] "),
        (20_000, 0, "[cut to 4096 bytes] "),
    ];
    try_join_all(cases.iter().map(async |(bytes, init_containers, mark)| {
        let name = format!("bytes-{bytes}");
        let init: Vec<_> = (0..*init_containers)
            .map(|index| container(&format!("init-{index}"), "true"))
            .collect();
        let spec = shell(&format!("printf %0{bytes}d 0 >/dev/termination-log"));
        scenario
            .create(&name, &spec.with("template.spec.initContainers", init))
            .await?;
        let result = scenario.reaches(&name, "Completed").await?.result.unwrap();
        assert_eq!(result.trim_end_matches('0'), *mark);
        assert!(result.len() == *bytes || !mark.is_empty());
        assert!(
            taskaction(&scenario, 0, &format!("why {name}"), "")
                .await?
                .out
                .contains(&result)
        );
        anyhow::Ok(())
    }))
    .await?;
    scenario.check().await.map(drop)
}
