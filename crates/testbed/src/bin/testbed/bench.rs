//! The parts of `make bench`, and what they share.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::json;
use taskaction_testbed::{
    cluster::Cluster,
    process::{Operator, built},
    spec::RUNNER_IMAGE,
};

use crate::{
    arrays, builds,
    load::{Kind, Load},
    quotas, records, scale, speed, takeover, tenants,
    usage::OwnMemory,
};

pub const OURS: &str = "taskaction-operator";
pub const THEIRS: &str = "kube-controller-manager";
const TAKEOVERS: usize = 3;

/// `make bench` runs these. `large` takes half an hour, `builds` needs other builds, `kubelet` a real node and `flyte` Flyte,
/// so they run only when named.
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
            "speed" => Box::pin(speed::run(&Cluster::shared().await?)).await,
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
            "builds" => builds::run(&cluster().await?).await,
            "quotas" => quotas::run().await,
            _ => bail!(
                "the parts are {}, large, builds, kubelet and flyte",
                PARTS.join(", ")
            ),
        }?;
    }
    Ok(())
}

/// As the chart runs it: cluster-wide, with its permissions, and a lease.
pub async fn replica(cluster: &Cluster) -> Result<Operator> {
    replica_with(cluster, &[]).await
}

pub async fn replica_with(cluster: &Cluster, flags: &[&str]) -> Result<Operator> {
    replica_of(&built(OURS)?, cluster, flags).await
}

pub async fn replica_of(program: &Path, cluster: &Cluster, flags: &[&str]) -> Result<Operator> {
    let path = cluster.folder.join("operator.kubeconfig");
    std::fs::write(
        &path,
        cluster
            .kubeconfig_as(&json!({"token": cluster.operator_token}))?
            .to_string(),
    )?;
    Operator::start(
        program,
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

pub fn compare(what: &str, samples: [Vec<f64>; 2]) {
    let [ours, theirs] = samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
    });
    println!("{what:<36}{ours:>10.2}{theirs:>16.2}{:>8.2}", ours / theirs);
}

async fn takeovers(cluster: &Cluster) -> Result<()> {
    let leader = leading(replica(cluster).await?).await?;
    let memory = OwnMemory::watch(leader.pid);
    println!();
    takeover::run(
        cluster,
        (leader, memory),
        &mut Load::new(cluster, Kind::Action).await?,
        TAKEOVERS,
    )
    .await
    .map(drop)
}
