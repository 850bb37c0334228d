//! Tells people what happened: in the log, in metrics and, for a problem, in an Event.

use taskaction_api::{TaskActionStatus, condition, reason};
use taskaction_lifecycle::{Cause, Fault, Note, code};

use super::Reconciler;
use crate::{UPDATE_REFUSED, action::Action};

impl Reconciler {
    pub(super) fn report(&self, action: &Action, plugin: &'static str, note: &Note) {
        let metrics = &self.metrics;
        match note {
            Note::Waiting { cause, message } => {
                tracing::info!(%cause, why = message, "waiting");
                if !cause.is_routine() {
                    self.events.warn(action, cause.name(), message);
                }
            }
            Note::Started { queued_for } => metrics.start_seconds.observe(queued_for.as_secs_f64()),
            Note::SystemFailure { cause, message } => {
                tracing::warn!(%cause, error = message, "system failure");
                metrics.system_failures.count([("plugin", plugin), ("cause", cause.name())]);
                self.events.warn(action, "SystemFailure", message);
            }
            Note::FailedOver { target, cause, message } => {
                tracing::info!(from = target, %cause, why = message, "trying the next target");
                metrics.failovers.count([("target", target.clone()), ("cause", cause.to_string())]);
                self.events.warn(action, "FailedOver", &format!("{target}: {message}"));
            }
            Note::CounterReset => {
                metrics.counter_resets.inc();
            }
            Note::Retrying(failure) => {
                tracing::info!(code = &*failure.code, "retrying");
                metrics.retries.count([("code", failure.fixed_code())]);
                self.events.warn(action, "AttemptFailed", &failure.message);
            }
            Note::Succeeded => {
                tracing::info!("succeeded");
                metrics.finished.count([("outcome", "succeeded"), ("code", "")]);
                metrics.count_end_in(&action.key.namespace, reason::COMPLETED, "");
            }
            Note::Failed(failure) => {
                // The message may hold a task's output, which is not for the operator's log.
                tracing::info!(
                    code = &*failure.code,
                    cause = failure.cause.map(|cause| cause.name()),
                    "failed"
                );
                let outcome = if failure.reason == reason::ABORTED { "aborted" } else { "failed" };
                metrics.finished.count([("outcome", outcome), ("code", failure.fixed_code())]);
                metrics.count_end_in(&action.key.namespace, failure.reason, failure.fixed_code());
                if let Some(check) = failure.cause.filter(|_| failure.code == code::ADMISSION_DENIED) {
                    metrics.denials.count([("cause", check.name())]);
                }
                if failure.reason != reason::ABORTED {
                    self.events.warn(action, failure.fixed_code(), &failure.message);
                }
            }
        }
    }

    pub(super) fn report_run_time(&self, old: &TaskActionStatus, new: &TaskActionStatus) {
        let last = new.attempt_history.last().filter(|_| new.is_final() && !old.is_final());
        if let Some((start, end)) =
            last.and_then(|record| record.started_at.as_ref().zip(record.finished_at.as_ref()))
        {
            self.metrics.run_seconds.observe(end.0.duration_since(start.0).as_secs_f64().max(0.0));
        }
    }

    pub(super) fn report_ignored_field(
        &self,
        action: &Action,
        old: &TaskActionStatus,
        new: &TaskActionStatus,
    ) {
        let [old, new] =
            [old, new].map(|status| status.true_condition(condition::FIELD_IGNORED).map(|it| &it.message));
        if let Some(message) = new.filter(|_| new != old) {
            self.events.warn(action, condition::FIELD_IGNORED, message);
        }
    }

    pub(super) fn report_frontends_warning(&self, action: &Action, stored: &TaskActionStatus) {
        let warning =
            action.frontend(&self.targets).and_then(|(frontend, written)| frontend.warning(&written, stored));
        if let Some((reason, message)) = warning {
            tracing::warn!(reason, "{message}");
            self.events.warn(action, reason, &message);
        }
    }

    pub(super) fn report_undecodable(&self, action: &Action, problem: &str) {
        tracing::error!(error = problem, "cannot decode the action; delete it or mend its status");
        self.events.warn(action, "Undecodable", problem);
    }

    /// Status cannot say that it cannot be written, so an Event does.
    pub(super) fn report_refused_update(&self, action: &Action, refusal: &Fault, earlier_errors: usize) {
        // An Event would only add to the load of a server that is struggling.
        let is_overload = [Cause::Throttled, Cause::ServerError].contains(&refusal.cause);
        if !is_overload && deserves_an_event(earlier_errors) {
            self.events.warn(
                action,
                UPDATE_REFUSED,
                &format!("cannot update the action, and will try again: {refusal}"),
            );
        }
    }

    pub(super) fn report_refused_cleanup(
        &self,
        action: Option<&Action>,
        workload: &str,
        refusal: &Fault,
        earlier_errors: usize,
    ) {
        self.metrics.cleanup_failures.count([("cause", refusal.cause.name())]);
        if let Some(action) = action.filter(|_| deserves_an_event(earlier_errors)) {
            let message = format!("cannot stop or release {workload}, and will try again: {refusal}");
            self.events.warn(action, "CleanupFailed", &message);
        }
    }
}

/// The retries never end, so only the 1st, 2nd, 4th, 8th and so on get an Event. From the 64th on there is
/// one about every half hour, which is before the API server discards the last.
fn deserves_an_event(earlier_errors: usize) -> bool {
    let count = earlier_errors.saturating_add(1);
    count.is_power_of_two() || count.is_multiple_of(64)
}
