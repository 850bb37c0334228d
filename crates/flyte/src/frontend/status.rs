//! The parts of a status that only Flyte reads.

use serde_json::json;
use taskaction_api::{TaskActionStatus, Timestamp};

use super::Flyte;
use crate::{FlyteAction, action::Names};

impl Flyte {
    /// Adds what only Flyte reads to a task's status that is about to be stored.
    pub(crate) fn set_own_fields(
        &self,
        action: &FlyteAction<'_>,
        status: &mut TaskActionStatus,
        now: Timestamp,
    ) {
        if action.spec.task_template.is_none() {
            return;
        }
        if let Some(cache_status) = self.cache.as_ref().and_then(|cache| cache.status(&action.subject.uid)) {
            status.cache_status = cache_status.into();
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
