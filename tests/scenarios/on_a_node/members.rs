//! What is true of a plain Pod is true of a Job's: its limits and its verdicts. And finished shards stay finished.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Result;
use serde_json::{Value, json};
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, as_indexed_job, as_job, shell, shell_with_folder},
    webhook::{Answer, Webhook},
};

use crate::{QUICK, Test, cli::taskaction, counters};

const MAIN: &str = "template.spec.containers.0";
const JOB: &str = "resource.manifest.spec";

fn job_path(scenario: &Scenario, name: &str) -> String {
    format!("/apis/batch/v1/namespaces/{}/jobs/{name}", scenario.namespace)
}

/// Shard 0 ends at once, and shard 1 when there is a file `go`. Each start is noted in a file of the action's name.
fn two_shards(scenario: &Scenario, on_term: &str) -> Value {
    let command = format!(
        "trap '{on_term}' TERM; echo $JOB_COMPLETION_INDEX >> /host/$TASKACTION_NAME; \
         [ $JOB_COMPLETION_INDEX = 0 ] || until [ -e /host/go ]; do sleep 0.5 & wait; done"
    );
    as_indexed_job(
        shell_with_folder(&command, &scenario.file(""))
            .with("template.spec.terminationGracePeriodSeconds", 20),
        2,
    )
}

async fn half_done(scenario: &Scenario, name: &str, spec: &Value) -> Result<()> {
    scenario.create(name, spec).await?;
    scenario
        .object(&job_path(scenario, &format!("{name}-0")), |job| {
            job["status"]["succeeded"] == 1 && job["status"]["ready"] == 1
        })
        .await?;
    scenario
        .until(name, |status| {
            status.attempt_history.iter().any(|it| it.has_finished_shards)
        })
        .await
        .map(drop)
}

/// How often each shard has started.
fn starts(scenario: &Scenario, name: &str) -> Result<[usize; 2]> {
    let lines = fs::read_to_string(scenario.file(name))?;
    Ok(['0', '1'].map(|shard| lines.matches(shard).count()))
}

async fn delete_running(scenario: &Scenario, name: &str) -> Result<String> {
    scenario
        .kubectl(&format!(
            "delete pods --wait=false -l job-name={name}-0 --field-selector=status.phase=Running"
        ))
        .await
}

#[tokio::test]
async fn a_suspended_job_keeps_its_finished_shards_and_gives_up_its_slot() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let one = json!({"key": "one", "limit": 1});
    half_done(
        &scenario,
        "shards",
        &two_shards(&scenario, "exit 0").with("concurrency", &one),
    )
    .await?;
    scenario
        .create("other", &shell("sleep 600").with("concurrency", &one))
        .await?;
    scenario.edit("shards", json!({"suspend": true})).await?;
    scenario.reaches("other", "Executing").await?;
    scenario.edit("shards", json!({"suspend": false})).await?;
    scenario.waits_for("shards", "Concurrency").await?;
    scenario.write("go", &"")?;
    scenario.edit("other", json!({"abort": true})).await?;
    let status = scenario.reaches("shards", "Completed").await?;
    assert_eq!(
        (
            counters(&status),
            status.attempt_history.len(),
            starts(&scenario, "shards")?
        ),
        ([1, 0, 0], 1, [1, 2])
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_job_that_dies_of_a_lost_pod_repeats_finished_shards_only_by_a_retry() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    for (name, retries) in [("once", 0), ("twice", 1)] {
        half_done(
            &scenario,
            name,
            &two_shards(&scenario, "exit 143")
                .with("retries", retries)
                .with("retryBackoff", "1h"),
        )
        .await?;
        delete_running(&scenario, name).await?;
    }
    scenario.fails("once", "ProgressLost", "was deleted").await?;
    assert_eq!(starts(&scenario, "once")?, [1, 1]);
    scenario.waits_for("twice", "RetryBackoff").await?;
    let why = taskaction(&scenario, 0, "why twice", "").await?.out;
    assert!(
        why.contains("its finished shards included, as spec.retries allows"),
        "{why}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn some_limit_runs_whenever_a_job_has_no_running_pod_or_one_that_is_never_ready() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let never = json!({"exec": {"command": ["false"]}});
    let unready = as_job(shell("sleep 600").with(&format!("{MAIN}.readinessProbe"), never));
    scenario.create("unready", &unready.with("timeout", "2s")).await?;
    scenario.create("suspended", &as_job(shell("sleep 600"))).await?;
    let pool = &scenario.namespace;
    scenario.kubectl(&format!("label node node-1 {pool}=yes")).await?;
    let selecting = shell("sleep 600").with("template.spec.nodeSelector", json!({pool: "yes"}));
    scenario
        .create(
            "replaced",
            &as_job(selecting).with(&format!("{JOB}.backoffLimit"), 6),
        )
        .await?;
    for name in ["suspended", "replaced"] {
        scenario.reaches(name, "Executing").await?;
        scenario.edit(name, json!({"queueTimeout": "15s"})).await?;
    }
    scenario.fails("unready", "Timeout", "2s").await?;
    scenario
        .cluster
        .call(
            "PATCH",
            &job_path(&scenario, "suspended-0"),
            &json!({"spec": {"suspend": true}}),
        )
        .await?;
    scenario.kubectl(&format!("label node node-1 {pool}-")).await?;
    delete_running(&scenario, "replaced").await?;
    scenario
        .fails("suspended", "QueueTimeout", "is suspended")
        .await?;
    scenario
        .fails(
            "replaced",
            "QueueTimeout",
            "not enough of its Pods ran within its queueTimeout of 15s: Pod replaced-0-",
        )
        .await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_rank_whose_peer_finds_no_node_times_out_but_shards_that_take_turns_go_on() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    for name in ["shards", "ranks"] {
        // The node has room for one Pod of each.
        let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{
            "labelSelector": {"matchLabels": {"job-name": format!("{name}-0")}},
            "topologyKey": "kubernetes.io/hostname",
        }]}});
        let spec = shell_with_folder("until [ -e /host/go ]; do sleep 0.5; done", &scenario.file(""))
            .with("template.spec.affinity", apart)
            .with("template.spec.subdomain", (name == "ranks").then_some(name));
        scenario.create(name, &as_indexed_job(spec, 2)).await?;
        scenario
            .until(name, |status| {
                status.reason() == "Executing" && status.waiting.is_some()
            })
            .await?;
        scenario.edit(name, json!({"queueTimeout": "5s"})).await?;
    }
    let words = "not enough of its Pods ran within its queueTimeout of 5s: Pod ranks-0-";
    scenario.fails("ranks", "QueueTimeout", words).await?;
    fs::write(scenario.file("go"), "")?;
    scenario.reaches("shards", "Completed").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_jobs_pod_that_is_killed_and_exits_zero_is_no_success() -> Test {
    let (scenario, _operator) = Scenario::with_operator(QUICK).await?;
    let polite = shell_with_folder(
        "trap 'exit 0' TERM; [ -e /host/go ] || { sleep 600 & wait; }",
        &scenario.file(""),
    )
    .with("template.spec.terminationGracePeriodSeconds", 20);
    let probe = json!({"exec": {"command": ["false"]}, "periodSeconds": 1, "failureThreshold": 2});
    scenario
        .create(
            "probed",
            &as_job(polite.clone().with(&format!("{MAIN}.livenessProbe"), probe)),
        )
        .await?;
    scenario
        .create(
            "deleted",
            &as_job(polite).with(&format!("{JOB}.podReplacementPolicy"), "Failed"),
        )
        .await?;
    let probed = scenario
        .fails("probed", "WorkloadFailed", "Liveness probe failed")
        .await?;
    assert_eq!(crate::blame(&probed).unwrap().1, "ProbeFailed");
    scenario.reaches("deleted", "Executing").await?;
    scenario.write("go", &"")?;
    delete_running(&scenario, "deleted").await?;
    assert_eq!(
        counters(&scenario.reaches("deleted", "Completed").await?),
        [1, 0, 1]
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_jobs_own_policies_decide_which_pods_matter() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let twice = shell_with_folder("mkdir /host/ran && exit 42; exit 2", &scenario.file(""));
    let ignore = json!([{"action": "Ignore", "onExitCodes": {"operator": "In", "values": [42]}}]);
    let ignoring = as_job(twice).with(&format!("{JOB}.podFailurePolicy.rules"), ignore);
    scenario
        .create(
            "ignoring",
            &ignoring
                .with("retries", 3)
                .with("onExitCodes", json!([{"values": [2], "action": "Fail"}])),
        )
        .await?;
    if scenario.cluster.is_at_least(31).await? {
        let waits = shell_with_folder(
            "trap 'exit 0' TERM; until [ -e /host/go ]; do sleep 0.5 & wait; done",
            &scenario.file(""),
        );
        let leader = as_indexed_job(waits, 2).with(
            &format!("{JOB}.successPolicy.rules"),
            json!([{"succeededIndexes": "0"}]),
        );
        scenario.create("leader", &leader).await?;
        scenario
            .object(&job_path(&scenario, "leader-0"), |job| {
                job["status"]["ready"] == 2
            })
            .await?;
        let follower = scenario
            .kubectl("get pods -o name -l job-name=leader-0,batch.kubernetes.io/job-completion-index=1")
            .await?;
        let name = follower.trim().trim_start_matches("pod/");
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        scenario
            .cluster
            .call(
                "POST",
                &scenario.path(&format!("pods/{name}/eviction")),
                &eviction,
            )
            .await?;
        scenario.gone(&scenario.path(&format!("pods/{name}"))).await?;
        scenario.write("go", &"")?;
        assert_eq!(
            counters(&scenario.reaches("leader", "Completed").await?),
            [1, 0, 0]
        );
    }
    let status = scenario
        .fails("ignoring", "WorkloadFailed", "exited with code 2")
        .await?;
    assert_eq!(
        (status.attempts, status.attempt_history[0].exit_code),
        (1, Some(2))
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_webhooks_own_503_to_a_jobs_pods_is_no_denial() -> Test {
    let (scenario, _operator) = Scenario::with_operator("--system-failure-backoff=2s").await?;
    let is_busy = Arc::new(AtomicBool::new(true));
    let busy = is_busy.clone();
    let review = move |_| {
        std::future::ready(if busy.load(Ordering::Relaxed) {
            Answer::Deny(503, "starting up".to_owned())
        } else {
            Answer::Allow
        })
    };
    let _webhook = Webhook::start(&scenario.cluster, &scenario.namespace, &["CREATE"], review).await?;
    scenario.create("task", &as_job(shell("true"))).await?;
    assert!(
        scenario
            .until("task", |status| status.system_failures == 1)
            .await?
            .attempt_history[0]
            .error
            .is_some()
    );
    is_busy.store(false, Ordering::Relaxed);
    assert_eq!(scenario.reaches("task", "Completed").await?.attempts, 1);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_job_that_is_managed_elsewhere_is_not_judged_by_the_pods_here() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    if !scenario.cluster.is_at_least(32).await? {
        return Ok(());
    }
    let spec = as_job(shell("true")).with(&format!("{JOB}.managedBy"), "example.com/elsewhere");
    scenario.create("task", &spec.with("queueTimeout", "10m")).await?;
    let job = job_path(&scenario, "task-0");
    scenario.object(&job, |_| true).await?;
    scenario
        .cluster
        .call(
            "PATCH",
            &format!("{job}/status"),
            &json!({"status": {"active": 1, "ready": 1}}),
        )
        .await?;
    scenario.reaches("task", "Executing").await?;
    scenario.edit("task", json!({"queueTimeout": "1s"})).await?;
    // Had its Pods been taken for visible, it would count as idle, and time out before this ends.
    scenario.create("clock", &json!({"sleep": "6s"})).await?;
    scenario.reaches("clock", "Completed").await?;
    scenario.reaches("task", "Executing").await?;
    scenario.check().await.map(drop)
}
