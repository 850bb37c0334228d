//! The operator's CPU for a task that has waited for a quota, with few and with many tenants.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use taskaction_testbed::{
    cluster::Cluster,
    node,
    spec::{manifest, scripted},
    wait::eventually,
};

use crate::{
    bench::{leading, replica},
    usage::{at_rest, cpu},
};

/// In this many namespaces, the waiters are let through. The others only go on waiting.
const MEASURED: usize = 80;
const WAITERS: usize = 3;

pub async fn run() -> Result<()> {
    let [few, many] = [cpu_a_task(80).await?, cpu_a_task(800).await?];
    println!(
        "\nCPU a task with 80 and with 800 tenants that have quotas and waiters: {few:.2} and {many:.2} ms, {:.2} times",
        many / few
    );
    Ok(())
}

async fn cpu_a_task(tenants: usize) -> Result<f64> {
    let cluster = &Cluster::private(true).await?;
    let operator = leading(replica(cluster).await?).await?;
    for_each(tenants, async |namespace| fill(cluster, &namespace).await).await?;
    at_rest(operator.pid).await?;
    let before = cpu(operator.pid)?;
    for_each(MEASURED, async |namespace| let_through(cluster, &namespace).await).await?;
    at_rest(operator.pid).await?;
    let tasks = f64::from(u32::try_from(MEASURED * (WAITERS + 1))?);
    Ok(cpu(operator.pid)?.saturating_sub(before).as_secs_f64() * 1000.0 / tasks)
}

async fn for_each(tenants: usize, each: impl AsyncFn(String) -> Result<()>) -> Result<()> {
    let namespaces = stream::iter(0..tenants).map(|number| Ok(format!("tenant-{number}")));
    namespaces
        .try_for_each_concurrent(16, |namespace| each(namespace))
        .await
}

/// A quota of one Pod, an action that has it, and those that wait.
async fn fill(cluster: &Cluster, namespace: &str) -> Result<()> {
    cluster.add_namespace(namespace).await?;
    let quotas = format!("/api/v1/namespaces/{namespace}/resourcequotas");
    let quota = json!({"metadata": {"name": "team"}, "spec": {"hard": {"pods": "1"}}});
    cluster.call("POST", &quotas, &quota).await?;
    eventually(async || {
        ensure!(cluster.get(&format!("{quotas}/team")).await?["status"]["used"].is_object());
        Ok(())
    })
    .await?;
    let actions = format!("/apis/flyte.org/v1/namespaces/{namespace}/taskactions");
    for number in 0..=WAITERS {
        cluster
            .call(
                "POST",
                &actions,
                &manifest(&format!("task-{number}"), &scripted("pending")),
            )
            .await?;
    }
    Ok(())
}

async fn let_through(cluster: &Cluster, namespace: &str) -> Result<()> {
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    for _ in 0..=WAITERS {
        let pod: Value = eventually(async || {
            let pending = cluster
                .get(&format!("{pods}?fieldSelector=status.phase=Pending"))
                .await?["items"]
                .get(0)
                .cloned()
                .unwrap_or_default();
            ensure!(pending.is_object(), "no waiter has followed in {namespace}");
            Ok(pending)
        })
        .await?;
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        node::exit(cluster, &format!("{pods}/{name}"), 0).await?;
    }
    Ok(())
}
