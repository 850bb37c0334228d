//! Bursts of 1,000 tasks, and how to compare them.
//!
//! One burst can take a quarter longer than the next, and the API server slows as its objects pile up. So a figure is that
//! of all rounds together, and the contenders take turns at going first.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use taskaction_api::Timestamp;
use taskaction_testbed::cluster::Cluster;

use crate::{
    audit::Audit,
    load::Load,
    usage::{cpu, quiet},
};

pub const TASKS: usize = 1000;
const ROUNDS: usize = 6;

pub struct Burst {
    until_the_last_success: Duration,
    until_the_last_request: Duration,
    requests: u32,
    cpu: Duration,
}

/// A name, and its value for some bursts together.
pub struct Figure(&'static str, fn(&[Burst]) -> f64);

pub const RATE: Figure = Figure("tasks a second, to the last success", |bursts| {
    1.0 / per_task(bursts, |it| it.until_the_last_success.as_secs_f64())
});
pub const SUSTAINED_RATE: Figure = Figure("tasks a second, to the last request", |bursts| {
    1.0 / per_task(bursts, |it| it.until_the_last_request.as_secs_f64())
});
pub const REQUESTS: Figure = Figure("requests a task", |bursts| {
    per_task(bursts, |it| it.requests.into())
});
pub const CPU: Figure = Figure("CPU a task, ms", |bursts| {
    per_task(bursts, |it| it.cpu.as_secs_f64() * 1000.0)
});

impl Burst {
    /// The controller has this user agent, and runs in this process. It is idle before and after.
    pub async fn run(
        cluster: &Cluster,
        load: &mut Load,
        spec: &Value,
        agent: &str,
        process: u32,
    ) -> Result<Self> {
        quiet(cluster, process).await?;
        let (audit, cpu_before, began) = (Audit::from_now(cluster)?, cpu(process)?, Timestamp::now());
        let server = cluster.pid_of("kube-apiserver")?;
        let servers_cpu_before = cpu(server)?;
        let until_the_last_success = load.run_spec(TASKS, spec, "Completed").await?;
        quiet(cluster, process).await?;
        let servers_cpu = cpu(server)?.saturating_sub(servers_cpu_before);
        let cpu = cpu(process)?.saturating_sub(cpu_before);
        let requests = audit.requests(agent, Some(&load.namespace))?;
        let until_the_last_request = requests.last_at.duration_since(began).unsigned_abs();
        eprintln!(
            "{agent}: last success {until_the_last_success:.2?}, last request {until_the_last_request:.2?}, \
             CPU {cpu:.2?}, the API server's {servers_cpu:.2?}, {:?}",
            requests.counts
        );
        Ok(Self {
            until_the_last_success,
            until_the_last_request,
            requests: requests.counts.values().sum(),
            cpu,
        })
    }
}

/// Until the garbage collector watches TaskActions, it asks for the owner of each Pod.
pub async fn prepare(cluster: &Cluster) -> Result<()> {
    cluster
        .until_garbage_is_collected("flyte.org/v1", "TaskAction")
        .await
}

/// The contenders of all rounds, in order. Each round begins with the next one, and the second half mirrors the first.
pub fn turns(contenders: usize) -> Vec<usize> {
    let first_half =
        (0..ROUNDS / 2).flat_map(|round| (0..contenders).map(move |place| (round + place) % contenders));
    first_half.clone().chain(first_half.rev()).collect()
}

pub fn compare(figures: &[Figure], [(our_name, ours), (their_name, theirs)]: [(&str, &[Burst]); 2]) {
    println!(
        "\n{:<36}{our_name:>16}{their_name:>16}   ratio, and its range by round",
        "all rounds"
    );
    for Figure(what, of) in figures {
        let rounds = ours.chunks(1).zip(theirs.chunks(1));
        let ratios: Vec<_> = rounds.map(|(ours, theirs)| of(ours) / of(theirs)).collect();
        let [least, most] = [f64::min, f64::max].map(|pick| ratios.iter().copied().fold(f64::NAN, pick));
        let [ours, theirs] = [ours, theirs].map(of);
        println!(
            "{what:<36}{ours:>16.2}{theirs:>16.2}{:>8.3}  {least:.2} to {most:.2}",
            ours / theirs
        );
    }
}

#[expect(clippy::cast_precision_loss, reason = "there are a few thousand")]
fn per_task(bursts: &[Burst], amount: impl Fn(&Burst) -> f64) -> f64 {
    bursts.iter().map(amount).sum::<f64>() / (bursts.len() * TASKS) as f64
}
