//! The plugin's commands that need a container's log or a kubelet's Events.

use serde_json::json;
use taskaction_testbed::{
    process::{built, output},
    proxy::Fault,
    scenario::Scenario,
    spec::{Edit, shell},
};

use crate::{
    Test,
    cli::{plugin, taskaction},
};

#[tokio::test]
async fn run_streams_every_attempt_and_exits_with_the_outcome() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let flags = format!(
        "-n {} run task --image busybox:1.35 --retries 1 --retry-backoff 1s --memory 32Mi -e WORD=$(hi) --",
        scenario.namespace
    );
    let arguments: Vec<_> = flags
        .split(' ')
        .chain([
            "sh",
            "-c",
            "echo $WORD $HOSTNAME; sleep 2; [ $HOSTNAME = task-1 ]",
        ])
        .collect();
    let said = plugin(scenario.cluster.kubeconfig(), &arguments, b"").await?;
    assert_eq!(
        (said.code, said.out.as_str()),
        (0, "$(hi) task-0\n$(hi) task-1\n"),
        "{said:?}"
    );
    assert!(
        said.err.contains("attempt 1 failed") && said.err.contains("task: Completed"),
        "{said:?}"
    );
    for (arguments, log) in [
        ("logs task", "$(hi) task-1\n"),
        ("logs task -f", "$(hi) task-1\n"),
        ("logs task --attempt 1", "$(hi) task-0\n"),
    ] {
        assert_eq!(taskaction(&scenario, 0, arguments, "").await?.out, log);
    }
    assert!(
        taskaction(&scenario, 1, "run fails --image busybox:1.35 -- false", "")
            .await?
            .err
            .contains("NonZeroExit")
    );

    scenario.kubectl("delete pod task-0").await?;
    scenario
        .kubectl("run task-0 --image=busybox:1.35 --restart=Never -- echo private")
        .await?;
    assert_eq!(
        taskaction(&scenario, 3, "logs task --attempt 1", "").await?.out,
        ""
    );

    scenario
        .create(
            "stuck",
            &shell("true").with("template.spec.nodeSelector.pool", "none"),
        )
        .await?;
    scenario.waits_for("stuck", "Unschedulable").await?;
    scenario
        .object(
            &scenario.path("events?fieldSelector=reason=FailedScheduling"),
            |list| list["items"][0].is_object(),
        )
        .await?;
    assert!(
        taskaction(&scenario, 0, "why stuck", "")
            .await?
            .out
            .contains("Event    FailedScheduling")
    );
    scenario.check().await.map(drop)
}

/// Runs a shell command in which `kubectl taskaction` is the plugin under test.
async fn in_a_shell(scenario: &Scenario, command: &str) -> anyhow::Result<std::process::Output> {
    let path = format!(
        "{}:{}",
        built("kubectl-taskaction")?.with_file_name("").display(),
        std::env::var("PATH")?
    );
    output(
        scenario
            .cluster
            .tool("bash")
            .env("PATH", path)
            .args(["-o", "pipefail", "-c", command]),
        b"",
    )
    .await
}

#[tokio::test]
async fn a_log_survives_streams_that_end_early_or_break() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let admin = scenario.write(
        "admin",
        &scenario
            .proxy
            .kubeconfig(&json!(scenario.cluster.config.auth_info)),
    )?;
    let expected: String = (1..=15).map(|line| line.to_string() + "\n").collect();
    for arguments in [
        "run task --image busybox:1.35 -- seq 15",
        "logs task",
        "logs task -f",
    ] {
        scenario.proxy.spoil(
            "GET pods/log",
            [
                Fault::Truncate(100),
                Fault::None,
                Fault::Drop,
                Fault::Truncate(217),
            ],
        );
        let arguments: Vec<_> = ["-n", &scenario.namespace]
            .into_iter()
            .chain(arguments.split(' '))
            .collect();
        let said = plugin(&admin, &arguments, b"").await?;
        assert_eq!((said.code, &said.out), (0, &expected), "{arguments:?}: {said:?}");
    }
    // The output is more than a pipe holds, so a write meets its closed end however late `head` runs.
    let command = format!(
        "kubectl taskaction -n {} run piped --image busybox:1.35 -- sh -c 'seq 30000; sleep 1; exit 7' | head -1",
        scenario.namespace
    );
    assert_eq!(in_a_shell(&scenario, &command).await?.status.code(), Some(141));
    scenario
        .fails("piped", "NonZeroExit", "exited with code 7")
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_log_that_is_rotated_past_a_slow_reader_or_is_out_of_reach_is_no_success() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    // The kubelet looks every 10 s for a file above 10 MiB.
    let script = "for round in 1 2 3; do yes $(printf %01000d 0) | head -n 11000; sleep 12; done; echo end";
    let namespace = &scenario.namespace;
    let command = format!(
        "kubectl taskaction -n {namespace} run long --image busybox:1.35 -- sh -c '{script}' | \
         {{ head -c 1 >/dev/null; kubectl -n {namespace} wait --for=condition=Succeeded --timeout=3m ta/long >&2; wc -l; }}"
    );
    let done = in_a_shell(&scenario, &command).await?;
    let is_whole = String::from_utf8(done.stdout.clone())?.trim() == "33001";
    assert!(!is_whole && done.status.code() == Some(3), "{done:?}");
    assert!(String::from_utf8(done.stderr)?.contains("rotated"));

    scenario
        .kubectl("create role submit --verb=create,list,watch --resource=taskactions")
        .await?;
    scenario
        .kubectl("create rolebinding submit --role=submit --user=submitter")
        .await?;
    let said = taskaction(
        &scenario,
        3,
        "run --as submitter --image busybox:1.35 -- true",
        "",
    )
    .await?;
    assert!(
        said.err.contains("succeeded, but its log is incomplete"),
        "{said:?}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn every_command_that_why_recommends_works() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--max-system-failures=0").await?;
    scenario
        .quota(json!({"requests.example.com/scarce": "1"}))
        .await?;
    let pod =
        |field: &str, value| shell("echo output; exit 1").with(&format!("template.spec.{field}"), value);
    let init =
        json!([{"name": "fetch", "image": "busybox:1.35", "command": ["sh", "-c", "echo output; exit 1"]}]);
    let claim = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]);
    let scarce = pod("containers.0.resources.limits", json!({"example.com/scarce": 1}));
    let file = scenario.write(
        "good.yaml",
        &taskaction_testbed::spec::manifest("good", &shell("true")),
    )?;
    let mut commands = Vec::new();
    for (name, spec, problem, advice) in [
        (
            "crashed",
            shell("echo output; exit 1"),
            "NonZeroExit",
            "taskaction logs",
        ),
        (
            "init",
            pod("initContainers", init),
            "NonZeroExit",
            "taskaction logs",
        ),
        (
            "slept",
            json!({"sleep": "1h", "timeout": "1s"}),
            "Timeout",
            "more time",
        ),
        (
            "denied",
            pod("priority", json!(7)),
            "AdmissionDenied",
            "taskaction preview",
        ),
        (
            "account",
            pod("serviceAccountName", json!("defualt")),
            "MaxSystemFailuresExceeded",
            "serviceAccountName",
        ),
        (
            "claim",
            pod("volumes", claim),
            "Unschedulable",
            "PersistentVolumeClaim",
        ),
        ("holder", scarce.clone(), "Unschedulable", "Lower its requests"),
        ("waiter", scarce, "Quota", "describe resourcequota"),
    ] {
        scenario.create(name, &spec).await?;
        scenario
            .until(name, |status| status.is_final() || status.waiting.is_some())
            .await?;
        let account: serde_json::Value = serde_json::from_str(
            &taskaction(&scenario, 0, &format!("why {name} -o json"), "")
                .await?
                .out,
        )?;
        let said = account["advice"].as_str().unwrap_or_default();
        assert!(
            account["cause"].as_str().unwrap_or_default().starts_with(problem) && said.contains(advice),
            "{account}"
        );
        commands.extend(
            said.split('`')
                .skip(1)
                .step_by(2)
                .map(|command| command.replace("FILE", &file)),
        );
    }
    assert_eq!(commands.len(), 8, "{commands:?}");
    for command in commands {
        let done = in_a_shell(&scenario, &command).await?;
        assert!(
            done.status.success() && (!command.contains(" logs ") || done.stdout == b"output\n"),
            "{command}: {done:?}"
        );
    }
    scenario.kubectl("delete taskactions --all").await?;
    scenario.check().await.map(drop)
}
