//! What a process has used, from Linux's `/proc`.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use taskaction_testbed::cluster::Cluster;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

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

/// What a process has resident, without the program's pages. Replicas share those, and the kernel may take idle ones back.
pub struct OwnMemory {
    process: u32,
    peak: watch::Receiver<f64>,
}

impl OwnMemory {
    /// The kernel keeps no peak of it, so it is sampled from now on.
    pub fn watch(process: u32) -> Self {
        let (highest, peak) = watch::channel(0.0_f64);
        tokio::spawn(async move {
            while let Ok(now) = memory(process, "RssAnon:") {
                highest.send_modify(|peak| *peak = peak.max(now));
                sleep(Duration::from_millis(100)).await;
            }
        });
        Self { process, peak }
    }

    pub fn describe(&self) -> Result<String> {
        Ok(format!(
            "own memory {:.1} MiB at its peak and {:.1} now, peak resident {:.1}",
            *self.peak.borrow(),
            memory(self.process, "RssAnon:")?,
            peak_memory(self.process)?
        ))
    }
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
