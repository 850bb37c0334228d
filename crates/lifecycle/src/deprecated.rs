//! Names from earlier releases, kept so that code written against them still compiles.

use taskaction_api::{TaskActionStatus, Timestamp};

// Enums are re-exported, because their variants cannot be imported through a type alias.
#[deprecated(note = "renamed to `CreateOutcome`")]
pub use crate::CreateOutcome as Residue;
use crate::{ApiError, Cause, Fault, LOCAL_TARGET, Rule, Run, classify, reconcile::with_record_of};

#[deprecated(note = "renamed to `classify`")]
pub fn judge(error: &ApiError, rules: &[Rule]) -> Fault {
    classify(error, rules)
}

#[deprecated(note = "the controller restores a missing record itself")]
pub fn rebuilt(
    status: &TaskActionStatus,
    latest: &Run,
    stopped: bool,
    now: Timestamp,
) -> Option<TaskActionStatus> {
    let is_current =
        (latest.attempt, latest.launch) == (status.attempts.max(1), 0) && latest.target == LOCAL_TARGET;
    let is_missing = status.attempt_history.is_empty() && !status.is_final() && !is_current;
    with_record_of(status, latest, stopped, now).filter(|_| is_missing)
}

impl ApiError {
    #[deprecated(note = "renamed to `from_message`")]
    pub fn from_words(words: &str) -> Self {
        Self::from_message(words)
    }
}

impl Cause {
    #[deprecated(note = "use `ADMISSION_CHECKS`")]
    pub const GATES: [Self; 11] = first(Self::ADMISSION_CHECKS);
    #[deprecated(note = "use `SYSTEM_FAULTS`")]
    pub const FAULTS: [Self; 14] = first(Self::SYSTEM_FAULTS);
    #[deprecated(note = "use `WAIT_CAUSES`")]
    pub const WAITS: [Self; 11] = first(Self::WAIT_CAUSES);
}

/// The released lists are arrays, whose length is part of their type. New causes go at the end.
const fn first<const N: usize>(causes: &[Cause]) -> [Cause; N] {
    match causes.first_chunk() {
        Some(released) => *released,
        None => [Cause::UNKNOWN; N],
    }
}
