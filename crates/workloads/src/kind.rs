//! What is particular to one kind of workload. A kind has no cache and no counters.

use serde_json::Value;
use taskaction_api::pod_templates;

use crate::cel::Rules;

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
    /// For a kind whose success rests on its Pods' phases: how many Pods its controller has counted as
    /// failed. That shows whether it took a killed Pod that exited 0 for a success.
    pub failed_pods: fn(object: &Value) -> Option<usize>,
    /// The JSON pointer to the field that suspends it.
    pub suspend: &'static str,
    /// What follows its name in that of the Pod whose exit is its outcome, if its controller never replaces that Pod.
    pub primary_pod_suffix: Option<&'static str>,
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
    failed_pods: |_| None,
    suspend: "/spec/suspend",
    primary_pod_suffix: None,
    refusal_events: |_, _| EventSource::own("FailedCreate"),
    refusal_in_status: |_| None,
    linked_fields: &[],
    stops_by_deadline: false,
};

/// Selects the Events that are about one workload.
#[derive(Clone, Debug)]
pub struct EventSource {
    pub reason: &'static str,
    /// If the Events are on objects that it creates: their kind, and the prefixes of their names.
    pub children: Option<(&'static str, Vec<String>)>,
}

impl EventSource {
    /// Events on the workload's own object.
    pub fn own(reason: &'static str) -> Self {
        Self {
            reason,
            children: None,
        }
    }

    /// The field selector for these Events, given the workload's UID. It can match too many: see [`Self::covers`].
    pub fn selector(&self, uid: &str) -> String {
        match &self.children {
            Some((kind, _)) => format!("involvedObject.kind={kind},reason={}", self.reason),
            None => format!("involvedObject.uid={uid},reason={}", self.reason),
        }
    }

    /// Whether a selected Event on the object with this name is about the workload.
    pub fn covers(&self, name: &str) -> bool {
        self.children
            .as_ref()
            .is_none_or(|(_, prefixes)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
    }
}
