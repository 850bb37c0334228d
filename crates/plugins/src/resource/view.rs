//! What a live object means for its task.

use serde_json::Value;
use taskaction_api::Timestamp;
use taskaction_lifecycle::{Cause, Failure, Outcome, State, code};

use super::rules::{Progress, Rules};
use crate::driver::{EventProbe, View};

/// The rules travel with the object, so that it can be judged when its action is gone.
pub const RULES_ANNOTATION: &str = "resource.taskaction.flyte.org/rules";
/// We have deleted it in the foreground, so its dependents go before that finalizer does.
pub const STOPPING_ANNOTATION: &str = "resource.taskaction.flyte.org/stopping";

pub struct ResourceView {
    pub state: State,
    pub stopped: bool,
    asked_to_stop: bool,
    /// Present while it should be creating Pods and has none: a probe, and since when that is so.
    pub idle: Option<(EventProbe, Timestamp)>,
}

impl View for ResourceView {
    fn needs_abort(&self) -> bool {
        !self.stopped && !self.asked_to_stop
    }

    fn stopped(&self) -> bool {
        self.stopped
    }

    /// An object does not say when it changed, so the first sight of each state stands.
    fn inherit(&mut self, earlier: &Self) {
        match (&earlier.state, &self.state) {
            (State::Ended { .. } | State::Lost { .. }, _)
            | (State::Running { .. }, State::Running { .. } | State::Queued { .. }) => {
                self.state = earlier.state.clone();
            }
            _ => {}
        }
        if let Some(idle) = &mut self.idle {
            *idle = earlier.idle.clone().unwrap_or((EventProbe::default(), Timestamp::now()));
        }
    }
}

impl ResourceView {
    pub fn new(object: &Value, now: Timestamp) -> Self {
        let metadata = &object["metadata"];
        let what = format!(
            "{} {}",
            object["kind"].as_str().unwrap_or("object"),
            metadata["name"].as_str().unwrap_or_default()
        );
        let rules = metadata["annotations"][RULES_ANNOTATION]
            .as_str()
            .and_then(|rules| serde_json::from_str::<Rules>(rules).ok());
        let progress = rules
            .ok_or(format!("{what} has lost its annotation {RULES_ANNOTATION}"))
            .and_then(|rules| rules.judge(object));
        let ended = |outcome| State::ended(now, outcome);
        let is_deleting = metadata["deletionTimestamp"].is_string();
        let state = match &progress {
            Ok(Progress::Succeeded) => ended(Outcome::Succeeded),
            Ok(Progress::Failed) => ended(Outcome::Failed(Failure::task(
                "WorkloadFailed",
                format!("{what} failed{}", explanation(object)),
            ))),
            _ if is_deleting => State::Lost {
                at: None,
                cause: Cause::DELETED,
                message: format!("{what} was deleted before it ended"),
            },
            Err(why) => ended(Outcome::Failed(Failure::permanent(code::INVALID_SPEC, why))),
            Ok(Progress::Running) => State::Running { since: now },
            Ok(Progress::Waiting) => State::Queued { cause: None, message: format!("{what} was created") },
        };
        let asked_to_stop = is_deleting && metadata["annotations"][STOPPING_ANNOTATION].is_string();
        let has_dependents = metadata["finalizers"]
            .as_array()
            .is_some_and(|names| names.iter().any(|name| name == "foregroundDeletion"));
        let wants_pods = matches!(state, State::Queued { .. })
            || (matches!(state, State::Running { .. }) && object["kind"] == "Job");
        let has_pods = object["status"]["active"].as_i64().is_some_and(|count| count > 0);
        Self {
            stopped: matches!(progress, Ok(Progress::Succeeded | Progress::Failed))
                || (asked_to_stop && !has_dependents),
            idle: (wants_pods && !has_pods).then(|| (EventProbe::default(), Timestamp::UNIX_EPOCH)),
            asked_to_stop,
            state,
        }
    }
}

/// The object's own words, from wherever the well-known kinds keep them.
fn explanation(object: &Value) -> String {
    let status = &object["status"];
    let condition = status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .rfind(|it| it["status"] == "True" && it["message"].is_string());
    let places = [
        &status["message"],
        &status["applicationState"]["errorMessage"],
        condition.map_or(&Value::Null, |it| &it["message"]),
    ];
    places.into_iter().find_map(Value::as_str).map(|words| format!(": {words}")).unwrap_or_default()
}
