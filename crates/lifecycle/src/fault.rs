//! A call that failed, and what it means for the action.

use std::time::Duration;

use taskaction_api::text;

use crate::{Cause, code};

/// What a failed call means for the action. The task's own failure is an [`crate::Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The API server refused, and would refuse the same request again.
    Denied,
    /// The operator itself cannot run this spec. The cause becomes the error's code.
    Invalid,
    /// The request may pass later, as when a quota is full.
    Wait,
    /// Something in the cluster is broken, and may recover.
    System,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::Invalid => "invalid",
            Self::Wait => "wait",
            Self::System => "system",
        }
    }
}

/// After a launch that failed: whether the workload may have been created all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateOutcome {
    /// The workload is known not to exist.
    NotCreated,
    /// This request created nothing, but an earlier one for the same workload may have.
    OnlyIfEarlier,
    /// This request got no answer, and may have created the workload or may yet do so.
    Unknown,
}

/// A failed call, with its verdict.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub verdict: Verdict,
    pub cause: Cause,
    pub message: String,
    /// For a wait: when to ask again, if nothing wakes the action sooner.
    pub retry_after: Option<Duration>,
    /// Whether the workload may exist. No other target is tried unless this is [`CreateOutcome::NotCreated`].
    pub create_outcome: CreateOutcome,
}

impl Fault {
    pub fn new(verdict: Verdict, cause: Cause, message: impl AsRef<str>) -> Self {
        let message = text::capped(message.as_ref(), crate::status::MESSAGE_LIMIT);
        Self {
            verdict,
            cause,
            message,
            retry_after: None,
            create_outcome: CreateOutcome::OnlyIfEarlier,
        }
    }

    pub fn system(cause: Cause, message: impl AsRef<str>) -> Self {
        Self::new(Verdict::System, cause, message)
    }

    /// A spec that cannot work. The message should begin with the field's name.
    pub fn invalid_spec(message: impl AsRef<str>) -> Self {
        Self::new(Verdict::Invalid, Cause::Code(code::INVALID_SPEC), message)
    }

    /// Work that this installation cannot run. The message should say what an administrator can do.
    pub fn plugin_not_found(message: impl AsRef<str>) -> Self {
        Self::new(Verdict::Invalid, Cause::Code(code::PLUGIN_NOT_FOUND), message)
    }

    /// A refusal that may pass, and when to ask again if nothing wakes the action sooner.
    pub fn wait(cause: Cause, retry_after: Duration, message: impl AsRef<str>) -> Self {
        Self {
            retry_after: Some(retry_after),
            ..Self::new(Verdict::Wait, cause, message)
        }
    }

    /// The fault of a request that a launch needs first. Being throttled only delays that launch.
    pub fn before_a_launch(self) -> Self {
        let verdict = if self.cause == Cause::Throttled {
            Verdict::Wait
        } else {
            self.verdict
        };
        Self { verdict, ..self }
    }

    /// The same fault, where it is known that no workload exists.
    pub fn with_nothing_created(self) -> Self {
        Self {
            create_outcome: CreateOutcome::NotCreated,
            ..self
        }
    }

    /// Whether another target could answer differently. The spec, a cache of results and an object store are
    /// the same for every target, while a Secret may be missing on only one.
    pub fn depends_on_target(&self) -> bool {
        (self.verdict != Verdict::Invalid || self.cause == Cause::SecretNotFound)
            && ![Cause::Cache, Cause::Storage].contains(&self.cause)
    }
}
