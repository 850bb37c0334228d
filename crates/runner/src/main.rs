//! Process 1 of a Pod that runs several items of an array, in turn.
//!
//! `taskaction-runner install FOLDER` copies the program into a volume, and `unpack FOLDER` the files of `run --copy`.
//! Without arguments it runs the batch that its
//! environment describes. It uses no network: the operator learns its progress from the termination message.

mod batch;
mod expand;
mod marked_lines;
mod supervisor;
mod unpack;

use std::{
    env, fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::ExitCode,
};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot read the variables {0}_*, which the operator sets: {1}")]
    Variables(&'static str, serde_json::Error),
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
    #[error("usage: taskaction-runner [install FOLDER | unpack FOLDER]")]
    Usage,
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let result = match arguments.as_slice() {
        [] => batch::run(env::vars_os().collect()),
        [verb, folder] if verb == "install" => install(Path::new(folder))
            .map(|()| 0)
            .map_err(|error| Error::System("install itself", error)),
        [verb, folder] if verb == "unpack" => {
            unpack::into(Path::new(folder), env::vars_os().collect()).map(|()| 0)
        }
        _ => Err(Error::Usage),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "taskaction-runner: {error}");
        125
    }))
}

/// The task's container may run as any user.
fn install(folder: &Path) -> io::Result<()> {
    let program = folder.join("runner");
    fs::copy(env::current_exe()?, &program)?;
    fs::set_permissions(program, PermissionsExt::from_mode(0o755))?;
    // It stands in for the termination message, which a task may expect to be able to write.
    let unread = folder.join("unread-message");
    fs::write(&unread, "")?;
    fs::set_permissions(unread, PermissionsExt::from_mode(0o666))
}
