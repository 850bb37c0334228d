//! What a task's `error.pb` says of its end.

use prost::Message;
use taskaction_api::ErrorKind;
use taskaction_lifecycle::{Failure, Outcome, code};

use crate::{
    messages::{
        brief,
        core::{ErrorDocument, container_error, execution_error},
    },
    storage::Content,
};

/// How often an attempt is run again because the task itself blames the system.
const MAX_RELAUNCHES: i32 = 3;

/// A parent passes these on from a child that has failed for good. Running it again would find the same child.
const FINAL_CODES: [&str; 4] = [
    code::MAX_SYSTEM_FAILURES_EXCEEDED,
    code::MAX_RELAUNCHES_EXCEEDED,
    code::TARGET_UNREACHABLE,
    code::WORKLOAD_UNCONFIRMED,
];

/// An SDK task that raises writes `error.pb` and exits 0, so the file overrides the exit code.
/// `launch` is how many workloads the attempt has had before this one. An error is the message of
/// an SDK that blames the system, and asks to be run again.
pub fn ending(error_file: &Content, of_the_pod: Outcome, launch: i32) -> Result<Outcome, String> {
    let failed = |code, message| Ok(Outcome::Failed(Failure::task(code, message)));
    let error = match error_file {
        Content::Absent => return Ok(of_the_pod),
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
            return failed(
                "ErrorFileBadFormat",
                format!("the task failed, and its error.pb {problem}"),
            );
        }
    };
    let retryable = error.kind() == container_error::Kind::Recoverable;
    let kind = if error.origin() == execution_error::ErrorKind::System {
        ErrorKind::System
    } else {
        ErrorKind::User
    };
    let may_pass = launch < MAX_RELAUNCHES && !FINAL_CODES.contains(&error.code.as_str());
    if retryable && kind == ErrorKind::System && may_pass {
        return Err(format!(
            "the task reported a system error{}{}: {}",
            taskaction_api::text::TASKS_WORDS,
            error.code,
            error.message
        ));
    }
    Ok(Outcome::Failed(Failure {
        kind,
        retryable,
        ..Failure::task(error.code, error.message)
    }))
}
