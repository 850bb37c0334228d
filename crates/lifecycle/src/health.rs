//! The parts of a status that kstatus reads, and with it `helm --wait` and Flux.
//!
//! kstatus takes an object for healthy unless its `observedGeneration` is behind, or one of the conditions
//! `Reconciling` and `Stalled` is true. The CRD's default covers an action that we have not seen yet.

use taskaction_api::{TaskActionStatus, Timestamp, condition, text};

use crate::status::{HISTORY_MESSAGE_LIMIT, set_condition};

/// Derives `Reconciling` and `Stalled` from the other conditions. Each is present only while it is true.
pub(crate) fn set_conditions(status: &mut TaskActionStatus, now: Timestamp) {
    if let Some(failed) = status.true_condition(condition::FAILED).cloned() {
        let message = text::capped(&failed.message, HISTORY_MESSAGE_LIMIT);
        set_condition(
            status,
            condition::STALLED,
            true,
            (&failed.reason, &message),
            failed.last_transition_time.0,
        );
    }
    if status.is_final() {
        status.conditions.retain(|it| it.type_ != condition::RECONCILING);
    } else if !status.conditions.is_empty() {
        set_condition(
            status,
            condition::RECONCILING,
            true,
            (condition::PROGRESSING, ""),
            now,
        );
    }
}

/// Notes that `status` answers this generation of the spec, unless it says nothing yet.
pub(crate) fn refresh_health(status: &mut TaskActionStatus, generation: i64) {
    if !status.conditions.is_empty() {
        status.observed_generation = Some(generation);
    }
    if let Some(finished_at) = status.finished_at() {
        set_conditions(status, finished_at);
    }
}

/// Whether kstatus would misread this final status.
pub(crate) fn has_stale_health(status: &TaskActionStatus, generation: i64) -> bool {
    status
        .observed_generation
        .is_some_and(|observed| observed != generation)
        || status.true_condition(condition::RECONCILING).is_some()
        || (status.true_condition(condition::FAILED).is_some()
            && status.true_condition(condition::STALLED).is_none())
}
