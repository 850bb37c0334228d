//! The operator and Kubernetes' Job controller, in turn, on one API server.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use taskaction_api::Timestamp;
use taskaction_testbed::{
    cluster::Cluster,
    process::{Operator, Signal, built},
    spec::RUNNER_IMAGE,
};
use tokio::time::{Instant, sleep};

use crate::{
    arrays,
    audit::Audit,
    bare::BareClient,
    load::{Kind, Load},
    quotas, records, scale, takeover, tenants,
    usage::cpu,
};

pub const OURS: &str = "taskaction-operator";
pub const THEIRS: &str = "kube-controller-manager";
pub const BURST: u32 = 1000;
pub const ROUNDS: usize = 3;
/// For the requests that follow a task's end, such as removing a finalizer.
pub const SETTLE: Duration = Duration::from_secs(8);

/// `make bench` runs these. `large` takes half an hour, `kubelet` needs a real node and `flyte` needs Flyte, so they run only when named.
const PARTS: [&str; 11] = [
    "records",
    "arrays",
    "speed",
    "scale",
    "waiters",
    "templates",
    "flyte-memory",
    "tenants",
    "quotas",
    "strangers",
    "takeover",
];

pub async fn run(only: Option<&str>) -> Result<()> {
    for part in only.as_ref().map_or(&PARTS[..], std::slice::from_ref) {
        // Each has a control plane of its own, so that the operator starts with nothing cached.
        let cluster = async || Cluster::private(true).await;
        match *part {
            "speed" => Box::pin(speed(&Cluster::shared().await?)).await,
            "scale" => scale::running(&cluster().await?, 10_000).await,
            "large" => scale::running(&cluster().await?, 100_000).await,
            "waiters" => scale::waiters(&cluster().await?).await,
            "templates" => scale::large_templates(&cluster().await?).await,
            "flyte-memory" => scale::flyte_actions(&cluster().await?).await,
            "tenants" => tenants::run(&cluster().await?).await,
            "strangers" => scale::strangers(&cluster().await?).await,
            "takeover" => takeovers(&cluster().await?).await,
            "arrays" => Box::pin(arrays::on_the_stand_in(&cluster().await?)).await,
            "kubelet" => Box::pin(arrays::on_a_kubelet(&Cluster::shared().await?)).await,
            "records" => Box::pin(records::run(&cluster().await?)).await,
            "quotas" => quotas::run().await,
            _ => bail!("the parts are {}, large, kubelet and flyte", PARTS.join(", ")),
        }?;
    }
    Ok(())
}

/// As the chart runs it: cluster-wide, with its permissions, and a lease.
pub async fn replica(cluster: &Cluster) -> Result<Operator> {
    replica_with(cluster, &[]).await
}

pub async fn replica_with(cluster: &Cluster, flags: &[&str]) -> Result<Operator> {
    let path = cluster.folder.join("operator.kubeconfig");
    std::fs::write(
        &path,
        cluster
            .kubeconfig_as(&json!({"token": cluster.operator_token}))?
            .to_string(),
    )?;
    Operator::start(
        &built(OURS)?,
        &path,
        &[&["--leader-elect", "--runner-image", RUNNER_IMAGE], flags].concat(),
    )
    .await?
    .ready()
    .await
}

pub async fn leading(operator: Operator) -> Result<Operator> {
    operator.shows("taskaction_leader 1").await?;
    operator.ready().await
}

async fn speed(cluster: &Cluster) -> Result<()> {
    let mut operator = leading(replica(cluster).await?).await?;
    let mut alone = [vec![], vec![]];
    let mut bursts = [vec![], vec![]];
    let mut floors = vec![];
    let mut model = String::new();
    for (kind, times) in [Kind::Action, Kind::Job].into_iter().zip(&mut alone) {
        let mut load = Load::new(cluster, kind).await?;
        if kind == Kind::Action {
            model.clone_from(&load.namespace);
        }
        for _ in 0..15 {
            times.push(load.run(1, "exit 0").await?.as_secs_f64() * 1000.0);
            sleep(Duration::from_millis(100)).await;
        }
    }
    let bare = BareClient::imitating(cluster, &model).await?;
    for round in 1..=ROUNDS {
        let controllers = [
            (Kind::Action, OURS, operator.pid),
            (Kind::Job, THEIRS, cluster.pid_of(THEIRS)?),
        ];
        for ((kind, agent, process), results) in controllers.iter().zip(&mut bursts) {
            let mut load = Load::new(cluster, *kind).await?;
            let audit = Audit::from_now(cluster)?;
            let cpu_before = cpu(*process)?;
            let began = Timestamp::now();
            let rate = f64::from(BURST) / load.run(BURST.try_into()?, "exit 0").await?.as_secs_f64();
            sleep(SETTLE).await;
            let cpu = cpu(*process)?.saturating_sub(cpu_before).as_secs_f64() * 1000.0 / f64::from(BURST);
            let requests = audit.requests(agent, Some(&load.namespace))?;
            let sustained = f64::from(BURST) / requests.last_at.duration_since(began).as_secs_f64();
            eprintln!("round {round}, {agent}: {rate:.0} tasks/s, {:?}", requests.counts);
            results.push([rate, sustained, requests.per_task(BURST), cpu]);
        }
        operator.stop(Signal::TERM).await?;
        let mut load = Load::new(cluster, Kind::Action).await?;
        let namespace = load.namespace.clone();
        let count = BURST.try_into()?;
        let began = Instant::now();
        tokio::try_join!(load.run(count, "exit 0"), bare.serve(&namespace, count))?;
        floors.push(f64::from(BURST) / began.elapsed().as_secs_f64());
        eprintln!("round {round}, the bare client: {floors:.0?} tasks/s");
        operator = leading(replica(cluster).await?).await?;
        sleep(SETTLE).await;
    }
    println!(
        "{:<36}{:>10}{:>16}{:>8}",
        "median", "operator", "Job controller", "ratio"
    );
    compare("one task alone, ms", alone);
    compare_rounds(
        [
            "burst of 1,000, tasks a second",
            "  until its last request",
            "requests a task",
            "CPU a task, ms",
        ],
        &bursts,
    );

    println!(
        "{:<36}{:>10}{:>16}{:>8}",
        "median", "operator", "bare client", "ratio"
    );
    compare(
        "burst until its last request",
        [bursts[0].iter().map(|round| round[1]).collect(), floors],
    );

    let mut load = Load::new(cluster, Kind::Action).await?;
    let audit = Audit::from_now(cluster)?;
    load.run(100, "run 3000 exit 0").await?;
    sleep(SETTLE).await;
    let requests = audit.requests(OURS, Some(&load.namespace))?;
    println!(
        "requests for a task that is seen running: {:.2}",
        requests.per_task(100)
    );

    let mut flood = Load::new(cluster, Kind::Action).await?;
    let mut bystander = Load::new(cluster, Kind::Action).await?;
    let lone_task = async {
        sleep(Duration::from_secs(2)).await;
        bystander.run(1, "exit 0").await
    };
    let (flood, lone) = tokio::try_join!(flood.run(BURST.try_into()?, "exit 0"), lone_task)?;
    println!("one task beside another namespace's burst of {flood:.1?}: {lone:.0?}");
    Ok(())
}

/// Compares each of the figures that a round gives.
pub fn compare_rounds<const N: usize>(figures: [&str; N], rounds: &[Vec<[f64; N]>; 2]) {
    for (column, what) in figures.iter().enumerate() {
        compare(
            what,
            rounds
                .each_ref()
                .map(|all| all.iter().map(|round| round[column]).collect()),
        );
    }
}

pub fn compare(what: &str, samples: [Vec<f64>; 2]) {
    let [ours, theirs] = samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
    });
    println!("{what:<36}{ours:>10.2}{theirs:>16.2}{:>8.2}", ours / theirs);
}

async fn takeovers(cluster: &Cluster) -> Result<()> {
    let leader = leading(replica(cluster).await?).await?;
    println!();
    takeover::run(
        cluster,
        leader,
        &mut Load::new(cluster, Kind::Action).await?,
        ROUNDS,
    )
    .await
    .map(drop)
}
