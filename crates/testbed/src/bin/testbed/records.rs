//! What the archive and a webhook cost, and how reading the archive grows with it.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use serde_json::json;
use taskaction_api::Timestamp;
use taskaction_archive::{Archive, Location, layout};
use taskaction_record::Record;
use taskaction_testbed::{
    cluster::Cluster,
    kubelet_logs,
    process::{self, Signal, built},
    receiver::Receiver,
    spec::{Edit, scripted},
    wait::until,
};
use tokio::time::{Instant, sleep};

use crate::{
    bench::{OURS, compare, leading, replica_with},
    burst::{self, Burst, CPU, RATE, REQUESTS, SUSTAINED_RATE, TASKS},
    load::{Kind, Load},
    usage::peak_memory,
};

pub async fn run(cluster: &Cluster) -> Result<()> {
    let _kubelet = kubelet_logs::start(cluster).await?;
    cluster
        .kubectl("create clusterrole logs --verb=get --resource=pods/log")
        .await?;
    cluster
        .kubectl(
            "create clusterrolebinding logs --clusterrole=logs --serviceaccount=default:taskaction-operator",
        )
        .await?;
    let (folder, receiver) = (tempfile::tempdir()?, Receiver::start().await?);
    let url = format!("file://{}", folder.path().display());
    let archive = url.parse::<Location>().map_err(anyhow::Error::msg)?.open()?;
    let config = cluster.folder.join("sinks.json");
    fs::write(
        &config,
        json!({"archive": {"url": url}, "notify": [{"url": receiver.url()}]}).to_string(),
    )?;
    let with_sinks = format!("--config={}", config.display());
    let spec = scripted("exit 0").with("template.spec.nodeName", kubelet_logs::NODE);
    burst::prepare(cluster).await?;
    let mut bursts = [vec![], vec![], vec![]];
    for contender in burst::turns(3) {
        let (has_sinks, has_policy) = (contender > 0, contender == 2);
        let flags = Vec::from_iter(has_sinks.then_some(with_sinks.as_str()));
        let mut operator = leading(replica_with(cluster, &flags).await?).await?;
        let mut load = Load::new(cluster, Kind::Action).await?;
        if has_policy {
            cluster.install_record_policy(&load.namespace).await?;
        }
        let heard = receiver.taken().len();
        bursts[contender].push(Burst::run(cluster, &mut load, &spec, OURS, operator.pid).await?);
        let counts = [
            archive.history(&load.namespace).count().await,
            receiver.taken().len() - heard,
        ];
        ensure!(
            !has_sinks || counts == [TASKS; 2],
            "a record is missing, or was sent twice"
        );
        operator.stop(Signal::TERM).await?;
        cluster
            .kubectl("delete mutatingadmissionpolicybindings,mutatingadmissionpolicies --all")
            .await?;
    }
    let [no_sink, without_policy, with_policy] = &bursts;
    for sinks in [("sinks", &without_policy[..]), ("sinks, policy", with_policy)] {
        burst::compare(
            &[RATE, SUSTAINED_RATE, REQUESTS, CPU],
            [sinks, ("no sink", no_sink)],
        );
    }
    let model = long_log(cluster, &with_sinks, &archive, folder.path()).await?;
    reading(cluster, model).await
}

/// Returns the action's record.
async fn long_log(cluster: &Cluster, flag: &str, archive: &Archive, folder: &Path) -> Result<Record> {
    let operator = leading(replica_with(cluster, &[flag]).await?).await?;
    let spec = scripted("exit 0").with("template.spec.nodeName", kubelet_logs::NODE);
    let mut peaks = Vec::new();
    let mut namespace = String::new();
    for container in ["main", kubelet_logs::TALKATIVE] {
        let mut load = Load::new(cluster, Kind::Action).await?;
        load.run_spec(
            1,
            &spec.clone().with("template.spec.containers.0.name", container),
            "Completed",
        )
        .await?;
        until("it is archived", || {
            folder.join(&load.namespace).join("time").exists()
        })
        .await?;
        peaks.push(peak_memory(operator.pid)?);
        namespace = load.namespace;
    }
    sleep(Duration::from_secs(1)).await;
    let record = archive
        .read(
            archive
                .runs_of(&namespace, "task-0")
                .await?
                .first()
                .context("no record")?,
        )
        .await?;
    println!(
        "peak MiB after a log of one line, and after one of 1 GiB: {peaks:.1?}; {}",
        json!(record.attempts[0].logs)
    );
    Ok(record)
}

/// One record for each half minute, and 50 for each name. All but the newest files are links, which spares the disk.
async fn reading(cluster: &Cluster, model: Record) -> Result<()> {
    let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
    for (folder, count) in folders.iter().zip([1000, 1_000_000]) {
        let mut originals = [Path::new("").to_owned(), Path::new("").to_owned()];
        for number in 0..count {
            let time = Timestamp::from_second(model.finished_at.as_second() - 30 * number)?;
            let record = Record {
                name: format!("task-{}", number / 50),
                uid: format!("uid-{number}"),
                created_at: time,
                finished_at: time,
                ..model.clone()
            };
            for (key, original) in [layout::by_time(&record), layout::by_name(&record)]
                .iter()
                .zip(&mut originals)
            {
                let path = folder.path().join(key.as_ref());
                fs::create_dir_all(path.parent().context("no folder")?)?;
                if number < 1000 || number % 10_000 == 0 {
                    fs::write(&path, record.to_json())?;
                    *original = path;
                } else {
                    fs::hard_link(&original, path)?;
                }
            }
        }
    }
    println!(
        "{:<36}{:>10}{:>16}{:>8}",
        "median, among records", "1,000,000", "1,000", "ratio"
    );
    for (command, words) in [("history", "task-0 "), ("why task-7", "from the archive")] {
        let mut times = [vec![], vec![]];
        for _ in 0..15 {
            for (folder, times) in folders.iter().rev().zip(&mut times) {
                let mut plugin = cluster.tool(built("kubectl-taskaction")?);
                plugin
                    .args(command.split(' '))
                    .args(["-n", &model.namespace])
                    .arg(format!("--archive=file://{}", folder.path().display()));
                let began = Instant::now();
                ensure!(process::run(&mut plugin, "").await?.contains(words));
                times.push(began.elapsed().as_secs_f64() * 1000.0);
            }
        }
        compare(&format!("{command}, ms"), times);
    }
    Ok(())
}
