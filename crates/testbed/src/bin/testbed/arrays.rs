//! Arrays beside Indexed Jobs, plain actions, `xargs` and a bare client.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use taskaction_api::Timestamp;
use taskaction_testbed::{
    cluster::Cluster,
    process::{Signal, built, run},
    spec::{Edit, scripted, shell},
};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use crate::{
    audit::Audit,
    bare::BareClient,
    bench::{OURS, THEIRS, leading, replica},
    load::{Kind, Load},
    usage::{at_rest, peak_memory},
};

/// For the requests that follow a task's end, such as removing a finalizer.
const SETTLE: Duration = Duration::from_secs(8);
const REAL_PARALLELISM: u32 = 8;

struct Measured {
    namespace: String,
    /// Items a second, until the last success and until the controller's last request.
    rate: f64,
    sustained: f64,
    requests: f64,
}

pub async fn on_a_kubelet(cluster: &Cluster) -> Result<()> {
    let _operator = leading(replica(cluster).await?).await?;
    let task = shell("")
        .with("template.spec.containers.0.command", ["true"])
        .with("template.spec.restartPolicy", "Never");
    measure(
        cluster,
        "a warm-up",
        Kind::Action,
        &array(&task, 16, 1, REAL_PARALLELISM),
        (1, 16),
    )
    .await?;
    let job = measure(
        cluster,
        "an Indexed Job of 300",
        Kind::Job,
        &indexed(&task, 300, REAL_PARALLELISM),
        (1, 300),
    )
    .await?;
    let alone = measure(
        cluster,
        "300 items, one to a Pod",
        Kind::Action,
        &array(&task, 300, 1, REAL_PARALLELISM),
        (1, 300),
    )
    .await?;
    let limited = task
        .clone()
        .with("concurrency", json!({"key": "bench", "limit": REAL_PARALLELISM}));
    let plain = measure(cluster, "300 plain actions", Kind::Action, &limited, (300, 300)).await?;
    println!(
        "against the Job: the array {:.2}, plain actions {:.2}",
        alone.rate / job.rate,
        plain.rate / job.rate
    );

    let began = Instant::now();
    run(
        Command::new("sh").args(["-c", "seq 100000 | xargs -P2 -n1 /bin/busybox true"]),
        "",
    )
    .await?;
    let xargs = 100_000.0 / began.elapsed().as_secs_f64();
    for count in [10_000, 100_000, 1_000_000] {
        let what = format!("{count} items, 10,000 to a Pod");
        let batched = measure(
            cluster,
            &what,
            Kind::Action,
            &array(&task, count, 10_000, 4),
            (1, count),
        )
        .await?;
        println!(
            "  {:.2} times xargs' {xargs:.0}/s, {:.0} times the Job",
            batched.rate / xargs,
            batched.rate / job.rate
        );
        time_results(cluster, &batched.namespace).await?;
    }
    Ok(())
}

pub async fn on_the_stand_in(cluster: &Cluster) -> Result<()> {
    let mut operator = leading(replica(cluster).await?).await?;
    let task = scripted("exit 0").with("template.spec.restartPolicy", "Never");
    let mut model = Load::new(cluster, Kind::Action).await?;
    model.run(1, "exit 0").await?;
    steer_ten_million(cluster, operator.pid).await?;
    let mut ours = 0.0;
    for count in [1000, 10_000] {
        let what = format!("{count} items, one to a Pod");
        let measured = measure(
            cluster,
            &what,
            Kind::Action,
            &array(&task, count, 1, 100),
            (1, count),
        )
        .await?;
        time_results(cluster, &measured.namespace).await?;
        ours = measured.sustained;
    }
    operator.stop(Signal::TERM).await?;
    let bare = BareClient::imitating(cluster, &model.namespace).await?;
    let mut load = Load::new(cluster, Kind::Action).await?;
    let (namespace, began) = (load.namespace.clone(), Instant::now());
    tokio::try_join!(load.run(10_000, "exit 0"), bare.serve(&namespace, 10_000))?;
    let floor = 10_000.0 / began.elapsed().as_secs_f64();
    let job = measure(
        cluster,
        "an Indexed Job of 10,000",
        Kind::Job,
        &indexed(&task, 10_000, 100),
        (1, 10_000),
    )
    .await?;
    println!(
        "the array: {:.2} times the bare client's {floor:.0}/s, and {:.2} times the Job",
        ours / floor,
        ours / job.sustained
    );
    Ok(())
}

async fn steer_ten_million(cluster: &Cluster, operator: u32) -> Result<()> {
    let task = scripted("run").with("template.spec.containers.0.command", ["true"]);
    let mut load = Load::new(cluster, Kind::Action).await?;
    let path = format!(
        "/apis/flyte.org/v1/namespaces/{}/taskactions/task-0",
        load.namespace
    );
    println!("idle, the operator's peak is {:.1} MiB", peak_memory(operator)?);
    load.run_spec(1, &array(&task, 10_000_000, 100, 100), "Executing")
        .await?;
    for edit in [
        json!({}),
        json!({"array": {"parallelism": 200}}),
        json!({"suspend": true}),
    ] {
        cluster.call("PATCH", &path, &json!({"spec": edit})).await?;
        at_rest(operator).await?;
        let running = &cluster.get(&path).await?["status"]["array"]["running"];
        println!(
            "10,000,000 items after the edit {edit}: {running} run, and the peak is {:.1} MiB",
            peak_memory(operator)?
        );
    }
    Ok(())
}

fn array(task: &Value, count: u32, items_per_pod: u32, parallelism: u32) -> Value {
    task.clone().with(
        "array",
        json!({"count": count, "itemsPerPod": items_per_pod, "parallelism": parallelism}),
    )
}

fn indexed(task: &Value, count: u32, parallelism: u32) -> Value {
    task.clone()
        .with("completionMode", "Indexed")
        .with("completions", count)
        .with("parallelism", parallelism)
}

/// Submits this many `objects`, which have this many `items` in all.
async fn measure(
    cluster: &Cluster,
    what: &str,
    kind: Kind,
    spec: &Value,
    (objects, items): (usize, u32),
) -> Result<Measured> {
    let mut load = Load::new(cluster, kind).await?;
    let audit = Audit::from_now(cluster)?;
    let began = Timestamp::now();
    let took = load.run_spec(objects, spec, "Completed").await?;
    sleep(SETTLE.max(took.min(Duration::from_secs(30)) / 2)).await;
    let requests = audit.requests(
        if kind == Kind::Job { THEIRS } else { OURS },
        Some(&load.namespace),
    )?;
    let measured = Measured {
        rate: f64::from(items) / took.as_secs_f64(),
        sustained: f64::from(items) / requests.last_at.duration_since(began).as_secs_f64(),
        requests: requests.per_task(items),
        namespace: load.namespace,
    };
    println!(
        "{what}: {:.2} a second, {:.2} until the last request, {:.4} requests each {:?}",
        measured.rate, measured.sustained, measured.requests, requests.counts
    );
    Ok(measured)
}

async fn time_results(cluster: &Cluster, namespace: &str) -> Result<()> {
    let mut plugin = cluster.tool(built("kubectl-taskaction")?);
    plugin
        .args(["results", "task-0", "-o", "csv", "-n", namespace])
        .stdout(Stdio::null());
    let began = Instant::now();
    let mut process = plugin.spawn()?;
    let id = process.id().context("it has ended already")?;
    let mut peak = 0.0;
    while process.try_wait()?.is_none() {
        peak = peak_memory(id).unwrap_or(peak);
        sleep(Duration::from_millis(2)).await;
    }
    ensure!(process.wait().await?.success(), "`results` failed");
    println!("  `results` took {:.2?} and {peak:.1} MiB", began.elapsed());
    Ok(())
}
