//! What ends an attempt or an action without success.

use std::borrow::Cow;

use taskaction_api::{ErrorKind, ErrorState, reason, text};

use crate::{Cause, Fault};

/// What ends an attempt or an action without success.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// `Cow::Borrowed` marks one of the operator's own codes, and `Cow::Owned` one that a task chose.
    pub code: Cow<'static, str>,
    pub kind: ErrorKind,
    pub cause: Option<Cause>,
    pub message: String,
    /// The reason on the final conditions, if this ends the action.
    pub reason: &'static str,
    /// Whether another attempt could go differently.
    pub retryable: bool,
    /// A container, and the memory that it should have in another attempt.
    pub needs_memory: Option<(String, String)>,
}

impl Failure {
    /// The task's own failure, which spends a retry.
    pub fn task(code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self {
            retryable: true,
            ..Self::permanent(code, message)
        }
    }

    /// The user's mistake, which no retry would mend.
    pub fn permanent(code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            kind: ErrorKind::User,
            cause: None,
            message: message.into(),
            reason: reason::PERMANENT_FAILURE,
            retryable: false,
            needs_memory: None,
        }
    }

    pub fn system(code: &'static str, cause: Cause, message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::System,
            cause: Some(cause),
            ..Self::permanent(code, message)
        }
    }

    pub fn with_reason(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    /// The code as a metric label: a code that a task chose could be any text, so all of those read `TaskError`.
    pub fn fixed_code(&self) -> &'static str {
        match self.code {
            Cow::Borrowed(code) => code,
            Cow::Owned(_) => "TaskError",
        }
    }

    /// The message, marked as the task's own words if it came with a code that the task chose.
    pub fn marked_message(&self) -> String {
        match self.code {
            Cow::Borrowed(_) => self.message.clone(),
            Cow::Owned(_) => format!("the task failed{}{}", text::TASKS_WORDS, self.message),
        }
    }

    pub(crate) fn to_state(&self, message_limit: usize) -> ErrorState {
        ErrorState {
            code: text::capped(&self.code, 256),
            kind: Some(self.kind),
            cause: self.cause.map(|cause| cause.to_string()),
            message: text::capped(&self.message, message_limit),
        }
    }
}

/// The failure for a spec that cannot be run. The fault's cause becomes the code.
impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::permanent(fault.cause.name(), fault.message)
    }
}
