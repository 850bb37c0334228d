//! What the cache keeps of a TaskAction: a little JSON, which a reconcile decodes, and a summary.
//!
//! Text takes a third of the memory of the decoded form. What is large is left out, so that memory follows
//! the number of actions and not their size, and is read from the API server when it is needed.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use smol_str::SmolStr;
use taskaction_api::{Phase, TaskActionSpec, TaskActionStatus, Timestamp, condition};
use taskaction_cluster::{Cached, Key, RawObject};
use taskaction_lifecycle::Cause;
use taskaction_plugins::{Work, pod::PodSource};

use crate::Metadata;

/// The most that is kept of a spec, together with the labels and annotations of a frontend's action.
const SPEC_LIMIT: usize = 16 << 10;
/// From this size a spec is costly for the API server to handle.
const LARGE_SPEC: usize = 256 << 10;
/// Of a spec above `SPEC_LIMIT`, only fields up to this size are kept, and `onExitCodes`, which the CRD bounds. That
/// includes all that can be edited.
const FIELD_LIMIT: usize = 1200;
const FINALIZER_LIMIT: usize = 8;

pub struct Stored {
    pub uid: Box<str>,
    pub resource_version: SmolStr,
    pub generation: i64,
    pub created_at: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub finalizers: Box<[String]>,
    /// The list is long, so `finalizers` has only ours.
    pub lacks_finalizers: bool,
    pub spec: Box<str>,
    pub status: Box<str>,
    pub omitted: Omitted,
    pub has_concurrency: bool,
    pub is_large: bool,
    /// Its labels for Kueue.
    pub queue_labels: Box<[(String, String)]>,
    /// Present for an action that a frontend wrote.
    pub frontend: Option<Box<FrontendParts>>,
    /// `None` if the status cannot be decoded.
    pub summary: Option<Summary>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Omitted {
    Nothing,
    /// `spec.template`, which only a launch needs.
    Template {
        fingerprint: Option<u64>,
    },
    /// Parts of the spec that every step needs.
    LargeParts,
}

pub struct FrontendParts {
    /// Its labels and annotations.
    pub metadata: Box<str>,
    /// The key and the UID of the action that started this one.
    pub parent: Option<(Key, String)>,
}

/// What is needed of every action at once, as for metrics.
pub struct Summary {
    /// `None` once it has ended.
    pub phase: Option<Phase>,
    pub waiting: Option<(Cause, Timestamp)>,
    pub system_failures: i32,
    pub is_degraded: bool,
}

#[derive(Default, Deserialize)]
struct Parts<'a> {
    #[serde(borrow)]
    metadata: ObjectMeta<'a>,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectMeta<'a> {
    generation: i64,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    finalizers: Vec<String>,
    owner_references: Vec<OwnerReference>,
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
}

impl Cached for Stored {
    fn owner(&self) -> Option<&Key> {
        self.parent().map(|(key, _)| key)
    }
}

impl Stored {
    /// Everything that an action needs. No content makes this fail.
    pub fn whole(
        object: &RawObject,
        is_frontends: impl FnOnce(&TaskActionSpec) -> bool,
    ) -> (Self, TaskActionSpec, Option<TaskActionStatus>) {
        let Parts { metadata, spec, status } = object.parse().unwrap_or_default();
        let [spec, status, labels, annotations] = [spec, status, metadata.labels, metadata.annotations]
            .map(|json| json.map_or("{}", RawValue::get));
        let (decoded_spec, decoded_status) =
            (super::decode::spec(spec).0, serde_json::from_str::<TaskActionStatus>(status).ok());
        let parent = metadata.owner_references.iter().find(|owner| owner.kind == "TaskAction");
        let frontend = is_frontends(&decoded_spec).then(|| FrontendParts {
            metadata: format!(r#"{{"labels":{labels},"annotations":{annotations}}}"#).into(),
            parent: parent.map(|owner| (Key::new(object.key().namespace, &owner.name), owner.uid.clone())),
        });
        let stored = Self {
            uid: object.uid().into(),
            resource_version: object.resource_version().into(),
            generation: metadata.generation,
            is_large: spec.len() > LARGE_SPEC,
            has_concurrency: decoded_spec.concurrency.is_some(),
            queue_labels: queue_labels(labels),
            created_at: metadata.creation_timestamp.map_or_else(Timestamp::now, |time| time.0),
            deleted_at: metadata.deletion_timestamp.map(|time| time.0),
            finalizers: metadata.finalizers.into(),
            lacks_finalizers: false,
            spec: spec.into(),
            status: status.into(),
            omitted: Omitted::Nothing,
            frontend: frontend.map(Box::new),
            summary: decoded_status.as_ref().map(Summary::of),
        };
        (stored, decoded_spec, decoded_status)
    }

    /// The form for the cache.
    pub fn compact(
        object: &RawObject,
        our_finalizers: &[&str],
        is_frontends: impl FnOnce(&TaskActionSpec) -> bool,
    ) -> Self {
        let (mut stored, decoded, status) = Self::whole(object, is_frontends);
        if stored.finalizers.len() > FINALIZER_LIMIT {
            let present =
                our_finalizers.iter().filter(|ours| stored.finalizers.iter().any(|name| name == *ours));
            (stored.finalizers, stored.lacks_finalizers) =
                (present.map(|name| (*name).to_owned()).collect(), true);
        }
        let is_about_to_launch = status
            .as_ref()
            .is_some_and(|it| it.attempt_history.is_empty() && it.waiting.is_none() && !it.is_final());
        let size = stored.spec.len() + stored.frontend.as_ref().map_or(0, |parts| parts.metadata.len());
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(&stored.spec).unwrap_or_default();
        stored.omitted = match Work::of(&decoded) {
            Ok(Work::Pod(source))
                if stored.frontend.is_none() && (size > SPEC_LIMIT || !is_about_to_launch) =>
            {
                Omitted::Template { fingerprint: PodSource::fingerprint(source.as_ref()) }
            }
            _ if size > SPEC_LIMIT => Omitted::LargeParts,
            _ => Omitted::Nothing,
        };
        if stored.omitted != Omitted::Nothing {
            fields.retain(|name, value| {
                name == "onExitCodes" || (name != "template" && name.len() + value.get().len() <= FIELD_LIMIT)
            });
            let mut spec: serde_json::Value = serde_json::to_value(fields).unwrap_or_default();
            // These say what kind of work it is, and must still do so.
            for (name, is_set, empty) in [
                ("template", decoded.template.is_some(), json!({})),
                ("resource", decoded.resource.is_some(), json!({"manifest": {}})),
                ("taskTemplate", decoded.task_template.is_some(), json!("")),
                ("conditionSpec", decoded.condition_spec.is_some(), json!("")),
            ] {
                if is_set && spec[name].is_null() {
                    spec[name] = empty;
                }
            }
            stored.spec = spec.to_string().into();
        }
        if let Some(parts) = stored
            .frontend
            .as_mut()
            .filter(|parts| parts.metadata.len() > SPEC_LIMIT / 2 && size > SPEC_LIMIT)
        {
            parts.metadata = small_labels(&parts.metadata).into();
        }
        // No decision follows from a final status, so its long messages are of no more use to us.
        if let Some(status) = status.filter(|it| {
            it.is_final()
                && stored.frontend.is_none()
                && it.attempt_history.iter().all(|record| record.handle.is_none())
        }) {
            let short = without_messages(status);
            stored.status = serde_json::to_string(&short).map_or(stored.status, Into::into);
        }
        stored
    }

    pub fn parent(&self) -> Option<&(Key, String)> {
        self.frontend.as_ref()?.parent.as_ref()
    }

    /// It has not ended, and is not being deleted.
    pub fn is_active(&self) -> bool {
        self.deleted_at.is_none() && self.summary.as_ref().is_some_and(|summary| summary.phase.is_some())
    }
}

impl Summary {
    fn of(status: &TaskActionStatus) -> Self {
        Self {
            phase: status.active_phase(),
            waiting: status.waiting.as_ref().map(|waiting| (Cause::named(&waiting.cause), waiting.since.0)),
            system_failures: status.system_failures,
            is_degraded: status.true_condition(condition::DEGRADED).is_some(),
        }
    }
}

/// No other label is passed on to a workload, where it could match a Service or a GitOps tool's tracking.
fn queue_labels(labels: &str) -> Box<[(String, String)]> {
    let labels: BTreeMap<String, String> = serde_json::from_str(labels).unwrap_or_default();
    labels.into_iter().filter(|(key, _)| key.starts_with("kueue.x-k8s.io/")).take(16).collect()
}

/// A frontend reads only its own labels once the action has ended, and those have its API group's name.
fn small_labels(metadata: &str) -> String {
    let mut labels = serde_json::from_str::<Metadata>(metadata).unwrap_or_default().labels;
    labels.retain(|key, _| key.starts_with("flyte.org/"));
    json!({"labels": labels.into_iter().take(64).collect::<BTreeMap<_, _>>()}).to_string()
}

fn without_messages(mut status: TaskActionStatus) -> TaskActionStatus {
    status.result = None;
    status.phase_history.clear();
    status.targets_tried.clear();
    let errors = status
        .attempt_history
        .iter_mut()
        .filter_map(|record| record.error.as_mut())
        .chain(&mut status.error_state);
    errors
        .map(|error| &mut error.message)
        .chain(status.conditions.iter_mut().map(|it| &mut it.message))
        .for_each(String::clear);
    status
}
