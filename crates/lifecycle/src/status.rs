//! Edits to a status. Every text and list is capped here, so that the final write always fits in etcd.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use taskaction_api::{AttemptRecord, Phase, PhaseTransition, TaskActionStatus, Timestamp, condition, text};

/// Bytes of a current message, and of one kept as history.
pub(crate) const MESSAGE_LIMIT: usize = 8192;
pub(crate) const HISTORY_MESSAGE_LIMIT: usize = 1024;
const PHASE_HISTORY_LIMIT: usize = 32;
const ATTEMPT_HISTORY_LIMIT: usize = 16;

/// Keeps the transition time if `is_true` has not changed.
pub(crate) fn set_condition(
    status: &mut TaskActionStatus,
    kind: &str,
    is_true: bool,
    (reason, message): (&str, &str),
    now: Timestamp,
) {
    let mut new = Condition {
        type_: kind.to_owned(),
        status: if is_true { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message: text::capped(message, MESSAGE_LIMIT),
        last_transition_time: whole_seconds(now),
        observed_generation: None,
    };
    match status.conditions.iter_mut().find(|old| old.type_ == kind) {
        Some(old) => {
            if old.status == new.status {
                new.last_transition_time = old.last_transition_time.clone();
            }
            *old = new;
        }
        None => status.conditions.push(new),
    }
}

pub(crate) fn set_phase(
    status: &mut TaskActionStatus,
    phase: Phase,
    reason: &str,
    message: &str,
    now: Timestamp,
) {
    let message = text::capped(message, MESSAGE_LIMIT);
    if status.plugin_phase.as_deref() != Some(phase.as_str()) {
        status.plugin_phase = Some(phase.as_str().to_owned());
        status.plugin_phase_version = 0;
    } else if status.message() != message {
        status.plugin_phase_version = status.plugin_phase_version.saturating_add(1);
    }
    set_progress(status, Phase::ACTIVE.contains(&phase), (reason, &message), now);
}

/// Sets the `Progressing` condition, and notes a new reason in the history.
pub(crate) fn set_progress(
    status: &mut TaskActionStatus,
    active: bool,
    (reason, message): (&str, &str),
    now: Timestamp,
) {
    set_condition(status, condition::PROGRESSING, active, (reason, message), now);
    if status
        .phase_history
        .last()
        .is_none_or(|last| last.phase != reason)
    {
        let transition = PhaseTransition {
            phase: reason.to_owned(),
            occurred_at: whole_seconds(now),
            message: text::capped(message, HISTORY_MESSAGE_LIMIT),
        };
        push_capped(&mut status.phase_history, transition, PHASE_HISTORY_LIMIT);
    }
}

pub(crate) fn push_record(status: &mut TaskActionStatus, record: AttemptRecord) {
    status.attempt_history.push(record);
    keep_latest_records(status, ATTEMPT_HISTORY_LIMIT);
}

fn keep_latest_records(status: &mut TaskActionStatus, count: usize) {
    let dropped = status
        .attempt_history
        .drain(..status.attempt_history.len().saturating_sub(count));
    status.unlisted_usage = status.unlisted_usage + dropped.map(|record| record.usage(None)).sum();
}

/// Whether an earlier reconcile has accepted the action's spec. From then on, an edit of the spec or of
/// the operator's settings must not fail work that has started.
pub fn is_accepted(status: &TaskActionStatus) -> bool {
    !status.conditions.is_empty()
}

/// Whether the change from `old` to `new` is only progress that would be observed again after a crash.
/// Such a write may be delayed and merged with the next. Any other must be stored before we go on.
pub(crate) fn is_routine(old: &TaskActionStatus, new: &TaskActionStatus) -> bool {
    let stopping =
        |status: &TaskActionStatus| status.attempt_history.last().is_some_and(|last| last.stopping);
    let counters =
        |status: &TaskActionStatus| (status.attempts.max(1), status.system_failures, status.relaunches);
    // The Pods from which these were learnt may be gone in a moment.
    let findings = |status: &TaskActionStatus| {
        let findings = status
            .attempt_history
            .last()
            .and_then(|last| last.members.clone())
            .unwrap_or_default();
        (findings.loss, findings.failure, findings.killed)
    };
    new.attempt_history
        .last()
        .is_some_and(|last| last.finished_at.is_none() && last.handle.is_none())
        && old
            .attempt_history
            .last()
            .zip(new.attempt_history.last())
            .is_none_or(|(old, new)| old.workload != new.workload || old.uid.is_none() || old.uid == new.uid)
        && !new.is_final()
        && new.waiting.is_none()
        && !stopping(old)
        && counters(old) == counters(new)
        && findings(old) == findings(new)
        && old.array == new.array
}

/// `status` without its histories and with short messages, for an action that is near etcd's size limit.
pub fn abridged(status: &TaskActionStatus) -> TaskActionStatus {
    let mut short = status.clone();
    short.phase_history.clear();
    keep_latest_records(&mut short, 1);
    for findings in short
        .attempt_history
        .iter_mut()
        .filter_map(|record| record.members.as_deref_mut())
    {
        for incident in findings
            .loss
            .iter_mut()
            .chain(&mut findings.failure)
            .chain(&mut findings.killed)
        {
            incident.message = text::capped(&incident.message, 128);
        }
    }
    let errors = short
        .attempt_history
        .iter_mut()
        .filter_map(|record| record.error.as_mut());
    let errors = errors
        .chain(&mut short.error_state)
        .map(|error| &mut error.message);
    let errors = errors.chain(short.targets_tried.iter_mut().map(|tried| &mut tried.message));
    for message in errors.chain(
        short
            .conditions
            .iter_mut()
            .map(|condition| &mut condition.message),
    ) {
        *message = text::capped(message, 128);
    }
    short
}

fn push_capped<T>(list: &mut Vec<T>, item: T, limit: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(limit));
}

/// Conditions are stored in whole seconds. Rounding here lets a stored status equal the decided one.
pub(crate) fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
