//! What a process has used, from Linux's `/proc`.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use taskaction_testbed::cluster::Cluster;
use tokio::time::{Instant, sleep};

pub fn cpu(process: u32) -> Result<Duration> {
    let mut nanoseconds = 0;
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += statistics.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanoseconds))
}

/// The most that it has had resident, in MiB.
pub fn peak_memory(process: u32) -> Result<f64> {
    memory(process, "VmHWM:")
}

/// What it has resident now, in MiB, without the program's pages. Replicas share those, and the kernel may take idle ones back.
pub fn own_memory(process: u32) -> Result<f64> {
    memory(process, "RssAnon:")
}

fn memory(process: u32, field: &'static str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .context(field)?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

/// Waits until the process has used next to no CPU for a while, and returns when that began.
pub async fn at_rest(process: u32) -> Result<Instant> {
    let mut used = Duration::MAX;
    let mut since = Instant::now();
    while cpu(process)?.abs_diff(used) > Duration::from_millis(50) {
        (used, since) = (cpu(process)?, Instant::now());
        sleep(Duration::from_secs(5)).await;
    }
    Ok(since)
}

/// Waits until the API server and a controller have been nearly idle for longer than it pauses between two steps of a task.
pub async fn quiet(cluster: &Cluster, controller: u32) -> Result<()> {
    let server = cluster.pid_of("kube-apiserver")?;
    let used = || anyhow::Ok(cpu(server)? + cpu(controller)?);
    let mut quiet_seconds = 0;
    while quiet_seconds < 2 {
        let before = used()?;
        sleep(Duration::from_secs(1)).await;
        let is_quiet = used()?.saturating_sub(before) < Duration::from_millis(100);
        quiet_seconds = if is_quiet { quiet_seconds + 1 } else { 0 };
    }
    Ok(())
}
