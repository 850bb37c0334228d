//! How long work pauses when the leader goes.

use std::time::Duration;

use anyhow::Result;
use taskaction_testbed::{
    cluster::Cluster,
    process::{Operator, Signal, signal},
};
use tokio::time::{Instant, sleep};

use crate::{
    audit::Audit,
    bench::{OURS, replica},
    load::Load,
    usage::{OwnMemory, at_rest},
};

/// Each round starts a standby, ends the leader, and at once submits an action beside those of `load`. Returns the last leader.
pub async fn run(
    cluster: &Cluster,
    (mut leader, mut leaders_memory): (Operator, OwnMemory),
    load: &mut Load,
    rounds: usize,
) -> Result<Operator> {
    for (what, how) in [("a clean stop", Signal::TERM), ("a kill", Signal::KILL)].repeat(rounds) {
        let standby = replica(cluster).await?;
        let standbys_memory = OwnMemory::watch(standby.pid);
        at_rest(standby.pid).await?;
        // So that the rounds meet the Lease at different moments.
        sleep(Duration::from_millis(fastrand::u64(..2000))).await;
        println!("the leader: {}", leaders_memory.describe()?);
        println!("the standby: {}", standbys_memory.describe()?);
        let audit = Audit::from_now(cluster)?;
        let began = Instant::now();
        signal(leader.pid, how)?;
        load.run(1, "exit 0").await?;
        let paused = began.elapsed();
        leader.wait().await?;
        at_rest(standby.pid).await?;
        println!(
            "after {what}, the next action succeeded in {paused:.1?}; requests {:?}",
            audit.requests(OURS, None)?.counts
        );
        (leader, leaders_memory) = (standby, standbys_memory);
    }
    Ok(leader)
}
