//! The parts of a status that only Flyte reads.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use taskaction_api::{Key, TaskActionSpec, TaskActionStatus, Timestamp, reason};
use tokio::time::Instant;

use crate::{action::Names, events::sdk_code};

const WARNING_INTERVAL: Duration = Duration::from_mins(1);

/// For a task's status that is about to be stored.
pub fn set_flytes_fields(spec: &TaskActionSpec, status: &mut TaskActionStatus, now: Timestamp) {
    if spec.parent_action_name.is_some() {
        pass_timeout_to_parent(status);
    }
    // Flyte's executor accepts an empty state and finds the Pod by name; an old one would mislead it.
    status.plugin_state = None;
    status.plugin_state_version = 0;
    let names = Names::of(spec);
    let summary =
        json!({"actionId": format!("{}/{}", names.run, names.action), "phase": status.plugin_phase});
    let summary = summary.to_string().trim_end_matches('}').to_owned();
    if status
        .state_json
        .as_ref()
        .is_none_or(|old| !old.starts_with(&summary))
    {
        status.state_json = Some(format!("{summary},\"timestamp\":\"{now:.0}\"}}"));
    }
}

/// Notices that Flyte's own executor is at work.
#[derive(Default)]
pub struct OtherExecutor {
    /// For each action, the `stateJson` of the last status that the executor wrote.
    states: Mutex<HashMap<Key, Option<String>>>,
    warned_at: Mutex<Option<Instant>>,
}

impl OtherExecutor {
    /// Only the executor sets `pluginState`. One such status is expected of an action that we adopt, and a
    /// second one means that it is still writing.
    pub fn deserves_a_warning(&self, action: Key, stored: &TaskActionStatus) -> bool {
        if stored.plugin_state.is_none() || stored.is_final() {
            return false;
        }
        let earlier = self.states.lock().insert(action, stored.state_json.clone());
        let mut warned_at = self.warned_at.lock();
        let is_due = earlier.is_some_and(|earlier| earlier != stored.state_json)
            && warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
        if is_due {
            *warned_at = Some(Instant::now());
        }
        is_due
    }

    pub fn forget(&self, action: &Key) {
        self.states.lock().remove(action);
    }
}

/// Flyte gives a parent task the error of a child that failed, but not that of one that timed out. The SDK
/// needs the code to choose its exception, so to Flyte a child's timeout reads as a failure with that code.
fn pass_timeout_to_parent(status: &mut TaskActionStatus) {
    let Some(error) = &mut status.error_state else {
        return;
    };
    let failures = status
        .conditions
        .iter_mut()
        .filter(|it| it.status == "True" && it.reason == reason::TIMED_OUT);
    for condition in failures {
        reason::PERMANENT_FAILURE.clone_into(&mut condition.reason);
        error.code = sdk_code(&error.code).to_owned();
    }
}
