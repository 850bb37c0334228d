//! `kubectl taskaction`: see TaskActions, steer them, and know beforehand what a cluster will say.
//!
//! Each command is one module. It talks only to the API server, as the user who runs it, and never to the
//! operator. `why` explains an action from its status. `preview` builds workloads with the controller's
//! own code, and submits them as dry runs.

mod abort;
mod arguments;
mod error;
mod follow;
mod logs;
mod manifests;
mod output;
mod pod_log;
mod pods;
mod preview;
mod retry;
mod run;
mod schema;
mod session;
mod signal;
mod why;

use clap::{CommandFactory, Parser};

use crate::{
    arguments::{Arguments, Command},
    error::Error,
    session::Session,
};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let code = match execute(Arguments::parse()).await {
        Ok(()) => 0,
        Err(error) => {
            output::note(&format!("error: {error}"));
            error.exit_code()
        }
    };
    // Returning would wait for an exec plugin that hangs.
    std::process::exit(code);
}

async fn execute(Arguments { global, command }: Arguments) -> Result<(), Error> {
    let session = Session::new(global).await;
    if matches!(command, Command::Run(_) | Command::Preview(_)) {
        output::fail_on_broken_pipe();
    }
    match command {
        Command::Preview(options) => preview::preview(&session, options).await,
        Command::Run(options) => run::run(&session, *options).await,
        Command::Why { name: Some(name), .. } => why::one(&session, &name).await,
        Command::Why { name: None, all_namespaces } => why::many(&session, all_namespaces).await,
        Command::Logs { name, follow, attempt } => logs::logs(&session, &name, follow, attempt).await,
        Command::Retry { name, selector } => retry::retry(&session, name, selector).await,
        Command::Abort { name } => abort::abort(&session, &name).await,
        Command::Signal { name, value } => signal::signal(&session, &name, &value).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kubectl-taskaction", &mut script);
            output::write(&script);
            Ok(())
        }
    }
}
