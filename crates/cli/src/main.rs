//! `kubectl taskaction`: see TaskActions, steer them, and know beforehand what a cluster will say.
//!
//! Each command is one module. It talks to the API server and the archive, as the user who runs it, and never to the
//! operator. `why` explains an action from its status. `preview` builds workloads with the controller's
//! own code, and submits them as dry runs.

mod archived;
mod arguments;
mod array;
mod changes;
mod complete;
mod convert;
mod debug;
mod error;
mod exec;
mod follow;
mod history;
mod installed;
mod items_file;
mod label_selector;
mod last_lines;
mod logs;
mod manifests;
mod output;
mod overrides;
mod pod_log;
mod pods;
mod preview;
mod progress;
mod release;
mod results;
mod retry;
mod run;
mod schema;
mod selection;
mod session;
mod signal;
mod site;
mod stdin;
mod steer;
mod tally;
mod wait;
mod why;

use clap::{CommandFactory, Parser};

use crate::{
    arguments::{Arguments, Command, Format},
    error::Error,
    session::Session,
    steer::Steer,
};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let code = match Box::pin(execute(Arguments::parse())).await {
        Ok(()) => 0,
        Err(error) => {
            if !matches!(error, Error::OfTheCommand(_)) {
                output::note(&format!("error: {error}"));
            }
            error.exit_code()
        }
    };
    // Returning would wait for an exec plugin that hangs.
    std::process::exit(code);
}

async fn execute(Arguments { global, command }: Arguments) -> Result<(), Error> {
    let session = Session::new(global);
    dispatch(&session, command).await?;
    match session.undecodable.get() {
        0 => Ok(()),
        count => Err(Error::Failed(format!(
            "{count} of the selected actions were skipped"
        ))),
    }
}

async fn dispatch(session: &Session, command: Command) -> Result<(), Error> {
    if matches!(command, Command::Run(_) | Command::Preview(_) | Command::Wait(_)) {
        output::fail_on_broken_pipe();
    }
    if matches!(session.format, Some(Format::Csv)) && !matches!(command, Command::Results(_)) {
        return Err(Error::Input("-o csv is only for `results`".to_owned()));
    }
    match command {
        Command::Results(options) => results::results(session, &options).await,
        Command::History(options) => history::history(session, &options).await,
        Command::Preview(options) => preview::preview(session, options).await,
        Command::Run(options) => run::run(session, *options).await,
        Command::Wait(options) => wait::wait(session, &options).await,
        Command::Why { selection, .. } if !selection.names.is_empty() => {
            why::named(session, &selection).await
        }
        Command::Why {
            selection,
            all_namespaces,
        } => why::many(session, selection.selector.as_deref(), all_namespaces).await,
        Command::Exec(options) => exec::exec(session, &options).await,
        Command::Debug(options) => Box::pin(debug::debug(session, &options)).await,
        Command::Logs(options) => logs::logs(session, &options).await,
        Command::Retry(options) => retry::retry(session, &options).await,
        Command::Abort(selection) => steer::selected(session, &selection, Steer::Abort).await,
        Command::Suspend(selection) => steer::selected(session, &selection, Steer::Suspend).await,
        Command::Resume(selection) => steer::selected(session, &selection, Steer::Resume).await,
        Command::Release(options) => release::release(session, &options).await,
        Command::Convert { files } => convert::convert(session, &files),
        Command::Complete { words } => {
            complete::complete(&words).await;
            Ok(())
        }
        Command::Signal { name, value } => signal::signal(session, &name, &value).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut Arguments::command(),
                "kubectl-taskaction",
                &mut script,
            );
            output::write(&script);
            Ok(())
        }
    }
}
