//! What one tenant submits does not stop another's work, nor the end of its own.

use serde_json::{Value, json};
use taskaction_testbed::{
    process::run,
    proxy::{Fault, Flow},
    scenario::Scenario,
    spec::{Edit, as_job, manifest, scripted},
    wait::until,
};
use tokio::{net::TcpStream, process::Command};

use crate::{Test, counters};

const ARGS: &str = "self.spec.template.spec.containers[0].args";

fn job_with_a_thousand_arguments(succeeded_when: &str) -> Value {
    let arguments: Vec<_> = (0..1000).map(|number| format!("file{number}")).collect();
    as_job(scripted("run").with("template.spec.containers.0.args", arguments))
        .with("resource.succeededWhen", succeeded_when.replace("ARGS", ARGS))
}

#[tokio::test]
async fn an_expression_over_its_budget_fails_only_its_own_action() -> Test {
    let (scenario, operator) = Scenario::with_operator("").await?;
    // It compiles a large pattern for each argument.
    let costly = job_with_a_thousand_arguments(r"ARGS.exists(a, 'x'.matches('\\w{50}' + a))");
    scenario.create("costly", &costly).await?;
    scenario.create("beside", &scripted("exit 0")).await?;
    scenario.reaches("beside", "Completed").await?;
    operator.answers("/healthz", 200, "ok").await?;
    scenario
        .fails("costly", "InvalidSpec", "needs more than the limit of")
        .await?;
    scenario.delete(&scenario.action_path("costly")).await?;
    scenario
        .gone(&format!(
            "/apis/batch/v1/namespaces/{}/jobs/costly-0",
            scenario.namespace
        ))
        .await?;

    let ordinary = job_with_a_thousand_arguments(r"ARGS.exists(a, a.matches('^\\w{1,64}999$'))");
    scenario.create("ordinary", &ordinary).await?;
    scenario.reaches("ordinary", "Completed").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_spec_too_large_for_the_cache_is_launched_whole_every_time() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let padding = "x".repeat(100_000);
    let at = "template.spec.containers.0.args";
    let pod = scripted("exit 1").with(at, [&padding]);
    for (name, spec) in [("pod", pod.clone()), ("job", as_job(pod))] {
        scenario
            .create(name, &spec.with("retries", 1).with("retryBackoff", "0s"))
            .await?;
        assert_eq!(
            counters(&scenario.reaches(name, "PermanentFailure").await?),
            [2, 0, 0]
        );
    }
    let sizes = scenario.kubectl("get pods -o jsonpath={..args[0]}").await?;
    assert_eq!(
        sizes.split(' ').map(str::len).collect::<Vec<_>>(),
        [padding.len(); 4]
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_result_an_abort_and_a_timeout_do_not_wait_for_stuck_launches() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--concurrency=4 --request-timeout=10m").await?;
    for name in ["result", "abort", "timeout"] {
        scenario.create(name, &scripted("run")).await?;
        scenario.reaches(name, "Executing").await?;
    }
    scenario.proxy.spoil("POST pods", std::iter::repeat(Fault::Hang));
    for number in 0..40 {
        scenario
            .create(&format!("stuck-{number}"), &scripted("exit 0"))
            .await?;
    }
    until("the launches are stuck", || {
        scenario.proxy.count("POST pods") == 3 + 3
    })
    .await?;
    scenario.exit("result-0", 0).await?;
    scenario.edit("abort", json!({"abort": true})).await?;
    scenario.edit("timeout", json!({"timeout": "1s"})).await?;
    for (name, reason) in [
        ("result", "Completed"),
        ("abort", "Aborted"),
        ("timeout", "TimedOut"),
    ] {
        scenario.reaches(name, reason).await?;
        scenario
            .object(&scenario.path(&format!("pods/{name}-0")), |pod| {
                pod["status"]["phase"] != "Running"
            })
            .await?;
    }
    // One that has not had its turn can be aborted too.
    scenario.edit("stuck-39", json!({"abort": true})).await?;
    scenario.reaches("stuck-39", "Aborted").await.map(drop)
}

#[tokio::test]
async fn a_new_action_does_not_take_the_room_that_a_waiter_is_due() -> Test {
    let scenario = Scenario::new().await?;
    scenario.quota(json!({"pods": "1"})).await?;
    let _operator = scenario.operator("--watch-timeout=4m").await?;
    scenario.create("a-running", &scripted("run")).await?;
    scenario.reaches("a-running", "Executing").await?;
    scenario.create("b-waiting", &scripted("run")).await?;
    scenario.waits_for("b-waiting", "Quota").await?;

    // The room is free, and the operator has not heard of that yet.
    scenario
        .proxy
        .set_flow("resourcequotas", Flow::Late(std::time::Duration::from_secs(8)));
    scenario.exit("a-running-0", 0).await?;
    scenario
        .object(&scenario.path("resourcequotas/team"), |it| {
            it["status"]["used"]["pods"] == "0"
        })
        .await?;
    scenario.create("c-new", &scripted("exit 0")).await?;
    scenario.waits_for("c-new", "Quota").await?;
    scenario.proxy.heal();
    scenario
        .exit(&scenario.running_pod("b-waiting").await?, 0)
        .await?;
    scenario.reaches("c-new", "Completed").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn idle_connections_cannot_use_up_the_operators_files() -> Test {
    let (scenario, operator) = Scenario::with_operator("").await?;
    run(
        Command::new("prlimit").args(["--nofile=256", &format!("--pid={}", operator.pid)]),
        "",
    )
    .await?;
    let connections = (0..400).map(|_| TcpStream::connect(&operator.address));
    let _held = futures::future::try_join_all(connections).await?;
    operator.answers("/healthz", 200, "ok").await?;
    scenario.create("task", &scripted("exit 0")).await?;
    assert_eq!(counters(&scenario.reaches("task", "Completed").await?), [1, 0, 0]);
    assert!(
        !operator.log().contains("Too many open files"),
        "{}",
        operator.log()
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_list_of_finalizers_too_long_for_the_cache_gains_and_loses_only_ours() -> Test {
    let scenario = Scenario::new().await?;
    let east = json!({"name": "east", "kubeconfig": scenario.file("absent"), "allowedNamespaces": ["*"]});
    let _operator = scenario
        .operator(&format!(
            "--config={}",
            scenario.write("config", &json!({"targets": [east]}))?
        ))
        .await?;
    let theirs: Vec<_> = (0..500).map(|number| format!("example.com/{number}")).collect();
    let action = manifest("task", &scripted("run").with("targets", ["local", "east"]))
        .with("metadata.finalizers", &theirs);
    let path = scenario.action_path("task");
    scenario
        .cluster
        .call("POST", path.trim_end_matches("/task"), &action)
        .await?;
    scenario.reaches("task", "Executing").await?;
    assert_eq!(
        scenario.cluster.get(&path).await?["metadata"]["finalizers"][500],
        "taskaction.flyte.org/workloads"
    );
    scenario.delete(&path).await?;
    scenario
        .object(&path, |action| action["metadata"]["finalizers"] == json!(theirs))
        .await
        .map(drop)
}
