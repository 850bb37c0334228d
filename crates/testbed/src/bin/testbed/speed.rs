//! The operator, Kubernetes' Job controller and a bare client, in turn.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use taskaction_testbed::{
    cluster::Cluster,
    process::Signal,
    spec::{Edit, scripted},
};
use tokio::time::sleep;

use crate::{
    audit::Audit,
    bare::BareClient,
    bench::{OURS, THEIRS, compare, leading, replica},
    burst::{self, Burst, CPU, RATE, REQUESTS, SUSTAINED_RATE, TASKS},
    load::{Kind, Load},
    usage::quiet,
};

pub async fn run(cluster: &Cluster) -> Result<()> {
    one_task_alone(cluster).await?;
    bursts().await?;
    let operator = leading(replica(cluster).await?).await?;
    quiet(cluster, operator.pid).await?;

    let mut load = Load::new(cluster, Kind::Action).await?;
    let audit = Audit::from_now(cluster)?;
    load.run(100, "run 3000 exit 0").await?;
    quiet(cluster, operator.pid).await?;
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
    let (flood, lone) = tokio::try_join!(flood.run(TASKS, "exit 0"), lone_task)?;
    println!("one task beside another namespace's burst of {flood:.1?}: {lone:.1?}");
    Ok(())
}

async fn one_task_alone(cluster: &Cluster) -> Result<()> {
    let mut operator = leading(replica(cluster).await?).await?;
    let mut loads = [
        Load::new(cluster, Kind::Action).await?,
        Load::new(cluster, Kind::Job).await?,
    ];
    let mut times = [vec![], vec![]];
    for (load, times) in loads.iter_mut().zip(&mut times) {
        for _ in 0..15 {
            times.push(load.run(1, "exit 0").await?.as_secs_f64() * 1000.0);
            sleep(Duration::from_millis(100)).await;
        }
    }
    operator.stop(Signal::TERM).await?;
    println!(
        "{:<36}{:>10}{:>16}{:>8}",
        "median", "operator", "Job controller", "ratio"
    );
    compare("one task alone, ms", times);
    Ok(())
}

async fn bursts() -> Result<()> {
    let mut bursts = [vec![], vec![], vec![]];
    let turns = burst::turns(bursts.len());
    // The Job controller takes more CPU as finished Jobs pile up, so each half has a new control plane.
    for half in turns.chunks(turns.len() / 2) {
        let cluster = Cluster::private(true).await?;
        let bare = bare_client(&cluster).await?;
        burst::prepare(&cluster).await?;
        for &contender in half {
            bursts[contender].push(match contender {
                0 => of_the_operator(&cluster).await?,
                1 => of_the_job_controller(&cluster).await?,
                _ => of_the_bare_client(&cluster, &bare).await?,
            });
        }
    }
    let [ours, jobs, floor] = &bursts;
    burst::compare(
        &[RATE, SUSTAINED_RATE, REQUESTS, CPU],
        [("operator", ours), ("Job controller", jobs)],
    );
    burst::compare(
        &[SUSTAINED_RATE, REQUESTS],
        [("operator", ours), ("bare client", floor)],
    );
    Ok(())
}

/// It writes what the operator has written for one task.
async fn bare_client(cluster: &Cluster) -> Result<BareClient> {
    let mut operator = leading(replica(cluster).await?).await?;
    let mut load = Load::new(cluster, Kind::Action).await?;
    load.run(1, "exit 0").await?;
    operator.stop(Signal::TERM).await?;
    BareClient::imitating(cluster, &load.namespace).await
}

async fn of_the_operator(cluster: &Cluster) -> Result<Burst> {
    let mut load = Load::new(cluster, Kind::Action).await?;
    let mut operator = leading(replica(cluster).await?).await?;
    let burst = Burst::run(cluster, &mut load, &spec(), OURS, operator.pid).await?;
    operator.stop(Signal::TERM).await?;
    Ok(burst)
}

async fn of_the_job_controller(cluster: &Cluster) -> Result<Burst> {
    let mut load = Load::new(cluster, Kind::Job).await?;
    Burst::run(cluster, &mut load, &spec(), THEIRS, cluster.pid_of(THEIRS)?).await
}

async fn of_the_bare_client(cluster: &Cluster, bare: &BareClient) -> Result<Burst> {
    let mut load = Load::new(cluster, Kind::Action).await?;
    let (namespace, spec) = (load.namespace.clone(), spec());
    let burst = Burst::run(cluster, &mut load, &spec, BareClient::AGENT, std::process::id());
    Ok(tokio::try_join!(burst, bare.serve(&namespace, TASKS))?.0)
}

fn spec() -> Value {
    scripted("exit 0").with("template.spec.restartPolicy", "Never")
}
