//! What a task's `error.pb` says of its end.

use prost::Message;
use taskaction_api::ErrorKind;
use taskaction_lifecycle::{Failure, Outcome};

use crate::{
    messages::{
        brief,
        core::{ErrorDocument, container_error, execution_error},
    },
    storage::Content,
};

pub enum Ending {
    Stands(Outcome),
    /// The SDK blames the system, and asks to be run again.
    SystemError(String),
}

/// An SDK task that raises writes `error.pb` and exits 0, so the file overrides the exit code.
pub fn ending(error_file: &Content, of_the_pod: Outcome) -> Ending {
    let failed = |code, message| Ending::Stands(Outcome::Failed(Failure::task(code, message)));
    let error = match error_file {
        Content::Absent => return Ending::Stands(of_the_pod),
        Content::TooLarge { limit_mib } => {
            return failed(
                "ErrorFileTooLarge",
                format!("the task failed, and its error.pb is larger than the limit of {limit_mib} MiB"),
            );
        }
        Content::Bytes(bytes) => ErrorDocument::decode(bytes.clone()).map_err(|error| brief(&error)),
    };
    let error = match error.and_then(|document| document.error.ok_or("holds no error".to_owned())) {
        Ok(error) => error,
        Err(problem) => {
            return failed("ErrorFileBadFormat", format!("the task failed, and its error.pb {problem}"));
        }
    };
    let retryable = error.kind() == container_error::Kind::Recoverable;
    let kind = if error.origin() == execution_error::ErrorKind::System {
        ErrorKind::System
    } else {
        ErrorKind::User
    };
    if retryable && kind == ErrorKind::System {
        return Ending::SystemError(format!("{}: {}", error.code, error.message));
    }
    Ending::Stands(Outcome::Failed(Failure { kind, retryable, ..Failure::task(error.code, error.message) }))
}
