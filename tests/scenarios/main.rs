//! The operator against a real API server. Each test has its own namespace, operator and fault
//! proxy, and ends with the checker. Run them with `make scenarios`.

mod chart;
mod counter;
mod crashes;
mod denial;
mod faults;
mod leadership;
mod manifests;
mod on_a_node;
mod process;
mod waiting;
mod workloads;

use taskaction_api::{ErrorKind, TaskActionStatus};

type Test = anyhow::Result<()>;

/// Pauses of 0.2, 0.6 and 1.8 s.
const QUICK: &str = "--system-failure-backoff=200ms";

/// Attempts, system failures and relaunches.
fn counters(status: &TaskActionStatus) -> [i32; 3] {
    [status.attempts, status.system_failures, status.relaunches]
}

fn blame(status: &TaskActionStatus) -> Option<(ErrorKind, &str)> {
    let error = status.error_state.as_ref()?;
    Some((error.kind?, error.cause.as_deref().unwrap_or_default()))
}
