//! A call that failed, and what it means for the action.

use std::{fmt, time::Duration};

use taskaction_api::text;

use crate::{Cause, code};

/// What a failed call means for the action. The task's own failure is an [`crate::Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The server said no, and would again.
    Denied,
    /// We say no, and would again. The cause becomes the error's code.
    Invalid,
    /// There is no room yet.
    Wait,
    /// Something is broken, and may mend.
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

/// After a launch that failed: whether the workload may exist all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residue {
    /// It does not.
    None,
    /// This call made nothing, but an earlier one may have.
    OnlyEarlier,
    Possible,
}

/// A failed call, judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub verdict: Verdict,
    pub cause: Cause,
    pub message: String,
    /// For a wait: when to ask again, if nothing wakes the action sooner.
    pub retry_after: Option<Duration>,
    /// No other target is tried unless this is [`Residue::None`].
    pub residue: Residue,
}

impl Fault {
    pub fn new(verdict: Verdict, cause: Cause, message: impl AsRef<str>) -> Self {
        let message = text::capped(message.as_ref(), crate::status::MESSAGE_LIMIT);
        Self { verdict, cause, message, retry_after: None, residue: Residue::OnlyEarlier }
    }

    pub fn system(cause: Cause, message: impl AsRef<str>) -> Self {
        Self::new(Verdict::System, cause, message)
    }

    /// A spec that cannot work. The message should begin with the field's name.
    pub fn invalid_spec(message: impl AsRef<str>) -> Self {
        Self::new(Verdict::Invalid, Cause(code::INVALID_SPEC), message)
    }

    /// Whether another target could answer differently. The spec, the cache and the store are the
    /// same everywhere; a secret may be missing in one place.
    pub fn depends_on_target(&self) -> bool {
        (self.verdict != Verdict::Invalid || self.cause == Cause::SECRET_NOT_FOUND)
            && ![Cause::CACHE, Cause::STORAGE].contains(&self.cause)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}
