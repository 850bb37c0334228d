//! The operator and Flyte's own executor, in turn, beside Flyte's control plane.
//!
//! It runs inside `tests/interop/flyte-control-plane`.

use std::{collections::HashSet, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use taskaction_api::{TaskAction, Timestamp};
use taskaction_testbed::{
    cluster::Cluster,
    node::{self, StandIn},
    process::{self, Operator, Signal, built, http_get, signal},
    repository,
    spec::{Edit, manifest},
    wait::eventually,
};
use tokio::{process::Command, time::sleep};

use crate::{audit::Audit, bench::compare};

const TASKS: u32 = 200;
const PAIRS: usize = 3;
const LEASE: &str = "lease abf369a8.flyte.org --namespace=flyte";
/// For the requests that follow a task's end.
const SETTLE: Duration = Duration::from_secs(8);

pub async fn run() -> Result<()> {
    let folder = PathBuf::from(std::env::var_os("FLYTE_DIR").context("use `make bench ONLY=flyte`")?);
    let cluster = Cluster::shared().await?;
    let _node = StandIn::start(&cluster, "flyte");
    let pods = json!({"template": {"spec": {"nodeName": node::NAME}}});
    cluster
        .call("PATCH", "/api/v1/namespaces/flyte/podtemplates/default", &pods)
        .await?;
    let settings = [("config", "operator"), ("flyte-config", "flyte")]
        .map(|(flag, file)| format!("--{flag}={}/{file}.yaml", folder.display()));
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for pair in 0..PAIRS {
        let mut operator = Operator::start(&built("taskaction-operator")?, &cluster.kubeconfig(), &settings)
            .await?
            .ready()
            .await?;
        ours.push(burst(&cluster, &format!("ours{pair}"), "taskaction-operator").await?);
        operator.stop(Signal::TERM).await?;

        cluster.kubectl(&format!("delete {LEASE}")).await?;
        eventually(async || cluster.kubectl(&format!("get {LEASE}")).await).await?;
        // Once it leads, it goes through the actions that are already there.
        sleep(SETTLE).await;
        theirs.push(burst(&cluster, &format!("theirs{pair}"), "flyte-manager").await?);
        // The executor renews its Lease meanwhile, so this can meet a conflict.
        let park = format!("replace -f {}/lease.yaml", folder.display());
        eventually(async || cluster.kubectl(&park).await).await?;
        signal(
            fs::read_to_string(folder.join("manager.pid"))?.trim().parse()?,
            Signal::KILL,
        )?;
        sleep(SETTLE).await;
        eventually(async || http_get("127.0.0.1:8090", "/readyz").await).await?;
    }
    println!(
        "{:<36}{:>10}{:>16}{:>8}",
        "median", "operator", "Flyte's", "ratio"
    );
    compare_rounds(
        [
            "burst of 200, tasks a second",
            "  until its last request",
            "requests a task",
        ],
        &[ours, theirs],
    );
    Ok(())
}

/// Tasks a second until the last success and until the last request, and the requests that each took.
async fn burst(cluster: &Cluster, run: &str, user_agent: &str) -> Result<[f64; 3]> {
    let actions = prepare(run).await?;
    let mut left: HashSet<_> = actions
        .iter()
        .map(|action| action["metadata"]["name"].to_string())
        .collect();
    let mut versions = cluster.follow::<TaskAction>("flyte").boxed();
    // The first versions are those of earlier bursts, which must not be counted in this one's time.
    while tokio::time::timeout(Duration::from_secs(1), versions.next())
        .await
        .is_ok()
    {}
    let audit = Audit::from_now(cluster)?;
    let began = Timestamp::now();
    let submit = stream::iter(&actions)
        .map(Ok)
        .try_for_each_concurrent(16, async |action| {
            cluster
                .call("POST", "/apis/flyte.org/v1/namespaces/flyte/taskactions", action)
                .await
                .map(drop)
        });
    let await_all = async {
        while !left.is_empty() {
            let (action, _) = versions.next().await.context("the watch ended")?;
            ensure!(action["status"]["errorState"].is_null(), "{}", action["status"]);
            if action["status"]["pluginPhase"] == "PhaseSuccess" {
                left.remove(&action["metadata"]["name"].to_string());
            }
        }
        Ok(())
    };
    tokio::try_join!(submit, await_all)?;
    let rate_until = |end: Timestamp| f64::from(TASKS) / end.duration_since(began).as_secs_f64();
    let rate = rate_until(Timestamp::now());
    sleep(SETTLE).await;
    let requests = audit.requests(user_agent, Some("flyte"))?;
    eprintln!("{run}: {rate:.1} tasks/s, {:?}", requests.counts);
    Ok([rate, rate_until(requests.last_at), requests.per_task(TASKS)])
}

/// The actions of one run. No container runs, so their outputs are written beforehand.
async fn prepare(run: &str) -> Result<Vec<Value>> {
    let mut client = Command::new(PathBuf::from(std::env::var("FLYTE_SDK")?).join("bin/python"));
    client.env(
        "FLYTE_AWS_ENDPOINT",
        format!("http://{}:8333", std::env::var("NODE_IP")?),
    );
    client.envs([
        ("FLYTE_AWS_ACCESS_KEY_ID", "key"),
        ("FLYTE_AWS_SECRET_ACCESS_KEY", "secret"),
    ]);
    client.arg("-B").arg(repository("tests/flyte/client.py")).args([
        "prepare",
        "s3://flyte-data",
        run,
        &TASKS.to_string(),
    ]);
    let specs: Vec<Value> = serde_json::from_str(&process::run(&mut client, "").await?)?;
    let action = |spec: &Value| {
        let name = format!("{run}-{}", spec["actionName"].as_str().unwrap_or_default());
        manifest(&name, spec).with("metadata.annotations", json!({node::SCRIPT: "exit 0"}))
    };
    Ok(specs.iter().map(action).collect())
}

/// Compares each of the figures that a round gives.
fn compare_rounds<const N: usize>(figures: [&str; N], rounds: &[Vec<[f64; N]>; 2]) {
    for (column, what) in figures.iter().enumerate() {
        compare(
            what,
            rounds
                .each_ref()
                .map(|all| all.iter().map(|round| round[column]).collect()),
        );
    }
}
