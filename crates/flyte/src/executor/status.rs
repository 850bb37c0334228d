//! The parts of a status that only Flyte reads.

use serde_json::json;
use taskaction_api::{Phase, TaskActionStatus, Timestamp, reason};
use taskaction_lifecycle::{Cause, code};

use super::Flyte;
use crate::{FlyteAction, action::Names, messages::core::CatalogCacheStatus, task::MISSING_FIELDS};

impl Flyte {
    /// Adds what only Flyte reads to a task's status that is about to be stored.
    pub fn dress(&self, action: &FlyteAction<'_>, status: &mut TaskActionStatus, now: Timestamp) {
        if action.spec.task_template.is_none() {
            return;
        }
        if let Some(cache_status) = self.cache.as_ref().and_then(|cache| cache.status(&action.subject.uid)) {
            status.cache_status = cache_status.into();
            if cache_status == CatalogCacheStatus::CacheHit {
                // No Pod ran for it.
                status.attempt_history.pop_if(|record| record.exit_code.is_none() && record.error.is_none());
            }
        }
        if status.waiting.as_ref().is_some_and(|waiting| waiting.cause == Cause::CACHE.0) {
            status.plugin_phase = Some(Phase::WaitingForCache.as_str().to_owned());
        }
        if status.error_state.as_ref().is_some_and(|error| error.message.starts_with(MISSING_FIELDS)) {
            let reasons = status.conditions.iter_mut().map(|condition| &mut condition.reason);
            reasons
                .filter(|it| *it == reason::PERMANENT_FAILURE)
                .for_each(|it| code::INVALID_SPEC.clone_into(it));
        }
        // Flyte's executor accepts an empty state and finds the Pod by name; an old one would mislead it.
        (status.plugin_state, status.plugin_state_version) = (None, 0);
        let names = Names::of(action.spec);
        let summary =
            json!({"actionId": format!("{}/{}", names.run, names.action), "phase": status.plugin_phase});
        let summary = summary.to_string().trim_end_matches('}').to_owned();
        if status.state_json.as_ref().is_none_or(|old| !old.starts_with(&summary)) {
            status.state_json = Some(format!("{summary},\"timestamp\":\"{now:.0}\"}}"));
        }
    }
}
