//! The files of `examples/recipes`. Kueue's runs in `make interop`.

use std::fs;

use serde_json::Value;
use serde_json::json;
use taskaction_testbed::{
    process::{Signal, output, run, signal},
    repository,
    scenario::Scenario,
    spec::{Edit, as_job, shell},
    wait::eventually,
};

use super::{images, s3::S3};
use crate::{
    Test,
    cli::{taskaction, with_plugin},
    counters,
    flyte::rig::sdk,
};

#[tokio::test]
async fn a_sweep_with_a_limit() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let printed = run(
        &mut with_plugin(&scenario, repository("examples/recipes/sweep.sh"))?,
        "",
    )
    .await?;
    assert!(
        printed.lines().count() == 7 && printed.contains(",rate\n5,0.001,succeeded,0,"),
        "{printed}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_task_in_ci() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let ci = || with_plugin(&scenario, repository("examples/recipes/ci.sh"));
    let done = output(
        ci()?.args(["sh", "-c", "echo attempt $TASKACTION_ATTEMPT; exit 2"]),
        b"",
    )
    .await?;
    assert_eq!(
        (done.status.code(), done.stdout.as_slice()),
        (Some(1), &b"attempt 1\n"[..])
    );

    let mut cancelled = ci()?.args(["sleep", "600"]).kill_on_drop(true).spawn()?;
    let is_running = |list: &Value| {
        list["items"]
            .as_array()?
            .iter()
            .find(|action| action["status"]["pluginPhase"] == "PhaseRunning")
            .cloned()
    };
    let actions = scenario
        .object(scenario.action_path("").trim_end_matches('/'), |list| {
            is_running(list).is_some()
        })
        .await?;
    let running = is_running(&actions).unwrap();
    // kubectl has replaced itself with the plugin.
    signal(cancelled.id().unwrap(), Signal::TERM)?;
    assert_eq!(cancelled.wait().await?.code(), Some(143));
    scenario
        .reaches(running["metadata"]["name"].as_str().unwrap(), "Aborted")
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn helm_waits_for_the_outcome() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    images::load_kubectl().await?;
    // Helm 3 waits for no custom resource, so there only the hook, with its Pod, can work.
    let is_helm_3 = crate::chart::offline("version --short").await?.starts_with("v3");
    let cases = [
        ("good", false, 0),
        ("bad", false, 3),
        ("good-hook", true, 0),
        ("bad-hook", true, 3),
    ];
    for (release, is_hook, code) in cases.into_iter().filter(|(_, is_hook, _)| *is_hook || !is_helm_3) {
        let mut helm = scenario.cluster.tool("helm");
        helm.args([
            "install",
            release,
            "--wait",
            "--timeout=100s",
            "-n",
            &scenario.namespace,
        ])
        .arg(repository("examples/recipes/helm"));
        let done = output(
            helm.arg(format!("--set=hook={is_hook},migration=sleep 2; exit {code}")),
            b"",
        )
        .await?;
        let said = String::from_utf8_lossy(&done.stderr);
        assert!(
            scenario.status(&format!("{release}-migrate-1")).await?.is_final(),
            "{release} was not waited for: {said}"
        );
        assert!(
            done.status.success() == (code == 0) && !said.contains("deadline exceeded"),
            "{release}: {said}"
        );
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_nightly_runs_job_has_its_outcome_and_a_night_that_hangs_ends() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let recipe = fs::read_to_string(repository("examples/recipes/nightly.yaml"))?;
    images::load_operator().await?;
    for (night, command, deadline, outcome) in [
        ("hangs", r#"[sleep, "600"]"#, "5s", "Failed"),
        ("works", "[date]", "20h", "Complete"),
    ] {
        let recipe = recipe.replace("[date]", command).replace("20h", deadline);
        scenario.kubectl_with("apply -f -", &recipe).await?;
        scenario
            .kubectl(&format!("create job {night} --from=cronjob/nightly"))
            .await?;
        scenario
            .kubectl(&format!(
                "wait --for=condition={outcome} --timeout=2m job/{night}"
            ))
            .await?;
    }
    assert!(
        scenario
            .kubectl("logs job/hangs")
            .await?
            .contains("DeadlineExceeded")
    );
    assert!(scenario.kubectl("logs job/works").await?.contains("UTC"));
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn exit_codes_results_and_variables_work_for_a_pod_and_a_job() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let script = "echo one; echo two; case $HOSTNAME in pod-0|job-0-?????) exit 75;; esac; echo $TASKACTION_NAME.$TASKACTION_ATTEMPT >/dev/termination-log";
    let helper = json!([{"name": "helper", "image": "busybox:1.35", "command": ["echo", "helping"]}]);
    let pod = shell(script).with("template.spec.initContainers", helper);
    for (name, spec) in [("pod", pod.clone()), ("job", as_job(pod))] {
        scenario
            .create(
                name,
                &spec.with("onExitCodes", json!([{"values": [75], "action": "Ignore"}])),
            )
            .await?;
    }
    for name in ["pod", "job"] {
        let status = scenario.reaches(name, "Completed").await?;
        assert_eq!(
            (counters(&status), status.result),
            ([1, 0, 1], Some(format!("{name}.1")))
        );
    }
    assert_eq!(
        taskaction(&scenario, 0, "logs pod job --tail 1", "").await?.out,
        "[pod] two\n[job] two\n"
    );
    assert_eq!(
        taskaction(&scenario, 0, "logs job -c helper", "").await?.out,
        "helping\nhelping\n"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_ci_account_can_run_follow_and_remove_a_task() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario
        .kubectl_with(
            "apply -f -",
            &fs::read_to_string(repository("examples/recipes/ci-role.yaml"))?,
        )
        .await?;
    let as_ci = format!("--as=system:serviceaccount:{}:ci", scenario.namespace);
    eventually(async || {
        scenario
            .kubectl(&format!("auth can-i create taskactions {as_ci}"))
            .await
    })
    .await?;
    let said = taskaction(
        &scenario,
        0,
        &format!("run {as_ci} --rm --image busybox:1.35 -- echo hello"),
        "",
    )
    .await?;
    assert_eq!(said.out, "hello\n");
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn python_gets_a_result_or_an_error() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let submit = async |script| {
        let mut python = scenario.cluster.tool(sdk()?.join("bin/python"));
        run(
            python.arg(repository("examples/recipes/submit.py")).args([
                &scenario.namespace,
                "sh",
                "-c",
                script,
            ]),
            "",
        )
        .await
    };
    assert_eq!(submit("echo 42 >/dev/termination-log").await?, "42\n");
    assert!(
        submit("exit 3")
            .await
            .unwrap_err()
            .to_string()
            .contains("failed with NonZeroExit")
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn output_files_reach_a_bucket() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let s3 = S3::start(&scenario, "outputs").await?;
    let keys = [
        "AWS_ACCESS_KEY_ID=key",
        "AWS_SECRET_ACCESS_KEY=secret",
        "AWS_REGION=us-east-1",
        &format!("BUCKET_URL={}/outputs", s3.endpoint),
    ];
    scenario
        .kubectl(&format!(
            "create secret generic bucket --from-literal={}",
            keys.join(" --from-literal=")
        ))
        .await?;
    // No image can be pulled, so the Pod borrows this machine's curl.
    let mut spec = taskaction_documents::read_file(&repository("examples/recipes/outputs.yaml"))?[0].value()
        ["spec"]
        .take();
    spec["template"]["spec"]["containers"][0]["env"] = json!([{"name": "PATH", "value": "/bin:/usr/bin"}]);
    for folder in ["usr", "lib", "lib64"] {
        let pod = &mut spec["template"]["spec"];
        pod["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": folder, "hostPath": {"path": format!("/{folder}")}}));
        pod["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": folder, "mountPath": format!("/{folder}"), "readOnly": true}));
    }
    scenario
        .create(
            "outputs",
            &spec.with("template.spec.containers.0.image", "busybox:1.35"),
        )
        .await?;
    let folder = scenario
        .reaches("outputs", "Completed")
        .await?
        .result
        .unwrap_or_default();
    assert_eq!(
        s3.request("GET", &format!("{folder}accuracy.txt")).await?,
        "0.93\n"
    );
    scenario.check().await.map(drop)
}
