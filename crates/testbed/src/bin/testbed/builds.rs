//! Several builds of the operator, in turn, to show a difference that is smaller than the one between two runs.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use taskaction_testbed::{cluster::Cluster, process::Signal, spec::scripted};

use crate::{
    bench::{OURS, leading, replica_of},
    burst::{self, Burst, CPU, SUSTAINED_RATE},
    load::{Kind, Load},
    usage::peak_memory,
};

pub async fn run(cluster: &Cluster) -> Result<()> {
    let paths =
        env::var_os("BUILDS").context("set BUILDS to the paths of the programs, with colons between them")?;
    let mut builds: Vec<(PathBuf, Vec<Burst>)> =
        env::split_paths(&paths).map(|path| (path, vec![])).collect();
    burst::prepare(cluster).await?;
    for contender in burst::turns(builds.len()) {
        let (program, bursts) = &mut builds[contender];
        let mut load = Load::new(cluster, Kind::Action).await?;
        let scope = format!("--namespace={}", load.namespace);
        let mut operator = leading(replica_of(program, cluster, &[&scope]).await?).await?;
        bursts.push(Burst::run(cluster, &mut load, &scripted("exit 0"), OURS, operator.pid).await?);
        eprintln!(
            "  {}: peak {:.1} MiB",
            program.display(),
            peak_memory(operator.pid)?
        );
        operator.stop(Signal::TERM).await?;
    }
    let ((_, first), others) = builds.split_first().context("BUILDS is empty")?;
    for (program, bursts) in others {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        burst::compare(&[CPU, SUSTAINED_RATE], [(&name, bursts), ("the first", first)]);
    }
    Ok(())
}
