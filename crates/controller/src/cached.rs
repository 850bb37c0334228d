//! What the cache keeps of a TaskAction: a little JSON, which a reconcile decodes, and a summary.
//!
//! Text takes a third of the memory of the decoded form. What is large is left out, so that memory follows
//! the number of actions and not their size, and is read from the API server when it is needed.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde::Deserialize;
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};
use smol_str::SmolStr;
use taskaction_api::{
    ArraySpec, GROUP_PREFIX, KINDS_OF_WORK, Phase, QUEUE_LABEL_PREFIX, RECORD_FINALIZER, RETRY_OF,
    TRACEPARENT_ANNOTATION, TaskActionStatus, Timestamp, condition, is_spec_field, reason, text,
};
use taskaction_cluster::{Cached, Key, ManagedFields, RawObject};
use taskaction_lifecycle::{Action, Cause, NameLimit, Owner};
use taskaction_plugin::Work;
use taskaction_translate::{Spec, Translators};

/// The most that is kept of a spec, together with the labels and annotations of a translated action.
const SPEC_LIMIT: usize = 16 << 10;
/// From this size a spec is costly for the API server to handle.
const LARGE_SPEC: usize = 256 << 10;
/// An outline has only fields up to this size, and `onExitCodes` and `arrayPart`, which the CRD bounds. That includes all
/// that can be edited.
const FIELD_LIMIT: usize = 1200;
const VALUE_LIMIT: usize = 256;
const FINALIZER_LIMIT: usize = 8;
const LABEL_LIMIT: usize = 64;
const READ_ANNOTATIONS: [&str; 2] = [RETRY_OF, TRACEPARENT_ANNOTATION];

#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct CachedAction {
    pub uid: Box<str>,
    pub resource_version: SmolStr,
    generation: i64,
    pub created_at: Timestamp,
    deleted_at: Option<Timestamp>,
    pub finalizers: Box<[String]>,
    /// The list is long, so `finalizers` has only those that we act on.
    pub has_more_finalizers: bool,
    /// Someone manages some of its fields by server-side apply.
    pub has_an_applier: bool,
    pub spec: CachedSpec,
    pub status: Box<str>,
    pub priority: i32,
    pub has_concurrency: bool,
    pub is_large: bool,
    pub is_array: bool,
    /// Its spec has a timeout or a deadline, in a field of ours.
    pub has_time_limit: bool,
    is_translated: bool,
    name_limit: Option<NameLimit>,
    /// Absent for most plain actions, which keeps the cache small.
    metadata: Option<Box<Metadata>>,
    /// `None` if the status cannot be decoded.
    pub summary: Option<Summary>,
}

pub enum CachedSpec {
    Whole(Box<str>),
    /// Its small fields, without the one that has the work.
    Outline(Box<str>, OmittedWork),
}

#[derive(Clone)]
pub enum OmittedWork {
    /// `spec.template`, which only a launch needs.
    PodTemplate { fingerprint: Option<u64> },
    /// `spec.resource`. Its API version and its kind may be enough to follow an object that exists.
    Resource(Box<(String, String)>),
    /// An array, whose plugin reads the rest by itself.
    Array,
    /// Work that cannot even be observed without the whole spec.
    Other,
}

struct Metadata {
    labels: Box<str>,
    annotations: Box<str>,
    /// The key and the UID of the action that started this one.
    parent: Option<(Key, String)>,
    /// For a child of an array: its first item.
    first_index: Option<u32>,
}

/// What is needed of every action at once, as for metrics.
pub struct Summary {
    /// `None` once it has ended.
    pub phase: Option<Phase>,
    pub waiting: Option<(Cause, Timestamp)>,
    pub system_failures: i32,
    pub is_degraded: bool,
    /// Unless it was aborted.
    pub has_failed: bool,
    /// In seconds since the epoch: when it ended, or else since when its workload has run or held a slot.
    pub since: Option<i64>,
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
    managed_fields: ManagedFields,
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
}

impl Cached for CachedAction {
    fn owner(&self) -> Option<&Key> {
        // An array can have so many finished children that it must find those by name.
        let is_done =
            self.first_index().is_some() && self.has_ended() && !self.is_deleted() && !self.awaits_sinks();
        self.parent().filter(|_| !is_done).map(|(key, _)| key)
    }
}

impl CachedAction {
    /// With nothing left out. No content makes this fail.
    pub fn whole(object: &RawObject, translators: &Translators) -> Self {
        Self::read(object, translators).0
    }

    fn read(object: &RawObject, translators: &Translators) -> (Self, Spec, Option<TaskActionStatus>) {
        let Parts {
            metadata,
            spec,
            status,
        } = object.parse().unwrap_or_default();
        let [spec, status, labels, annotations] = [spec, status, metadata.labels, metadata.annotations]
            .map(|json| json.map_or("{}", RawValue::get));
        let decoded_spec = Spec::decode(spec);
        let decoded_status = serde_json::from_str::<TaskActionStatus>(status).ok();
        let is_translated = translators.of(&decoded_spec.fields).is_some();
        let parent = metadata
            .owner_references
            .iter()
            .find(|owner| owner.kind == "TaskAction");
        let parent = parent.map(|owner| (Key::new(object.key().namespace, &owner.name), owner.uid.clone()));
        let first_index = decoded_spec
            .fields
            .array_part
            .as_ref()
            .and_then(|part| part.indexes.first());
        let kept = if is_translated {
            Some(Metadata {
                labels: labels.into(),
                annotations: annotations.into(),
                parent,
                first_index: None,
            })
        } else {
            let labels = entries_with(&[QUEUE_LABEL_PREFIX], labels);
            let annotations = entries_with(&READ_ANNOTATIONS, annotations);
            (&*labels != "{}" || &*annotations != "{}" || first_index.is_some()).then(|| Metadata {
                labels,
                annotations,
                parent: parent.filter(|_| first_index.is_some()),
                first_index,
            })
        };
        let action = Self {
            uid: object.uid().into(),
            resource_version: object.resource_version().into(),
            generation: metadata.generation,
            created_at: metadata
                .creation_timestamp
                .map_or_else(Timestamp::now, |time| time.0),
            deleted_at: metadata.deletion_timestamp.map(|time| time.0),
            finalizers: metadata.finalizers.into(),
            has_more_finalizers: false,
            has_an_applier: metadata.managed_fields.has_an_applier(),
            spec: CachedSpec::Whole(spec.into()),
            status: status.into(),
            priority: decoded_spec.fields.priority.unwrap_or(0),
            // A child may have its limit from an edit of its array.
            has_concurrency: decoded_spec.fields.concurrency.is_some()
                || decoded_status.as_ref().is_some_and(|it| it.admitted),
            has_time_limit: decoded_spec.fields.timeout.is_some() || decoded_spec.fields.deadline.is_some(),
            is_array: decoded_spec.fields.array.is_some(),
            is_large: spec.len() > LARGE_SPEC,
            is_translated,
            name_limit: translators.name_limit(&decoded_spec.fields),
            metadata: kept.map(Box::new),
            summary: decoded_status.as_ref().map(Summary::of),
        };
        (action, decoded_spec, decoded_status)
    }

    /// The form for the cache. Of a long list of finalizers it keeps those that `matter`.
    pub fn compact(object: &RawObject, translators: &Translators, matter: &[&str]) -> Self {
        let (mut action, spec, status) = Self::read(object, translators);
        if action.finalizers.len() > FINALIZER_LIMIT {
            let present = matter
                .iter()
                .filter(|name| action.finalizers.iter().any(|it| it == *name));
            action.finalizers = present.map(|name| (*name).to_owned()).collect();
            action.has_more_finalizers = true;
        }
        let (CachedSpec::Whole(json) | CachedSpec::Outline(json, _)) = &action.spec;
        let metadata_size = action
            .metadata
            .as_ref()
            .map_or(0, |it| it.labels.len() + it.annotations.len());
        let is_oversize = json.len() + metadata_size > SPEC_LIMIT;
        let is_about_to_launch = status
            .as_ref()
            .is_some_and(|it| it.attempt_history.is_empty() && it.waiting.is_none() && !it.is_final());
        // What is wrong with a spec must go on being reported, and an outline would not show it.
        let is_plain =
            !action.is_translated && spec.undecodable_field.is_none() && spec.unused_field.is_none();
        let omitted = match spec.plain_work() {
            Ok(_) if is_plain && action.is_array => Some(OmittedWork::Array),
            Ok(Work::Pod(template)) if is_plain && (is_oversize || !is_about_to_launch) => {
                Some(OmittedWork::PodTemplate {
                    fingerprint: template.fingerprint(),
                })
            }
            Ok(Work::Resource(it))
                if is_plain && is_oversize && it.api_version.len() + it.kind.len() <= FIELD_LIMIT =>
            {
                Some(OmittedWork::Resource(Box::new((
                    it.api_version.clone(),
                    it.kind.clone(),
                ))))
            }
            _ => is_oversize.then_some(OmittedWork::Other),
        };
        if let Some(omitted) = omitted {
            action.spec = CachedSpec::Outline(outline(json, spec.fields.array.as_deref()), omitted);
        }
        // A sink reads only the labels of our API group once the action has ended.
        if let Some(metadata) = action.metadata.as_mut().filter(|_| is_oversize) {
            metadata.labels = entries_with(&[GROUP_PREFIX, QUEUE_LABEL_PREFIX], &metadata.labels);
            metadata.annotations = entries_with(&READ_ANNOTATIONS, &metadata.annotations);
        }
        // No decision follows from a final status, so its long messages are of no more use to us.
        let has_job = |status: &TaskActionStatus| status.attempt_history.iter().any(|it| it.handle.is_some());
        if let Some(status) = status.filter(|it| it.is_final() && !action.is_translated && !has_job(it)) {
            let status = without_messages(status, action.first_index().is_some());
            action.status = serde_json::to_string(&status).map_or(action.status, Into::into);
        }
        action
    }

    /// The action with its metadata, and as yet without the fields of its spec.
    pub fn to_action(&self, key: &Key) -> Action {
        let entries = |json: Option<&str>| {
            json.and_then(|it| serde_json::from_str(it).ok())
                .unwrap_or_default()
        };
        Action {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            uid: self.uid.to_string(),
            generation: self.generation,
            created_at: self.created_at,
            deleted_at: self.deleted_at,
            finalizers: self.finalizers.to_vec(),
            labels: entries(self.metadata.as_ref().map(|it| &*it.labels)),
            annotations: entries(self.metadata.as_ref().map(|it| &*it.annotations)),
            is_translated: self.is_translated,
            name_limit: self.name_limit,
            array: self.first_index().and(self.parent()).map(|(key, uid)| Owner {
                name: key.name.to_string(),
                uid: uid.clone(),
            }),
            ..Action::default()
        }
    }

    pub fn parent(&self) -> Option<&(Key, String)> {
        self.metadata.as_ref()?.parent.as_ref()
    }

    /// For a child of an array: its first item.
    pub fn first_index(&self) -> Option<u32> {
        self.metadata.as_ref()?.first_index
    }

    /// The key of the array whose child it is.
    pub fn array(&self) -> Option<&Key> {
        self.first_index().and(self.parent()).map(|(key, _)| key)
    }

    pub fn is_child_of(&self, array_uid: &str) -> bool {
        self.first_index()
            .and(self.parent())
            .is_some_and(|(_, uid)| uid == array_uid)
    }

    /// The fields of its spec that are at hand.
    pub fn decode_spec(&self) -> Spec {
        let (CachedSpec::Whole(json) | CachedSpec::Outline(json, _)) = &self.spec;
        Spec::decode(json)
    }

    pub fn decode_status(&self) -> Option<TaskActionStatus> {
        serde_json::from_str(&self.status).ok()
    }

    pub fn has_ended(&self) -> bool {
        self.summary
            .as_ref()
            .is_some_and(|summary| summary.phase.is_none())
    }

    pub fn awaits_sinks(&self) -> bool {
        self.finalizers.iter().any(|name| name == RECORD_FINALIZER)
    }

    /// The name of the action that this one runs again.
    pub fn retry_of(&self) -> Option<String> {
        let annotations = self
            .metadata
            .as_ref()
            .map(|it| &*it.annotations)
            .filter(|it| it.contains(RETRY_OF))?;
        serde_json::from_str::<BTreeMap<String, String>>(annotations)
            .ok()?
            .remove(RETRY_OF)
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted_at.is_some()
    }

    /// It has not ended, and is not being deleted.
    pub fn is_active(&self) -> bool {
        self.deleted_at.is_none()
            && self
                .summary
                .as_ref()
                .is_some_and(|summary| summary.phase.is_some())
    }
}

impl Summary {
    fn of(status: &TaskActionStatus) -> Self {
        let current = status
            .attempt_history
            .last()
            .filter(|it| it.finished_at.is_none() && !it.suspended);
        let busy_since = current.and_then(|it| {
            if status.admitted {
                &it.launched_at
            } else {
                &it.started_at
            }
            .as_ref()
        });
        Self {
            has_failed: status.error_state.is_some() && status.reason() != reason::ABORTED,
            since: status
                .finished_at()
                .or(busy_since.map(|time| time.0))
                .map(Timestamp::as_second),
            phase: status.active_phase(),
            waiting: status
                .waiting
                .as_ref()
                .map(|waiting| (Cause::named(&waiting.cause), waiting.since.0)),
            system_failures: status.system_failures,
            is_degraded: status.true_condition(condition::DEGRADED).is_some(),
        }
    }
}

fn outline(spec: &str, array: Option<&ArraySpec>) -> Box<str> {
    let array = array.and_then(|array| to_raw_value(&json!({"parallelism": array.parallelism})).ok());
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(spec).unwrap_or_default();
    fields.retain(|name, value| {
        let is_small = name == "onExitCodes" || name == "arrayPart" || value.get().len() <= FIELD_LIMIT;
        is_small && is_spec_field(name) && !KINDS_OF_WORK.contains(&name.as_str())
    });
    fields.extend(array.as_deref().map(|array| ("array".to_owned(), array)));
    serde_json::to_string(&fields).unwrap_or_default().into()
}

fn entries_with(prefixes: &[&str], labels: &str) -> Box<str> {
    let all: BTreeMap<String, String> = serde_json::from_str(labels).unwrap_or_default();
    let kept = all.iter().filter(|(key, value)| {
        value.len() <= VALUE_LIMIT && prefixes.iter().any(|prefix| key.starts_with(prefix))
    });
    serde_json::to_string(&kept.take(LABEL_LIMIT).collect::<BTreeMap<_, _>>())
        .unwrap_or_default()
        .into()
}

/// An array has yet to read the error of its child.
fn without_messages(mut status: TaskActionStatus, is_a_child: bool) -> TaskActionStatus {
    status.array.take_if(|_| !is_a_child);
    if let Some(error) = &mut status.error_state {
        error.message = text::capped(&error.message, if is_a_child { FIELD_LIMIT } else { 0 });
    }
    status.result = None;
    status.phase_history.clear();
    status.targets_tried.clear();
    let errors = status
        .attempt_history
        .iter_mut()
        .filter_map(|record| record.error.as_mut());
    errors
        .map(|error| &mut error.message)
        .chain(status.conditions.iter_mut().map(|it| &mut it.message))
        .for_each(String::clear);
    status
}
