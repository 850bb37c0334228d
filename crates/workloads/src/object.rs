//! What an object's own status says about its task. Its Pods add the rest: see `kubernetes::members`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use taskaction_api::{QUEUE_LABEL_PREFIX, Timestamp, text};
use taskaction_lifecycle::{
    ApiError, Cause, Failure, Outcome, State, code,
    members::{Member, Reading, SuccessBasis},
};
use tokio::time::Instant;

use crate::{
    cel::{Evaluated, Evaluation, RuleMatch, Rules},
    kind::{EventSource, Kind, PrimaryPod},
    kinds::STOP_DEADLINE,
    kubernetes::RefusalProbe,
    ownership::{
        ACTION_ANNOTATION, FINALIZER, PODS_ANNOTATION, RULES_ANNOTATION, STOPPING_ANNOTATION,
        SUSPENDED_ANNOTATION,
    },
};

const EXPLANATION_LIMIT: usize = 4096;
/// The values of `managedBy` that mean a kind's own controller. Any other, such as MultiKueue, runs the Pods elsewhere.
const OWN_CONTROLLERS: [&str; 4] = [
    "kubernetes.io/job-controller",
    "jobset.sigs.k8s.io/jobset-controller",
    "ray.io/kuberay-operator",
    "kubeflow.org/training-operator",
];

#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct ObjectView {
    /// Such as `Job train-0`.
    title: String,
    /// The latest that the rules have said, of this version or an earlier one.
    result: Option<Evaluated>,
    /// Present if this version's result comes from a user's own rules, and so comes later.
    evaluation: Option<Arc<Evaluation>>,
    explanation: String,
    is_deleting: bool,
    is_suspended: bool,
    /// It has no Pod template that we could label.
    lacks_templates: bool,
    /// Whether its controller is done with it. `None` for a kind that has no rules of its own.
    has_finished: Option<bool>,
    /// See [`Kind::live_pods`].
    pub live_pods: Option<i64>,
    /// Our foreground delete has ended.
    has_no_dependents: bool,
    /// An earlier release labelled no Pods, and left the objects that it had finished with in place.
    was_kept_by_earlier_release: bool,
    /// The action UID in its member Pods' labels. `None` if we cannot see its Pods.
    pub members_uid: Option<String>,
    /// False while someone else deletes it, because `--cascade=orphan` takes the references away.
    pub owns_its_pods: bool,
    pub primary_pod: Option<PrimaryPod>,
    /// See [`Kind::unreported_template`].
    pub unreported_template: Option<&'static str>,
    pub reading: Reading,
    /// Its controller keeps its finished shards through a suspension, and no queue would undo that.
    pub can_suspend: bool,
    pub is_suspended_by_us: bool,
    /// Nobody has deleted it or given it our deadline.
    pub is_unasked: bool,
    pub can_stop_gently: bool,
    stopping_since: Option<Instant>,
    pub is_deleted_by_us: bool,
    pub refusal_events: EventSource,
    /// See [`Kind::refusal_in_status`].
    pub refusal: Option<Box<ApiError>>,
    /// See [`Kind::linked_fields`].
    pub status_fields: Box<[(&'static str, String)]>,
    pub created_at: Timestamp,
    /// All versions of the object share it.
    pub memory: Arc<Mutex<MemberMemory>>,
}

/// What we remember of a workload's members between reconciles. Without it we ask again, and at worst distrust a success.
#[derive(Default)]
pub struct MemberMemory {
    /// What a live list of the members has confirmed: that the workload has ended, and that it has stopped.
    pub confirmed: (bool, bool),
    /// Since when too few of its Pods have been running.
    pub idle_since: Option<Instant>,
    /// By UID: the states of the Pods whose Events have been searched for a silent kill.
    pub checked: HashMap<String, State>,
    /// The UIDs of the Pods that were seen to succeed by themselves.
    pub succeeded: HashSet<String>,
    /// The Pods that only Events tell of, once those have been searched.
    pub vanished: Option<Vec<Member>>,
    pub refusals: RefusalProbe,
}

impl ObjectView {
    /// `kind_name` is passed in, because the items of a list may not have the field `kind`. `on_evaluated`
    /// is called when a user's own rules have been evaluated.
    pub fn new(
        kind: &Kind,
        kind_name: &str,
        object: &Value,
        on_evaluated: impl FnOnce() + Send + 'static,
    ) -> Self {
        let metadata = &object["metadata"];
        let annotations = &object["metadata"]["annotations"];
        let now = Timestamp::now();
        let [namespace, name] =
            ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or_default());
        let title = format!("{kind_name} {name}");
        let rules = rules_of(kind, annotations);
        let mut reading = (kind.reading)(object);
        reading.runs_with_its_pods &=
            rules.as_ref().map(|it| &it.running) == kind.rules.as_ref().map(|it| &it.running);
        let (result, evaluation) = match rules {
            None => (
                Some((
                    Err(format!("{title} has lost its annotation {RULES_ANNOTATION}")),
                    now,
                )),
                None,
            ),
            Some(rules) if kind.rules.as_ref() == Some(&rules) => (Some((rules.evaluate(object), now)), None),
            Some(rules) => (
                None,
                Some(Evaluation::start(
                    namespace,
                    rules,
                    object.to_string(),
                    on_evaluated,
                )),
            ),
        };
        let has_finalizer = |name: &str| {
            metadata["finalizers"]
                .as_array()
                .is_some_and(|all| all.iter().any(|it| it == name))
        };
        let is_deleting = metadata["deletionTimestamp"].is_string();
        let is_deleted_by_us = is_deleting && annotations[STOPPING_ANNOTATION].is_string();
        // An action's own rules can end the attempt before its controller is done with it.
        let has_finished = (kind.rules.as_ref()).map(|rules| {
            matches!(
                rules.evaluate(object),
                Ok(RuleMatch::Succeeded | RuleMatch::Failed)
            )
        });
        let was_asked = kind.stops_by_deadline && object["spec"]["activeDeadlineSeconds"] == STOP_DEADLINE;
        let is_suspended = object.pointer(kind.suspend) == Some(&Value::Bool(true));
        let mut labels = metadata["labels"].as_object().into_iter().flatten();
        Self {
            can_suspend: matches!(reading.success, SuccessBasis::Counts(_))
                && !labels.any(|(key, _)| key.starts_with(QUEUE_LABEL_PREFIX)),
            is_suspended_by_us: is_suspended && annotations[SUSPENDED_ANNOTATION] == "true",
            is_unasked: !is_deleting && !was_asked,
            reading,
            title,
            result,
            evaluation,
            explanation: text::capped(&explanation(object), EXPLANATION_LIMIT),
            is_deleting,
            is_suspended,
            lacks_templates: annotations[PODS_ANNOTATION] == "",
            has_finished,
            live_pods: (kind.live_pods)(object),
            has_no_dependents: is_deleted_by_us && !has_finalizer("foregroundDeletion"),
            was_kept_by_earlier_release: annotations[PODS_ANNOTATION].is_null() && !has_finalizer(FINALIZER),
            members_uid: annotations[PODS_ANNOTATION]
                .as_str()
                .filter(|uid| !uid.is_empty() && !is_managed_elsewhere(object))
                .map(str::to_owned),
            owns_its_pods: kind.owns_its_pods && (!is_deleting || is_deleted_by_us),
            primary_pod: (kind.primary_pod)(object),
            unreported_template: kind.unreported_template,
            can_stop_gently: kind.stops_by_deadline && !is_suspended && !is_deleting,
            stopping_since: (has_finished == Some(true) || was_asked).then(Instant::now),
            is_deleted_by_us,
            refusal_events: (kind.refusal_events)(name, object),
            refusal: (kind.refusal_in_status)(object)
                .map(|text| Box::new(ApiError::from_message(&text::capped(text, EXPLANATION_LIMIT)))),
            status_fields: linked_fields(kind, object),
            created_at: metadata["creationTimestamp"]
                .as_str()
                .and_then(|time| time.parse().ok())
                .unwrap_or(now),
            memory: Arc::default(),
        }
    }

    pub fn inherit(&mut self, earlier: &Self) {
        self.result = after(earlier.result(), self.result.take());
        if self.result.as_ref().is_some_and(is_an_end) {
            self.evaluation = None;
        }
        self.stopping_since = self
            .stopping_since
            .and(earlier.stopping_since)
            .or(self.stopping_since);
        self.memory = earlier.memory.clone();
    }

    /// Waits until the rules have been put to this version.
    pub async fn evaluated(&self) {
        if let Some(evaluation) = &self.evaluation {
            evaluation.finished().await;
        }
    }

    /// Whether the rules have been put to any version. Until then nothing is known of its state.
    pub fn is_evaluated(&self) -> bool {
        self.result().is_some()
    }

    pub fn state(&self) -> State {
        let title = &self.title;
        let (matched, at) = self.result().unwrap_or((Ok(RuleMatch::Waiting), self.created_at));
        let failed = |failure| State::ended(at, Outcome::Failed(failure));
        let queued = |cause, what: &str| State::Queued {
            cause,
            message: format!("{title} {what}"),
        };
        match matched {
            Ok(RuleMatch::Succeeded) => State::ended(at, Outcome::Succeeded),
            Ok(RuleMatch::Failed) => failed(Failure::task(
                code::WORKLOAD_FAILED,
                format!("{title} failed{}", self.explanation),
            )),
            _ if self.is_deleting => State::Lost {
                at: None,
                cause: Cause::Deleted,
                message: format!("{title} was deleted before it ended"),
            },
            Err(why) => failed(Failure::permanent(code::INVALID_SPEC, why)),
            _ if self.is_suspended => queued(Some(Cause::Suspended), "is suspended"),
            Ok(RuleMatch::Running) => State::Running { since: at },
            Ok(RuleMatch::Waiting) if self.lacks_templates => queued(
                None,
                "was created; it has no Pod template that could be labelled, so its Pods are not watched",
            ),
            Ok(RuleMatch::Waiting) => queued(None, "was created"),
        }
    }

    /// Its controller will create no more Pods. If we cannot see its Pods, none of them runs either.
    pub fn creates_no_pods(&self) -> bool {
        let state = self.state();
        let succeeded = matches!(
            state,
            State::Ended {
                outcome: Outcome::Succeeded,
                ..
            }
        );
        let is_idle = self.members_uid.is_some() || self.live_pods.map_or(succeeded, |count| count == 0);
        // For a kind without rules of its own, only the action's rule for success tells us that it is done.
        (self.has_finished.unwrap_or(succeeded) && is_idle)
            || (self.was_kept_by_earlier_release && matches!(state, State::Ended { .. }))
            || self.has_no_dependents
    }

    /// Since when it has been finished, or asked to stop in the gentle way.
    pub fn stopping_since(&self) -> Option<Instant> {
        let succeeded_at = self
            .result()
            .filter(|(matched, _)| self.has_finished.is_none() && *matched == Ok(RuleMatch::Succeeded));
        let ago = |(_, at): Evaluated| {
            Instant::now().checked_sub(Timestamp::now().duration_since(at).unsigned_abs())
        };
        self.stopping_since.or(succeeded_at.and_then(ago))
    }

    fn result(&self) -> Option<Evaluated> {
        after(
            self.result.clone(),
            self.evaluation
                .as_ref()
                .and_then(|evaluation| evaluation.result()),
        )
    }
}

fn rules_of(kind: &Kind, annotations: &Value) -> Option<Rules> {
    let stored = annotations[RULES_ANNOTATION]
        .as_str()
        .and_then(|rules| serde_json::from_str(rules).ok());
    // Flyte's executor stores no rules, and creates only kinds that have them built in.
    stored.or_else(|| {
        kind.rules
            .clone()
            .filter(|_| annotations[ACTION_ANNOTATION].is_null())
    })
}

fn linked_fields(kind: &Kind, object: &Value) -> Box<[(&'static str, String)]> {
    let field = |pointer: &&'static str| {
        let value = object["status"].pointer(pointer)?.as_str()?;
        (1..=EXPLANATION_LIMIT)
            .contains(&value.len())
            .then(|| (*pointer, value.to_owned()))
    };
    kind.linked_fields.iter().filter_map(field).collect()
}

fn is_managed_elsewhere(object: &Value) -> bool {
    let spec = &object["spec"];
    let manager = spec["managedBy"]
        .as_str()
        .or(spec["runPolicy"]["managedBy"].as_str());
    manager.is_some_and(|manager| !OWN_CONTROLLERS.contains(&manager))
}

/// An object does not say when its state changed, so the time at which we first saw each state stands. An
/// end is never taken back, and a workload that has run does not go back to waiting.
fn after(earlier: Option<Evaluated>, later: Option<Evaluated>) -> Option<Evaluated> {
    match (earlier, later) {
        (Some(earlier), Some(later))
            if is_an_end(&earlier) || (earlier.0 == Ok(RuleMatch::Running) && !is_an_end(&later)) =>
        {
            Some(earlier)
        }
        (earlier, later) => later.or(earlier),
    }
}

fn is_an_end((matched, _): &Evaluated) -> bool {
    !matches!(matched, Ok(RuleMatch::Waiting | RuleMatch::Running))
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
    // Ray adds the end of the job's log, which is only for those who may read logs.
    let words = places
        .into_iter()
        .find_map(Value::as_str)
        .and_then(|words| words.split(", last available logs").next());
    words.map(|words| format!(": {words}")).unwrap_or_default()
}
