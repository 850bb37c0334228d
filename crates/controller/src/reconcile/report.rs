//! Tells people what happened: in the log, in metrics and, for a problem, in an Event.

use std::sync::Arc;

use taskaction_api::{TaskActionStatus, UPDATE_REFUSED, condition, reason, text::without_tasks_words};
use taskaction_cluster::RawObject;
use taskaction_lifecycle::{Cause, Fault, Note, code};
use taskaction_record::Record;
use taskaction_translate::decode_part;

use super::Reconcile;

/// The label `plugin` in metrics, for an action that no plugin was asked about.
const NO_PLUGIN: &str = "none";

impl Reconcile<'_> {
    /// `new` has been stored in place of `old`.
    pub fn report_change(&self, old: &TaskActionStatus, new: &TaskActionStatus, notes: &[Note]) {
        let [ignored_before, ignored] = [old, new].map(|status| {
            status
                .true_condition(condition::FIELD_IGNORED)
                .map(|it| &it.message)
        });
        if let Some(message) = ignored.filter(|_| ignored != ignored_before) {
            self.warn(condition::FIELD_IGNORED, message);
        }
        let last = new
            .attempt_history
            .last()
            .filter(|_| new.is_final() && !old.is_final());
        if let Some((start, end)) = last.and_then(|it| it.started_at.as_ref().zip(it.finished_at.as_ref())) {
            self.reconciler
                .metrics
                .run_seconds
                .observe(end.0.duration_since(start.0).as_secs_f64().max(0.0));
        }
        if self.version.as_ref().is_some_and(|action| action.is_array) {
            self.reconciler
                .metrics
                .count_items(old.array.as_deref(), new.array.as_deref());
        } else {
            let added = new
                .usage(None)
                .with(old.usage(None), |new, old| new.saturating_sub(old).max(0));
            self.reconciler.metrics.count_usage(&self.key.namespace, added);
        }
        for note in notes {
            self.report(note);
        }
    }

    /// `object` is the action with its end, which has just been stored.
    pub fn report_record(&self, object: &RawObject) {
        let Some(record) = object.parse().ok().and_then(Record::of).map(Arc::new) else {
            return;
        };
        tracing::info!(record = %record.to_json(), "ended");
        self.handlers
            .sinks
            .iter()
            .for_each(|sink| sink.take_record(&record));
    }

    fn report(&self, note: &Note) {
        let metrics = &self.reconciler.metrics;
        let plugin = self
            .task
            .iter()
            .flatten()
            .next()
            .map_or(NO_PLUGIN, |(_, plugin)| plugin.name());
        let is_a_child = self
            .version
            .as_ref()
            .is_some_and(|action| action.array().is_some());
        match note {
            // Its array counts its items, and gives one warning for all.
            Note::Succeeded | Note::Failed(_) if is_a_child => {}
            Note::Waiting { cause, message } => {
                tracing::info!(%cause, why = without_tasks_words(message), "waiting");
                if !cause.is_routine() {
                    self.warn(cause.name(), message);
                }
            }
            Note::Started { queued_for } => metrics.start_seconds.observe(queued_for.as_secs_f64()),
            Note::SystemFailure { cause, message } => {
                tracing::warn!(%cause, error = without_tasks_words(message), "system failure");
                metrics
                    .system_failures
                    .count([("plugin", plugin), ("cause", cause.name())]);
                self.warn("SystemFailure", message);
            }
            Note::FailedOver {
                target,
                cause,
                message,
            } => {
                tracing::info!(from = target, %cause, why = without_tasks_words(message), "trying the next target");
                metrics
                    .failovers
                    .count([("target", target.clone()), ("cause", cause.to_string())]);
                self.warn("FailedOver", &format!("{target}: {message}"));
            }
            Note::CounterReset => {
                metrics.counter_resets.inc();
            }
            Note::Retrying(failure) => {
                tracing::info!(code = &*failure.code, "retrying");
                metrics.retries.count([("code", failure.fixed_code())]);
                self.warn("AttemptFailed", &failure.marked_message());
            }
            Note::Succeeded => {
                metrics.finished.count([("outcome", "succeeded"), ("code", "")]);
                metrics.count_end_in(&self.key.namespace, reason::COMPLETED, "");
            }
            Note::Failed(failure) => {
                // The message may hold a task's output, which is not for the operator's log.
                tracing::info!(
                    code = &*failure.code,
                    cause = failure.cause.map(Cause::name),
                    "failed"
                );
                let outcome = if failure.reason == reason::ABORTED {
                    "aborted"
                } else {
                    "failed"
                };
                metrics
                    .finished
                    .count([("outcome", outcome), ("code", failure.fixed_code())]);
                metrics.count_end_in(&self.key.namespace, failure.reason, failure.fixed_code());
                if let Some(check) = failure.cause.filter(|_| failure.code == code::ADMISSION_DENIED) {
                    metrics.denials.count([("cause", check.name())]);
                }
                if failure.reason != reason::ABORTED {
                    self.warn(failure.fixed_code(), &failure.marked_message());
                }
            }
        }
    }

    /// Reports a status that cannot be decoded, or that the action's translator warns of.
    pub fn report_stored_status(&self) {
        let Some(action) = self
            .snapshot
            .action
            .as_ref()
            .filter(|action| action.deleted_at.is_none())
        else {
            return;
        };
        if let Some(status) = &self.snapshot.status {
            let translator = self
                .loaded_spec()
                .and_then(|spec| self.handlers.translators.of(spec));
            if let Some((reason, message)) = translator.and_then(|it| it.warning(action, status)) {
                tracing::warn!(reason, "{message}");
                self.warn(reason, &message);
            }
        } else if let Some(Err(problem)) = self
            .version
            .as_ref()
            .map(|it| decode_part::<TaskActionStatus>("status", &it.status))
        {
            tracing::error!(
                error = problem,
                "cannot decode the action; delete it or mend its status"
            );
            self.warn("Undecodable", &problem);
        }
    }

    /// Status cannot say that it cannot be written, so an Event does.
    pub fn report_refused_update(&self, refusal: &Fault) {
        // An Event would only add to the load of a server that is struggling.
        let is_overload = [Cause::Throttled, Cause::ServerError].contains(&refusal.cause);
        if !is_overload && self.error_deserves_an_event() {
            self.warn(
                UPDATE_REFUSED,
                &format!("cannot update the action, and will try again: {refusal}"),
            );
        }
    }

    pub fn report_refused_cleanup(&self, workload: &str, refusal: &Fault) {
        self.reconciler
            .metrics
            .cleanup_failures
            .count([("cause", refusal.cause.name())]);
        if self.error_deserves_an_event() {
            self.warn(
                "CleanupFailed",
                &format!("cannot stop or release {workload}, and will try again: {refusal}"),
            );
        }
    }

    /// The retries never end, so only the 1st, 2nd, 4th, 8th and so on get an Event. From the 64th on there is
    /// one about every half hour, which is before the API server discards the last.
    fn error_deserves_an_event(&self) -> bool {
        let count = self.carried.errors.saturating_add(1);
        count.is_power_of_two() || count.is_multiple_of(64)
    }

    pub fn warn(&self, reason: &str, message: &str) {
        self.version
            .as_ref()
            .inspect(|action| self.reconciler.events.warn(self.key, action, reason, message));
    }
}
