//! `kubectl taskaction`.

mod preview;
mod sets;
mod steering;
mod templates;

use anyhow::Result;
use taskaction_testbed::{
    process::{built, output},
    repository,
    scenario::Scenario,
};
use tokio::process::Command;

#[derive(Debug)]
pub struct Said {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// In the repository's root, with a kubeconfig of the caller's choice.
pub async fn plugin(
    kubeconfig: impl AsRef<std::ffi::OsStr>,
    arguments: &[&str],
    input: &[u8],
) -> Result<Said> {
    said(
        Command::new(built("kubectl-taskaction")?),
        kubeconfig,
        arguments,
        input,
    )
    .await
}

async fn said(
    mut command: Command,
    kubeconfig: impl AsRef<std::ffi::OsStr>,
    arguments: &[&str],
    input: &[u8],
) -> Result<Said> {
    let done = output(
        command
            .args(arguments)
            .env("KUBECONFIG", kubeconfig)
            .current_dir(repository("")),
        input,
    )
    .await?;
    Ok(Said {
        code: done.status.code().unwrap_or(-1),
        out: String::from_utf8(done.stdout)?,
        err: String::from_utf8(done.stderr)?,
    })
}

/// `arguments` are split at spaces, and must end in this exit code.
pub async fn taskaction(scenario: &Scenario, code: i32, arguments: &str, input: &str) -> Result<Said> {
    let arguments: Vec<_> = ["-n", &scenario.namespace]
        .into_iter()
        .chain(arguments.split(' '))
        .collect();
    let mut command = Command::new(built("kubectl-taskaction")?);
    command.envs(scenario.env.clone());
    let said = said(
        command,
        scenario.cluster.kubeconfig(),
        &arguments,
        input.as_bytes(),
    )
    .await?;
    anyhow::ensure!(said.code == code, "{arguments:?}: {said:?}");
    Ok(said)
}

/// A program that has the plugin on its `PATH`, and the scenario's namespace as its context's.
pub fn with_plugin(scenario: &Scenario, program: impl AsRef<std::path::Path>) -> Result<Command> {
    let context = serde_json::json!({"cluster": "testbed", "user": "admin", "namespace": scenario.namespace});
    let own =
        serde_json::json!({"contexts": [{"name": "own", "context": context}], "current-context": "own"});
    let kubeconfigs = format!(
        "{}:{}",
        scenario.write("context", &own)?,
        scenario.cluster.kubeconfig().display()
    );
    let path = format!(
        "{}:{}",
        built("kubectl-taskaction")?.with_file_name("").display(),
        std::env::var("PATH")?
    );
    let mut command = scenario.cluster.tool(program);
    command
        .env("KUBECONFIG", kubeconfigs)
        .env("PATH", path)
        .envs(scenario.env.clone());
    Ok(command)
}
