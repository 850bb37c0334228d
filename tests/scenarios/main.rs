//! The operator against a real API server. Each test has its own namespace, operator and fault
//! proxy, and ends with the checker. Run them with `make scenarios`.

mod answers;
mod arrays;
mod chart;
mod cli;
mod counter;
mod crashes;
mod denial;
mod edits;
mod faults;
mod flyte;
mod kubeconfigs;
mod leadership;
mod manifests;
mod monitoring;
mod on_a_node;
mod on_many_nodes;
mod ownership;
mod plugins;
mod process;
mod record;
mod release;
mod targets;
mod team;
mod tenants;
mod upgrade;
mod waiting;
mod workloads;

use anyhow::Context;
use taskaction_api::{ErrorKind, TaskActionStatus};
use taskaction_testbed::{process::run, repository, scenario::Scenario};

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

/// Runs the block of shell commands in a page of the manual that has these words, in one namespace.
async fn documented(scenario: &Scenario, page: &str, words: &str) -> anyhow::Result<String> {
    let page = std::fs::read_to_string(repository("docs").join(page))?;
    let block = page
        .split("```")
        .filter_map(|block| block.strip_prefix("sh"))
        .find(|block| block.contains(words));
    let commands = block
        .context("not in the manual")?
        .replace("--all-namespaces", &format!("-n {}", scenario.namespace));
    run(
        scenario
            .cluster
            .tool("bash")
            .args(["-euo", "pipefail", "-c", &commands]),
        "",
    )
    .await
}
