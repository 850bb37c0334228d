//! What is particular to one kind of workload. A kind has no cache and no counters.

use serde_json::Value;
use taskaction_api::{Timestamp, pod_templates};
use taskaction_lifecycle::members::{Primary, Reading};

use crate::{cel::Rules, events::EventSummary};

/// To add a kind, put it in a file under `kinds`, and list it in `kinds.rs`.
pub struct Kind {
    pub group: &'static str,
    pub names: &'static [&'static str],
    /// JSON pointers to the objects whose `labels` and `annotations` its controller gives to its Pods.
    pub pod_metadata: fn(manifest: &Value) -> Vec<String>,
    /// Its controller gives each Pod an owner reference, so a Pod without one is somebody's copy.
    pub owns_its_pods: bool,
    /// The CEL rules that apply where an action gives none of its own.
    pub rules: Option<Rules>,
    /// How many of its Pods can still run, if its status says. This is used when we cannot see them.
    pub live_pods: fn(object: &Value) -> Option<i64>,
    /// How its Pods are to be read.
    pub reading: fn(object: &Value) -> Reading,
    /// Changes its manifest before it is created.
    pub prepare: fn(manifest: &mut Value),
    /// The JSON pointer to the field that suspends it.
    pub suspend: &'static str,
    /// The role of the Pod without which it cannot go on, and a test for that Pod's name.
    pub primary_pod: fn(object: &Value) -> Option<PrimaryPod>,
    /// The JSON pointer to that Pod's template, if its controller tells nobody when the Pod is refused.
    pub unreported_template: Option<&'static str>,
    /// Where its controller reports that the API server refused a Pod.
    pub refusal_events: fn(name: &str, object: &Value) -> EventSource,
    /// The same report, if its controller also puts it in status. An Event may come too late for an object
    /// that fails at the first refusal.
    pub refusal_in_status: fn(object: &Value) -> Option<&str>,
    /// JSON pointers below `status` to the strings that links to it are made from.
    pub linked_fields: &'static [&'static str],
    /// An `activeDeadlineSeconds` in the past stops it and keeps its logs. Any other kind is deleted.
    pub stops_by_deadline: bool,
}

pub type PrimaryPod = (Primary, fn(name: &str) -> bool);

/// A kind about which we know nothing. Its action must give the rule for success.
pub const UNKNOWN: Kind = Kind {
    group: "",
    names: &[],
    pod_metadata: |manifest| {
        pod_templates::find(manifest)
            .into_iter()
            .map(|it| it + "/metadata")
            .collect()
    },
    owns_its_pods: false,
    rules: None,
    live_pods: |_| None,
    reading: |_| Reading::default(),
    prepare: |_| {},
    suspend: "/spec/suspend",
    primary_pod: |_| None,
    unreported_template: None,
    refusal_events: |_, _| EventSource::own(&["FailedCreate"]),
    refusal_in_status: |_| None,
    linked_fields: &[],
    stops_by_deadline: false,
};

/// Selects the Events that are about one workload.
#[derive(Clone, Debug)]
pub struct EventSource {
    pub reasons: &'static [&'static str],
    /// If the Events are on objects that it creates: their kind, and the prefixes of their names.
    pub children: Option<(&'static str, Vec<String>)>,
}

impl EventSource {
    /// Events on the workload's own object.
    pub fn own(reasons: &'static [&'static str]) -> Self {
        Self {
            reasons,
            children: None,
        }
    }

    /// The field selector for these Events, given the workload's UID. It can match too many: see [`Self::covers`].
    pub fn selector(&self, uid: &str) -> String {
        match &self.children {
            Some((kind, _)) => format!("involvedObject.kind={kind},type=Warning"),
            None => format!("involvedObject.uid={uid}"),
        }
    }

    /// Whether a selected Event is one of them.
    pub fn covers(&self, event: &EventSummary) -> bool {
        let is_a_child =
            |(_, prefixes): &(_, Vec<String>)| prefixes.iter().any(|prefix| event.object.starts_with(prefix));
        self.reasons.contains(&event.reason.as_str()) && self.children.as_ref().is_none_or(is_a_child)
    }
}

/// The object's condition of this type and status.
pub fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> &'a Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|it| it["type"] == kind && it["status"] == status)
        .unwrap_or(&Value::Null)
}

/// When the object was last resumed.
pub fn resumed_at(object: &Value) -> Option<Timestamp> {
    condition(object, "Suspended", "False")["lastTransitionTime"]
        .as_str()?
        .parse()
        .ok()
}

/// Whether a Pod that fails stays, with its exit. With any other `restartPolicy` its controller deletes it in the end.
pub fn keeps_failed_pods(object: &Value) -> bool {
    pod_templates::holders(object)
        .iter()
        .all(|template| template["spec"]["restartPolicy"] == "Never")
}
