//! What an object's own status says about its task. Its Pods add the rest: see `kubernetes::members`.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use taskaction_api::Timestamp;
use taskaction_lifecycle::{Cause, Failure, Outcome, State, code};
use tokio::time::Instant;

use super::rules::{Progress, Rules};
use crate::{
    kind::{EventSource, WorkloadKind},
    kubernetes::MemberMemory,
    ownership::{FINALIZER, PODS_ANNOTATION},
};

/// The rules are stored on the object, so that its state is known even when its action is gone.
pub const RULES_ANNOTATION: &str = "resource.taskaction.flyte.org/rules";
/// We have deleted it in the foreground. Once the finalizer `foregroundDeletion` is gone, so are its Pods.
pub const STOPPING_ANNOTATION: &str = "resource.taskaction.flyte.org/stopping";

#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct ObjectView {
    pub state: State,
    /// Its controller will create no more Pods. If we cannot see its Pods, none of them runs either.
    pub creates_no_pods: bool,
    /// The action UID in its member Pods' labels. `None` if we cannot see its Pods.
    pub members_uid: Option<String>,
    pub primary_pod: Option<String>,
    /// By its own status it has Pods that can run.
    pub reports_live_pods: bool,
    /// See [`WorkloadKind::failed_pods`].
    pub failed_pods: Option<usize>,
    pub can_stop_gently: bool,
    /// Since when it has been finished, or asked to stop in the gentle way.
    pub stopping_since: Option<Instant>,
    pub is_deleted_by_us: bool,
    pub refusal_events: EventSource,
    pub created_at: Timestamp,
    /// All versions of the object share it.
    pub memory: Arc<Mutex<MemberMemory>>,
}

impl ObjectView {
    /// `kind_name` is passed in, because the items of a list may not have the field `kind`.
    pub fn new(kind: &dyn WorkloadKind, kind_name: &str, object: &Value, now: Timestamp) -> Self {
        let (metadata, annotations) = (&object["metadata"], &object["metadata"]["annotations"]);
        let name = metadata["name"].as_str().unwrap_or_default();
        let has_finalizer =
            |name: &str| metadata["finalizers"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
        let state = state(kind, &format!("{kind_name} {name}"), object, now);
        let members_uid = annotations[PODS_ANNOTATION].as_str().filter(|uid| !uid.is_empty());
        let succeeded = matches!(state, State::Ended { outcome: Outcome::Succeeded, .. });
        // For a kind without rules of its own, only the action's rule for success tells us that it is done.
        let has_finished = kind.has_finished(object) || (succeeded && kind.rules().is_none());
        // An earlier release labelled no Pods, and left the objects that it had finished with in place.
        let was_kept_by_earlier_release = annotations[PODS_ANNOTATION].is_null() && !has_finalizer(FINALIZER);
        let live_pods = kind.live_pods(object);
        let is_idle = members_uid.is_some() || live_pods.map_or(succeeded, |count| count == 0);
        let is_deleted_by_us =
            metadata["deletionTimestamp"].is_string() && annotations[STOPPING_ANNOTATION].is_string();
        let gentle_stop = kind.gentle_stop();
        let was_asked =
            gentle_stop.as_ref().is_some_and(|(pointer, value)| object.pointer(pointer) == Some(value));
        Self {
            creates_no_pods: (has_finished && is_idle)
                || (was_kept_by_earlier_release && matches!(state, State::Ended { .. }))
                || (is_deleted_by_us && !has_finalizer("foregroundDeletion")),
            members_uid: members_uid.map(str::to_owned),
            primary_pod: kind.primary_pod(name),
            reports_live_pods: live_pods.is_some_and(|count| count > 0),
            failed_pods: kind.failed_pods(object),
            can_stop_gently: gentle_stop.is_some()
                && !kind.is_suspended(object)
                && metadata["deletionTimestamp"].is_null(),
            stopping_since: (has_finished || was_asked).then(Instant::now),
            is_deleted_by_us,
            refusal_events: kind.refusal_events(name, object),
            created_at: metadata["creationTimestamp"]
                .as_str()
                .and_then(|time| time.parse().ok())
                .unwrap_or(now),
            memory: Arc::default(),
            state,
        }
    }

    /// An object does not say when its state changed, so the time at which we first saw each state stands.
    pub fn inherit(&mut self, earlier: &Self) {
        match (&earlier.state, &self.state) {
            (State::Ended { .. } | State::Lost { .. }, _)
            | (State::Running { .. }, State::Running { .. } | State::Queued { cause: None, .. }) => {
                self.state = earlier.state.clone();
            }
            _ => {}
        }
        self.stopping_since = self.stopping_since.and(earlier.stopping_since).or(self.stopping_since);
        self.memory = earlier.memory.clone();
    }
}

fn state(kind: &dyn WorkloadKind, what: &str, object: &Value, now: Timestamp) -> State {
    let (metadata, annotations) = (&object["metadata"], &object["metadata"]["annotations"]);
    let rules =
        annotations[RULES_ANNOTATION].as_str().and_then(|rules| serde_json::from_str::<Rules>(rules).ok());
    let progress = rules
        .ok_or(format!("{what} has lost its annotation {RULES_ANNOTATION}"))
        .and_then(|rules| rules.evaluate(object));
    let failed = |failure| State::ended(now, Outcome::Failed(failure));
    match progress {
        Ok(Progress::Succeeded) => State::ended(now, Outcome::Succeeded),
        Ok(Progress::Failed) => {
            failed(Failure::task("WorkloadFailed", format!("{what} failed{}", explanation(object))))
        }
        _ if metadata["deletionTimestamp"].is_string() => State::Lost {
            at: None,
            cause: Cause::DELETED,
            message: format!("{what} was deleted before it ended"),
        },
        Err(why) => failed(Failure::permanent(code::INVALID_SPEC, why)),
        _ if kind.is_suspended(object) => {
            State::Queued { cause: Some(Cause::SUSPENDED), message: format!("{what} is suspended") }
        }
        Ok(Progress::Running) => State::Running { since: now },
        Ok(Progress::Waiting) if annotations[PODS_ANNOTATION] == "" => {
            let message = format!(
                "{what} was created; it has no Pod template that could be labelled, so its Pods are not watched"
            );
            State::Queued { cause: None, message }
        }
        Ok(Progress::Waiting) => State::Queued { cause: None, message: format!("{what} was created") },
    }
}

/// The failure message in the object's status, from the fields where the known kinds put it.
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
