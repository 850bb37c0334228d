//! Commands on several actions at once, `convert`, and completion.

use serde_json::{Value, json};
use taskaction_testbed::{
    process::{built, run},
    proxy::{Fault, Proxy},
    repository,
    scenario::Scenario,
    spec::{Edit, manifest, scripted},
    wait::until,
};

use super::{plugin, taskaction, with_plugin};
use crate::{Test, chart::helm};

async fn submit(scenario: &Scenario, name: &str, spec: Value) -> Test {
    let labels = json!({"sweep": "lr", "app.kubernetes.io/instance": "argo"});
    let action = manifest(name, &spec).with("metadata.labels", labels);
    scenario
        .cluster
        .call("POST", scenario.action_path("").trim_end_matches('/'), &action)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_sweep_is_explained_suspended_resumed_and_aborted() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    for (name, priority, state) in [("a", 0, "Executing"), ("b", 0, "Queued"), ("c", 5, "Queued")] {
        submit(
            &scenario,
            name,
            scripted("run")
                .with("priority", priority)
                .with("concurrency", json!({"key": "k", "limit": 1})),
        )
        .await?;
        scenario.reaches(name, state).await?;
    }
    let why = taskaction(&scenario, 0, "why -l sweep=lr", "").await?.out;
    assert!(
        why.starts_with("3 actions: 1 running, 2 waiting\n") && why.contains("next is c, 1 of 2 in line"),
        "{why}"
    );
    assert!(
        taskaction(&scenario, 0, "why a b", "")
            .await?
            .out
            .contains("2 of 2 in line for the concurrency key k, held by a")
    );
    taskaction(&scenario, 4, "wait -l sweep=lr --timeout=1s", "").await?;
    taskaction(&scenario, 2, "wait -l sweep=typo", "").await?;
    taskaction(&scenario, 2, "abort a typo", "").await?;

    taskaction(&scenario, 0, "suspend -l sweep=lr", "").await?;
    for name in ["a", "b", "c"] {
        assert_eq!(
            scenario.waits_for(name, "Suspended").await?.attempt_history.len(),
            usize::from(name == "a")
        );
    }
    assert!(
        taskaction(&scenario, 0, "why b", "")
            .await?
            .out
            .contains("kubectl taskaction resume b")
    );
    taskaction(&scenario, 0, "resume b", "").await?;
    let (waited, ()) = tokio::try_join!(taskaction(&scenario, 0, "wait b", ""), async {
        scenario.exit(&scenario.running_pod("b").await?, 0).await
    })?;
    assert_eq!(waited.out, "1 action: 1 succeeded\n");
    taskaction(&scenario, 0, "abort -l sweep=lr", "").await?;
    assert_eq!(
        taskaction(&scenario, 1, "wait a b c", "").await?.out,
        "3 actions: 1 succeeded, 2 aborted\n"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn only_failures_are_retried_and_only_once() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    submit(&scenario, "good", scripted("exit 0")).await?;
    submit(&scenario, "flaky", scripted("run")).await?;
    scenario.exit(&scenario.running_pod("flaky").await?, 1).await?;
    taskaction(&scenario, 1, "wait -l sweep=lr", "").await?;
    for (arguments, count) in [
        ("retry -l sweep=lr --dry-run", 1),
        ("retry -l sweep=lr --dry-run --all", 2),
    ] {
        assert_eq!(
            taskaction(&scenario, 0, arguments, "").await?.out.lines().count(),
            count
        );
    }
    taskaction(&scenario, 2, "retry -l sweep=typo", "").await?;

    let by_tracking_label = "retry -l app.kubernetes.io/instance=argo --failed -o json";
    let copy: Value = serde_json::from_str(&taskaction(&scenario, 0, by_tracking_label, "").await?.out)?;
    assert_eq!(copy["metadata"]["labels"], json!({"sweep": "lr"}));
    assert!(
        taskaction(&scenario, 0, by_tracking_label, "")
            .await?
            .err
            .contains("no failed action")
    );
    scenario
        .exit(
            &scenario
                .running_pod(copy["metadata"]["name"].as_str().unwrap())
                .await?,
            0,
        )
        .await?;
    assert_eq!(
        taskaction(&scenario, 0, "wait -l sweep=lr", "").await?.out,
        "2 actions: 2 succeeded\n"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn wait_does_not_call_a_set_a_success_if_a_ttl_may_have_deleted_its_failure() -> Test {
    let (scenario, mut operator) = Scenario::with_operator("").await?;
    for (name, script) in [("fails", "exit 1"), ("slow", "run")] {
        submit(
            &scenario,
            name,
            scripted(script).with("ttlSecondsAfterFinished", 2),
        )
        .await?;
    }
    scenario.gone(&scenario.action_path("fails")).await?;
    // It must still be there when each command has listed it.
    scenario
        .edit("slow", json!({"ttlSecondsAfterFinished": null}))
        .await?;
    scenario.exit(&scenario.running_pod("slow").await?, 0).await?;
    scenario.reaches("slow", "Completed").await?;
    scenario
        .object(&scenario.path("pods/slow-0"), |pod| {
            pod["metadata"]["finalizers"].is_null()
        })
        .await?;
    operator.stop(taskaction_testbed::process::Signal::TERM).await?;
    scenario
        .edit("slow", json!({"ttlSecondsAfterFinished": 2}))
        .await?;
    for (flags, code, words) in [
        ("", 3, "--count confirms"),
        (" --count=2", 3, "1 actions match, and not 2"),
        (" --count=1", 0, ""),
    ] {
        let said = taskaction(&scenario, code, &format!("wait -l sweep=lr{flags}"), "").await?;
        assert!(said.err.contains(words), "{said:?}");
    }
    Ok(())
}

#[tokio::test]
async fn run_has_the_outcome_of_an_action_that_is_deleted_before_it_looks() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let proxy = Proxy::start(&scenario.cluster).await?;
    let admin = scenario.write(
        "admin",
        &proxy.kubeconfig(&json!(scenario.cluster.config.auth_info)),
    )?;
    proxy.set(|call| {
        if call.is_write() {
            Fault::None
        } else {
            Fault::Refuse(503)
        }
    });
    let action = manifest("quick", &json!({"sleep": "0s", "ttlSecondsAfterFinished": 0})).to_string();
    let arguments = ["-n", &scenario.namespace, "run", "-f", "-"];
    let (said, ()) = tokio::try_join!(plugin(&admin, &arguments, action.as_bytes()), async {
        until("it is created", || proxy.count("LIST taskactions") > 0).await?;
        scenario.gone(&scenario.action_path("quick")).await?;
        proxy.heal();
        Ok(())
    })?;
    assert!(
        said.code == 0 && said.err.contains("quick: Completed"),
        "{said:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_script_on_standard_input_is_refused_and_other_input_is_mentioned() -> Test {
    let scenario = Scenario::new().await?;
    for (command, code) in [("sh", 2), ("/bin/bash -e", 2), ("python3 -", 2), ("wc -l", 0)] {
        let arguments = format!("run --detach --image busybox:1.35 -- {command}");
        let said = taskaction(&scenario, code, &arguments, "echo hi\n").await?;
        assert!(said.err.contains("standard input is not passed on"), "{said:?}");
    }
    assert_eq!(
        scenario.kubectl("get taskactions -o name").await?.lines().count(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_job_from_the_cluster_converts_to_an_action_that_runs() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    for (name, completions) in [("one", 1), ("three", 3)] {
        let spec = scripted("exit 0")
            .with("template.spec.restartPolicy", "OnFailure")
            .with("completions", completions);
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
        let stored = scenario
            .kubectl_with("create -o yaml -f -", &job.to_string())
            .await?;
        let converted = taskaction(&scenario, 0, "convert -f -", &stored).await?;
        assert!(
            converted.err.contains(if completions == 1 {
                "a new Pod"
            } else {
                "stays a Job"
            }),
            "{converted:?}"
        );
        scenario.kubectl_with("apply -f -", &converted.out).await?;
        scenario.reaches(name, "Completed").await?;
    }
    let wrong = "apiVersion: batch/v1\nkind: Job\nspec:\n  backoffLimit: many\n  template: {}\n";
    let said = plugin("/nonexistent", &["convert", "-f", "-"], wrong.as_bytes()).await?;
    assert!(
        said.code == 2 && said.err.contains("<stdin>:4") && said.err.contains("backoffLimit"),
        "{said:?}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn kubectl_completes_commands_flags_and_names() -> Test {
    let scenario = Scenario::new().await?;
    scenario.create("train", &scripted("run")).await?;
    built("kubectl_complete-taskaction")?;
    for (words, expected) in [
        (&["su"][..], "suspend\t"),
        (&["retry", "--f"], "--failed\n"),
        (&["why", "-n", &scenario.namespace, ""], "train\n:4"),
    ] {
        let offered = run(
            with_plugin(&scenario, "kubectl")?
                .args(["__complete", "taskaction"])
                .args(words),
            "",
        )
        .await?;
        assert!(offered.starts_with(expected), "{words:?}: {offered}");
    }
    Ok(())
}

#[tokio::test]
async fn preview_finds_the_installed_targets() -> Test {
    let scenario = Scenario::new().await?;
    let namespace = &scenario.namespace;
    let values = repository("examples/values/targets.yaml");
    let render = format!(
        "template op CHART -n {namespace} -s templates/config.yaml --set=namespaces={{{namespace}}} -f {}",
        values.display()
    );
    scenario
        .kubectl_with("apply -f -", &helm(scenario.cluster.tool("helm"), &render).await?)
        .await?;
    let said = taskaction(&scenario, 0, "preview -f examples/failover.yaml", "").await?;
    assert!(
        said.err.contains("from ConfigMap") && said.out.matches("kind: Pod").count() == 2,
        "{said:?}"
    );
    let said = taskaction(&scenario, 0, "preview -f examples/failover.yaml --as nobody", "").await?;
    assert!(said.err.contains("--config can give"), "{said:?}");
    Ok(())
}

#[tokio::test]
async fn a_dry_run_prints_the_action_that_the_flags_describe() -> Test {
    let flags =
        "run --image r.io/ml/Trainer:3 --dry-run -o json --suspend --priority -3 --ignore-exit-codes 75";
    let said = plugin("/nonexistent", &flags.split(' ').collect::<Vec<_>>(), b"").await?;
    let action: Value = serde_json::from_str(&said.out)?;
    assert_eq!(
        (said.code, &action["metadata"]["generateName"]),
        (0, &json!("trainer-"))
    );
    assert_eq!(
        (&action["spec"]["suspend"], &action["spec"]["priority"]),
        (&json!(true), &json!(-3))
    );
    assert_eq!(
        action["spec"]["onExitCodes"],
        json!([{"values": [75], "action": "Ignore"}])
    );
    Ok(())
}

#[tokio::test]
async fn resuming_a_set_starts_its_highest_priority_first() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    for (name, priority) in [("a", 0), ("b", 9), ("c", 5)] {
        let spec = scripted("run").with("priority", priority).with("suspend", true);
        submit(
            &scenario,
            name,
            spec.with("concurrency", json!({"key": "k", "limit": 1})),
        )
        .await?;
        scenario.waits_for(name, "Suspended").await?;
    }
    taskaction(&scenario, 0, "resume -l sweep=lr", "").await?;
    // Only one runs, so any other order would hang here.
    for name in ["b", "c", "a"] {
        scenario.exit(&scenario.running_pod(name).await?, 0).await?;
    }
    Ok(())
}
