//! The parts of a status that only Flyte reads.

use std::time::Duration;

use serde_json::json;
use taskaction_api::{TaskActionStatus, Timestamp, condition, reason};
use taskaction_cluster::Key;
use tokio::time::Instant;

use super::Flyte;
use crate::{FlyteAction, action::Names, events::sdk_code};

const WARNING_INTERVAL: Duration = Duration::from_mins(1);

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
        if action.spec.parent_action_name.is_some() {
            pass_timeout_to_parent(status);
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

    /// Only Flyte's executor sets `pluginState`. One such status is expected of an action that we adopt.
    /// A second one means that the executor is still at work.
    pub(crate) fn another_executor(
        &self,
        action: &FlyteAction<'_>,
        stored: &TaskActionStatus,
    ) -> Option<String> {
        stored.plugin_state.as_ref().filter(|_| !stored.is_final())?;
        let key = Key::new(&action.subject.namespace, &action.subject.name);
        if self
            .foreign_states
            .lock()
            .insert(key, stored.state_json.clone())
            .is_none_or(|earlier| earlier == stored.state_json)
        {
            return None;
        }
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_some_and(|at| at.elapsed() < WARNING_INTERVAL) {
            return None;
        }
        *warned_at = Some(Instant::now());
        Some("Flyte's own executor is writing this action too: park it, as the manual's page on Flyte describes".to_owned())
    }
}

/// Flyte gives a parent task the error of a child that failed, but not that of one that timed out. The SDK
/// needs the code to choose its exception, so to Flyte a child's timeout reads as a failure with that code.
fn pass_timeout_to_parent(status: &mut TaskActionStatus) {
    let timed_out = status
        .conditions
        .iter_mut()
        .find(|it| it.type_ == condition::FAILED && it.reason == reason::TIMED_OUT);
    if let (Some(failed), Some(error)) = (timed_out, &mut status.error_state) {
        reason::PERMANENT_FAILURE.clone_into(&mut failed.reason);
        error.code = sdk_code(&error.code).to_owned();
    }
}
