//! What is particular to one kind of workload. A kind has no cache and no counters.

use serde_json::Value;

use crate::resource::{RuleMatch, Rules, pod_templates};

/// The defaults suit a kind about which we know nothing. To add a kind, put it in a file under `kinds`,
/// and list it in `kinds.rs`.
pub trait WorkloadKind: Sync {
    /// Whether this describes the kind with that API group and name.
    fn is(&self, group: &str, kind: &str) -> bool;

    // How it is built.

    /// JSON pointers to the objects whose `labels` and `annotations` its controller gives to its Pods.
    fn pod_metadata(&self, manifest: &Value) -> Vec<String> {
        pod_templates::find(manifest).into_iter().map(|template| template + "/metadata").collect()
    }

    // How it is observed.

    /// The CEL rules that apply where an action gives none of its own.
    fn rules(&self) -> Option<Rules> {
        None
    }

    /// Whether its controller is done with it. An action's own rules can end the attempt before that.
    fn has_finished(&self, object: &Value) -> bool {
        self.rules().is_some_and(|rules| {
            matches!(rules.evaluate(object), Ok(RuleMatch::Succeeded | RuleMatch::Failed))
        })
    }

    /// How many of its Pods can still run, if its status says. This is used when we cannot see them.
    fn live_pods(&self, _object: &Value) -> Option<i64> {
        None
    }

    /// For a kind whose success rests on its Pods' phases: how many Pods its controller has counted as
    /// failed. That shows whether it took a killed Pod that exited 0 for a success.
    fn failed_pods(&self, _object: &Value) -> Option<usize> {
        None
    }

    fn is_suspended(&self, object: &Value) -> bool {
        object["spec"]["suspend"] == true
    }

    /// The name of the Pod whose exit is the object's outcome, if its controller never replaces that Pod.
    fn primary_pod(&self, _name: &str) -> Option<String> {
        None
    }

    /// Where its controller reports that the API server refused a Pod.
    fn refusal_events(&self, _name: &str, _object: &Value) -> EventSource {
        EventSource::own("FailedCreate")
    }

    /// The same report, if its controller also puts it in status. An Event may come too late for an object
    /// that fails at the first refusal.
    fn refusal_in_status<'a>(&self, _object: &'a Value) -> Option<&'a str> {
        None
    }

    /// JSON pointers below `status` to the strings that links to it are made from.
    fn linked_fields(&self) -> &'static [&'static str] {
        &[]
    }

    // How it is stopped.

    /// A JSON pointer, and the value there that stops it while keeping logs. Without one it is deleted.
    fn gentle_stop(&self) -> Option<(&'static str, Value)> {
        None
    }
}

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
        Self { reason, children: None }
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
