//! Memory and requests with many actions, or with large ones.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use taskaction_testbed::{
    cluster::Cluster,
    process::{Operator, Signal, built, run},
    proxy::{Flow, Proxy},
    repository,
    spec::{Edit, scripted},
    wait::until,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::{Instant, sleep},
};

use crate::{
    audit::Audit,
    bench::{OURS, leading, replica},
    load::{Kind, Load},
    takeover,
    usage::{OwnMemory, at_rest, cpu, peak_memory},
};

/// Starts `total` actions that keep running, in ten steps. Then it leaves them alone, has a standby take over,
/// restarts the operator, and makes it list again.
pub async fn running(cluster: &Cluster, total: u32) -> Result<()> {
    let operator = leading(replica(cluster).await?).await?;
    let mut load = Load::new(cluster, Kind::Action).await?;
    let own_memory = OwnMemory::watch(operator.pid);
    let empty = peak_memory(operator.pid)?;
    let step = total / 10;
    let processes = [
        operator.pid,
        cluster.pid_of("kube-apiserver")?,
        cluster.pid_of("etcd")?,
    ];
    println!("\nrunning   ms an action   CPU ms: operator, API server, etcd   peak MiB   KiB an action");
    for count in (1..=10).map(|steps| steps * step) {
        let each = |time: Duration| time.as_secs_f64() * 1000.0 / f64::from(step);
        let cpu_before: Vec<_> = processes.into_iter().map(cpu).collect::<Result<_>>()?;
        print!(
            "{count:>7}{:>15.2}  ",
            each(load.run(step.try_into()?, "run").await?)
        );
        for (process, before) in processes.into_iter().zip(cpu_before) {
            print!("{:>12.2}", each(cpu(process)?.saturating_sub(before)));
        }
        let memory = peak_memory(operator.pid)?;
        println!(
            "{memory:>10.1}{:>16.1}",
            (memory - empty) * 1024.0 / f64::from(count)
        );
    }
    // Longer than a watch request lasts, so that their renewal is included.
    let audit = Audit::from_now(cluster)?;
    let quiet = Duration::from_secs(70);
    sleep(quiet).await;
    println!(
        "requests in {quiet:?} without change, but for watches and the lease: {:?}",
        audit.requests(OURS, None)?.counts
    );
    let mut operator = takeover::run(cluster, (operator, own_memory), &mut load, 1).await?;
    drop(load);
    operator.stop(Signal::TERM).await?;
    restart_and_relist(cluster).await
}

async fn restart_and_relist(cluster: &Cluster) -> Result<()> {
    let proxy = Proxy::start(cluster).await?;
    let path = cluster.folder.join("proxy.kubeconfig");
    std::fs::write(
        &path,
        proxy
            .kubeconfig(&json!({"token": cluster.operator_token}))
            .to_string(),
    )?;
    let began = Instant::now();
    let operator = Operator::start(&built(OURS)?, &path, &["--leader-elect"]).await?;
    let report = async |what: &str, began: Instant| {
        let rested_at = at_rest(operator.pid).await?;
        operator.answers("/readyz", 200, "ok").await?;
        println!(
            "{what}: at rest within {:.0?}, peak {:.1} MiB, {} requests for actions",
            rested_at - began,
            peak_memory(operator.pid)?,
            proxy
                .calls()
                .iter()
                .filter(|call| call.is_work() && !call.what.ends_with("definitions"))
                .count()
        );
        anyhow::Ok(())
    };
    report("a restart", began).await?;
    let lists = || ["LIST pods", "LIST taskactions"].map(|what| proxy.count(what));
    let began = Instant::now();
    let before = lists();
    proxy.set_flow("", Flow::Expired);
    until("both are listed again", || {
        lists().iter().zip(before).all(|(now, before)| *now > before)
    })
    .await?;
    proxy.heal();
    report("a forced relist", began).await
}

/// One action runs, and 10,000 wait for its concurrency key.
pub async fn waiters(cluster: &Cluster) -> Result<()> {
    let operator = leading(replica(cluster).await?).await?;
    let mut load = Load::new(cluster, Kind::Action).await?;
    let spec = scripted("run").with("concurrency", json!({"key": "k", "limit": 1}));
    load.run_spec(1, &spec, "Executing").await?;
    let audit = Audit::from_now(cluster)?;
    load.run_spec(10_000, &spec, "Queued").await?;
    sleep(Duration::from_secs(70)).await;
    let requests = audit.requests(OURS, None)?.counts;
    println!(
        "\n10,000 waiters, until 70 s after the last: {requests:?}, peak {:.1} MiB",
        peak_memory(operator.pid)?
    );
    Ok(())
}

pub async fn large_templates(cluster: &Cluster) -> Result<()> {
    let mut load = Load::new(cluster, Kind::Action).await?;
    let spec = scripted("exit 0").with("template.spec.containers.0.args", ["x".repeat(1_000_000)]);
    let names = load.submit(300, &spec).await?;
    let mut operator = leading(replica(cluster).await?).await?;
    load.until(&names, "Completed").await?;
    sleep(Duration::from_secs(15)).await;
    let to_run = peak_memory(operator.pid)?;
    operator.stop(Signal::TERM).await?;
    let to_list = peak_memory(leading(replica(cluster).await?).await?.pid)?;
    println!(
        "\npeak MiB for 300 templates of 1 MB: {to_run:.1} to run them, {to_list:.1} to start with them finished"
    );
    Ok(())
}

/// Beside the stand-in for Flyte's services, with a template that the real SDK has serialized.
pub async fn flyte_actions(cluster: &Cluster) -> Result<()> {
    let python = |script: &str| {
        let sdk = PathBuf::from(std::env::var_os("FLYTE_SDK").context("use `make bench`")?);
        let mut command = Command::new(sdk.join("bin/python"));
        command
            .arg("-B")
            .arg(repository("tests/flyte").join(script))
            .kill_on_drop(true);
        anyhow::Ok(command)
    };
    let template = run(python("client.py")?.args(["template", "uncached"]), "").await?;
    let mut services = python("services.py")?.stdout(Stdio::piped()).spawn()?;
    let address = BufReader::new(services.stdout.take().context("no stdout")?)
        .lines()
        .next_line()
        .await?;
    let url = format!("http://{}", address.context("no address")?);

    let mut load = Load::new(cluster, Kind::Action).await?;
    let pod = scripted("run")["template"]
        .take()
        .with("spec.containers.0.name", "default");
    let path = format!("/api/v1/namespaces/{}/podtemplates", load.namespace);
    cluster
        .call(
            "POST",
            &path,
            &json!({"metadata": {"name": "default"}, "template": pod}),
        )
        .await?;
    let ours = json!({"flyte": {"namespaces": [load.namespace], "storagePrefixes": ["file://bucket"], "eventsUrl": url}});
    let flytes = json!({
        "storage": {"stow": {"kind": "local", "config": {"path": cluster.folder}}},
        "plugins": {"k8s": {"default-pod-template-name": "default"}},
    });
    let mut flags = Vec::new();
    for (flag, settings) in [("config", ours), ("flyte-config", flytes)] {
        std::fs::write(cluster.folder.join(flag), settings.to_string())?;
        flags.push(format!("--{flag}={}", cluster.folder.join(flag).display()));
    }
    let operator = Operator::start(&built(OURS)?, &cluster.kubeconfig(), &flags)
        .await?
        .ready()
        .await?;
    let spec = json!({
        "runName": "run", "actionName": "a0", "project": "p", "domain": "d", "taskType": "python",
        "taskTemplate": template.trim(), "inputUri": "file://bucket/inputs.pb", "runOutputBase": "file://bucket/run",
    });
    load.run_spec(10_000, &spec, "Executing").await?;
    println!(
        "\npeak MiB with 10,000 Flyte actions running: {:.1}",
        peak_memory(operator.pid)?
    );
    Ok(())
}

pub async fn strangers(cluster: &Cluster) -> Result<()> {
    let operator = leading(replica(cluster).await?).await?;
    let before = peak_memory(operator.pid)?;
    let create = async |number| {
        let pod = json!({"metadata": {"name": format!("stranger-{number}")}, "spec": scripted("")["template"]["spec"]});
        cluster
            .call("POST", "/api/v1/namespaces/default/pods", &pod)
            .await
            .map(drop)
    };
    stream::iter(0..10_000)
        .map(Ok)
        .try_for_each_concurrent(16, create)
        .await?;
    println!(
        "\npeak MiB before and after 10,000 Pods of others: {before:.1}, {:.1}",
        peak_memory(operator.pid)?
    );
    Ok(())
}
