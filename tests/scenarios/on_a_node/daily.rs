//! The commands of a day's work: a script with no image of its own, a way into a task, and the tutorial.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use taskaction_testbed::{
    process::run,
    repository,
    scenario::Scenario,
    spec::{Edit, RUNNER_IMAGE, shell},
    wait::eventually,
};

use super::images;
use crate::{
    Test,
    cli::{taskaction, with_plugin},
    record::with_sinks,
};

#[tokio::test]
async fn a_copied_folder_keeps_its_modes_and_bytes_and_rm_leaves_nothing() -> Test {
    images::load_operator().await?;
    let (scenario, _operator) = Scenario::with_operator(&format!("--runner-image={RUNNER_IMAGE}")).await?;
    fs::create_dir_all(scenario.file("app/data"))?;
    let script = scenario.write(
        "app/run",
        &"#!/bin/sh\ncd /bin/app; stat -c %a run; md5sum 'data/$(all)'; echo $KEY\n",
    )?;
    fs::set_permissions(script, PermissionsExt::from_mode(0o750))?;
    fs::write(
        scenario.file("app/data/$(all)"),
        (0..=255).cycle().take(250_000).collect::<Vec<u8>>(),
    )?;
    let digest = run(
        tokio::process::Command::new("md5sum")
            .arg("data/$(all)")
            .current_dir(scenario.file("app")),
        "",
    )
    .await?;
    scenario
        .kubectl("create secret generic keys --from-literal=KEY=value")
        .await?;
    let command = format!(
        "run task --rm --image busybox:1.35 --secret keys --copy {}:/bin/app -- /bin/app/run",
        scenario.file("app").display()
    );
    assert_eq!(
        taskaction(&scenario, 0, &command, "").await?.out,
        format!("750\n{digest}value\n")
    );
    scenario.gone(&scenario.action_path("task")).await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn exec_and_why_reach_a_running_task_an_item_and_another_target() -> Test {
    let (scenario, there) = (Scenario::new().await?, Scenario::new().await?);
    let east = json!({"name": "east", "namespace": there.namespace, "allowedNamespaces": ["*"]});
    let config = scenario.write("config", &json!({"targets": [east]}))?;
    let _operator = scenario.operator(&format!("--config={config}")).await?;
    let task = shell("echo hello; sleep 600");
    for (name, spec) in [
        ("task", task.clone()),
        ("items", task.clone().with("array.count", 2)),
        ("far", task.with("targets", ["east"])),
    ] {
        scenario.create(name, &spec).await?;
        scenario.reaches(name, "Executing").await?;
    }
    assert_eq!(
        taskaction(&scenario, 0, "exec task -i -- cat", "through")
            .await?
            .out,
        "through"
    );
    taskaction(&scenario, 1, "exec task -- false", "").await?;
    taskaction(&scenario, 2, "exec items -- true", "").await?;
    let index =
        eventually(async || taskaction(&scenario, 0, "exec items --index 1 -- env", "").await).await?;
    assert!(index.out.contains("TASKACTION_INDEX=1\n"));
    let why = taskaction(&scenario, 0, "why task", "").await?.out;
    assert!(why.contains("as task-0 on node node-1; it last printed"), "{why}");

    // The user's own context may see only the action's namespace.
    scenario
        .kubectl("create role reader --verb=get,list --resource=taskactions,pods")
        .await?;
    scenario
        .kubectl("create rolebinding ada --role=reader --user=ada")
        .await?;
    let said = eventually(async || taskaction(&scenario, 3, "logs far --as ada", "").await).await?;
    assert!(
        said.err.contains("on the target east, as the Pod far-0-")
            && said.err.contains("--target-context east=CONTEXT"),
        "{said:?}"
    );
    assert_eq!(
        taskaction(&scenario, 0, "logs far --target-context east=testbed", "")
            .await?
            .out,
        "hello\n"
    );
    assert!(
        taskaction(
            &scenario,
            0,
            "exec far --target-context east=testbed -- hostname",
            ""
        )
        .await?
        .out
        .starts_with("far-0-")
    );
    assert!(
        taskaction(&scenario, 3, "logs far --target-context east=absent", "")
            .await?
            .err
            .contains("no such context")
    );
    Ok(())
}

#[tokio::test]
async fn debug_makes_a_pod_like_the_failed_one_also_once_that_is_gone() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let spec = shell("exit 3").with(
        "template.spec.containers.0.env",
        json!([{"name": "RATE", "value": "0.1"}]),
    );
    scenario.create("task", &spec).await?;
    let failed = json!(scenario.reaches("task", "PermanentFailure").await?);
    assert!(
        taskaction(&scenario, 2, "exec task -- true", "")
            .await?
            .err
            .contains("debug task")
    );
    for _ in 0..2 {
        let said = taskaction(&scenario, 7, "debug task", "echo $RATE $TASKACTION_NAME; exit 7").await?;
        assert!(
            said.out == "0.1 task\n" && said.err.contains(r#"["sh","-c","exit 3"]"#),
            "{said:?}"
        );
        scenario.kubectl("delete pod task-0 --ignore-not-found").await?;
        scenario
            .object(&scenario.path("pods"), |pods| pods["items"] == json!([]))
            .await?;
    }
    assert_eq!(json!(scenario.status("task").await?), failed);
    Ok(())
}

#[tokio::test]
async fn the_tutorials_commands_print_what_it_says() -> Test {
    let mut scenario = Scenario::new().await?;
    let (flags, _receiver) = with_sinks(&mut scenario, None).await?;
    images::load_operator().await?;
    let _operator = scenario
        .operator(&format!("{flags} --runner-image={RUNNER_IMAGE}"))
        .await?;
    let page = fs::read_to_string(repository("docs/tutorial.md"))?;
    for block in page
        .split("```")
        .filter_map(|block| block.strip_prefix("console"))
    {
        for step in block.split("\n$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let mut shell = with_plugin(&scenario, "bash")?;
            shell
                .args(["-c", &format!("exec 2>&1 </dev/null; {command}; true")])
                .current_dir(scenario.file(""));
            let printed = run(&mut shell, "").await?;
            let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
            for piece in shown.lines().flat_map(|line| line.split("...")) {
                ensure!(
                    words(&printed).contains(&words(piece)),
                    "{command} did not print {piece}:\n{printed}"
                );
            }
        }
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn each_key_of_the_k9s_plugin_runs_its_command() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario.create("task", &shell("echo hello; sleep 600")).await?;
    scenario.reaches("task", "Executing").await?;
    let file: Value =
        taskaction_documents::read_file(&repository("examples/k9s/taskaction.yaml"))?[0].value();
    for (key, words) in [
        ("why", "task: Executing"),
        ("abort", "task aborted"),
        ("logs", "hello"),
        ("retry", "task-retry-"),
    ] {
        let plugin = &file["plugins"][format!("taskaction-{key}")];
        let fill_in = |word: &Value| {
            word.as_str()
                .unwrap()
                .replace("$NAMESPACE", &scenario.namespace)
                .replace("$NAME", "task")
                .replace("$CONTEXT", "own")
        };
        let mut command = with_plugin(&scenario, plugin["command"].as_str().context(key)?)?;
        let printed = run(
            command.args(plugin["args"].as_array().context(key)?.iter().map(fill_in)),
            "\n",
        )
        .await?;
        assert!(printed.contains(words), "{key}: {printed}");
    }
    Ok(())
}
