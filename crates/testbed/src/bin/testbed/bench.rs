//! The operator and Kubernetes' Job controller, in turn, on one API server.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use taskaction_api::Timestamp;
use taskaction_testbed::{
    cluster::Cluster,
    process::{Operator, Signal, built},
    spec::scripted,
};
use tokio::time::{Instant, sleep};

use crate::{
    audit::Audit,
    load::{Kind, Load},
    usage::{cpu, peak_memory},
};

const OURS: &str = "taskaction-operator";
const THEIRS: &str = "kube-controller-manager";
const BURST: u32 = 1000;
const ROUNDS: usize = 3;
/// For the requests that follow a task's end, such as removing a finalizer.
const SETTLE: Duration = Duration::from_secs(8);

pub async fn run(only: Option<&str>) -> Result<()> {
    ensure!(
        matches!(only, None | Some("speed" | "scale" | "strangers" | "takeover")),
        "the parts are speed, scale, strangers and takeover"
    );
    let wanted = |part| only.is_none_or(|only| only == part);
    if wanted("speed") {
        speed(&Cluster::shared().await?).await?;
    }
    // On control planes of their own, so that the operator starts with nothing cached.
    if wanted("scale") {
        scale(&Cluster::private(true).await?).await?;
    }
    if wanted("strangers") {
        strangers(&Cluster::private(true).await?).await?;
    }
    if wanted("takeover") {
        takeover(&Cluster::private(true).await?).await?;
    }
    Ok(())
}

/// As the chart runs it: cluster-wide, with its permissions, and a lease.
async fn replica(cluster: &Cluster) -> Result<Operator> {
    let path = cluster.folder.join("operator.kubeconfig");
    std::fs::write(&path, cluster.kubeconfig_as(&json!({"token": cluster.operator_token}))?.to_string())?;
    Operator::start(&built(OURS)?, &path, &["--leader-elect"]).await?.ready().await
}

async fn leading(operator: Operator) -> Result<Operator> {
    operator.shows("taskaction_leader 1").await?;
    operator.ready().await
}

async fn speed(cluster: &Cluster) -> Result<()> {
    let operator = leading(replica(cluster).await?).await?;
    let controllers = [(Kind::Action, OURS, operator.pid), (Kind::Job, THEIRS, cluster.pid_of(THEIRS)?)];
    let (mut alone, mut bursts) = ([vec![], vec![]], [vec![], vec![]]);
    for ((kind, ..), times) in controllers.iter().zip(&mut alone) {
        let mut load = Load::new(cluster, *kind).await?;
        for _ in 0..15 {
            times.push(load.run(1, "exit 0").await?.as_secs_f64() * 1000.0);
            sleep(Duration::from_millis(100)).await;
        }
    }
    for round in 1..=ROUNDS {
        for ((kind, agent, process), results) in controllers.iter().zip(&mut bursts) {
            let mut load = Load::new(cluster, *kind).await?;
            let (audit, cpu_before, began) = (Audit::from_now(cluster)?, cpu(*process)?, Timestamp::now());
            let rate = f64::from(BURST) / load.run(BURST.try_into()?, "exit 0").await?.as_secs_f64();
            sleep(SETTLE).await;
            let cpu = cpu(*process)?.saturating_sub(cpu_before).as_secs_f64() * 1000.0 / f64::from(BURST);
            let requests = audit.requests(agent, Some(&load.namespace))?;
            let sustained = f64::from(BURST) / requests.last_at.duration_since(began).as_secs_f64();
            eprintln!("round {round}, {agent}: {rate:.0} tasks/s, {:?}", requests.counts);
            results.push([rate, sustained, requests.per_task(BURST), cpu]);
        }
    }
    println!("{:<36}{:>10}{:>16}{:>8}", "median", "operator", "Job controller", "ratio");
    compare("one task alone, ms", alone);
    for (column, what) in
        ["burst of 1,000, tasks a second", "  until its last request", "requests a task", "CPU a task, ms"]
            .iter()
            .enumerate()
    {
        compare(what, bursts.each_ref().map(|rounds| rounds.iter().map(|round| round[column]).collect()));
    }

    let (mut load, audit) = (Load::new(cluster, Kind::Action).await?, Audit::from_now(cluster)?);
    load.run(100, "run 3000 exit 0").await?;
    sleep(SETTLE).await;
    let requests = audit.requests(OURS, Some(&load.namespace))?;
    println!("requests for a task that is seen running: {:.2}", requests.per_task(100));

    let (mut flood, mut bystander) =
        (Load::new(cluster, Kind::Action).await?, Load::new(cluster, Kind::Action).await?);
    let lone_task = async {
        sleep(Duration::from_secs(2)).await;
        bystander.run(1, "exit 0").await
    };
    let (flood, lone) = tokio::try_join!(flood.run(BURST.try_into()?, "exit 0"), lone_task)?;
    println!("one task beside another namespace's burst of {flood:.1?}: {lone:.0?}");
    Ok(())
}

pub fn compare(what: &str, samples: [Vec<f64>; 2]) {
    let [ours, theirs] = samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
    });
    println!("{what:<36}{ours:>10.2}{theirs:>16.2}{:>8.2}", ours / theirs);
}

async fn scale(cluster: &Cluster) -> Result<()> {
    let operator = leading(replica(cluster).await?).await?;
    let (mut load, empty) = (Load::new(cluster, Kind::Action).await?, peak_memory(operator.pid)?);
    println!("\nrunning   ms an action   CPU ms an action   peak MiB   KiB an action");
    for thousands in 1..=10 {
        let cpu_before = cpu(operator.pid)?;
        let time = load.run(1000, "run").await?.as_secs_f64();
        let (cpu, memory) =
            (cpu(operator.pid)?.saturating_sub(cpu_before).as_secs_f64(), peak_memory(operator.pid)?);
        let each = (memory - empty) * 1.024 / f64::from(thousands);
        println!("{:>7}{time:>15.2}{cpu:>19.2}{memory:>11.1}{each:>16.1}", thousands * 1000);
    }
    // Longer than a watch request lasts, so that their renewal is included.
    let (audit, quiet) = (Audit::from_now(cluster)?, Duration::from_secs(70));
    sleep(quiet).await;
    println!(
        "requests in {quiet:?} without change, but for watches and the lease: {:?}",
        audit.requests(OURS, None)?.counts
    );
    Ok(())
}

async fn strangers(cluster: &Cluster) -> Result<()> {
    let operator = leading(replica(cluster).await?).await?;
    let before = peak_memory(operator.pid)?;
    let create = async |number| {
        let pod = json!({"metadata": {"name": format!("stranger-{number}")}, "spec": scripted("")["template"]["spec"]});
        cluster.call("POST", "/api/v1/namespaces/default/pods", &pod).await.map(drop)
    };
    stream::iter(0..10_000).map(Ok).try_for_each_concurrent(16, create).await?;
    println!(
        "\npeak MiB before and after 10,000 Pods of others: {before:.1}, {:.1}",
        peak_memory(operator.pid)?
    );
    Ok(())
}

async fn takeover(cluster: &Cluster) -> Result<()> {
    let mut leader = leading(replica(cluster).await?).await?;
    println!();
    for (what, how, promised) in [("a clean stop", Signal::TERM, 2), ("a kill", Signal::KILL, 20)] {
        let mut slowest = Duration::ZERO;
        for _ in 0..ROUNDS {
            let standby = replica(cluster).await?;
            // Just after it has looked at the Lease, which is the worst moment.
            sleep(Duration::from_millis(1100)).await;
            let began = Instant::now();
            leader.stop(how).await?;
            leader = leading(standby).await?;
            slowest = slowest.max(began.elapsed());
        }
        println!("slowest of {ROUNDS} takeovers after {what}: {slowest:.1?}");
        ensure!(slowest < Duration::from_secs(promised), "the manual promises {promised} s");
    }
    Ok(())
}
