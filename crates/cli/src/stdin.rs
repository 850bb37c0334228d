//! A task never gets our standard input, which somebody who pipes into `run` must be told.

use std::io;

use rustix::fs::{FileType, fstat};

use crate::{Error, output};

const NOT_PASSED_ON: &str = "standard input is not passed on to the task";
/// Without arguments, these read their program from standard input.
const INTERPRETERS: [&str; 12] = [
    "sh", "ash", "bash", "dash", "zsh", "python", "python3", "node", "perl", "ruby", "lua", "Rscript",
];

/// Refuses a command that would read its program from a pipe or a file, and so would succeed without doing anything.
pub fn refuse_if_needed(command: &[String]) -> Result<(), Error> {
    let Some((program, arguments)) = command.split_first() else {
        return Ok(());
    };
    let reads_its_program = INTERPRETERS.contains(&program.rsplit('/').next().unwrap_or_default())
        && arguments
            .iter()
            .all(|argument| argument.starts_with('-') && !argument.starts_with("--"));
    let kind = fstat(io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    if reads_its_program
        && matches!(
            kind,
            Ok(FileType::Fifo | FileType::RegularFile | FileType::Socket)
        )
    {
        return Err(Error::Input(format!(
            "{NOT_PASSED_ON}; give {program} its script as an argument, as with -c"
        )));
    }
    Ok(())
}

/// Only a warning, since the input may be meant for a shell loop around us.
pub fn warn_if_unread() {
    if rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0) {
        output::note(&format!("warning: {NOT_PASSED_ON}"));
    }
}
