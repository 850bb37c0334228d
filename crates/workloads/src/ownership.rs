//! The metadata that ties a workload, and its member Pods, to an action.
//!
//! Labels can be copied and removed, so they only find candidates. What proves that an object is an
//! action's workload is its UID, which the action's status records.

mod read;

use serde_json::{Map, Value, json};
use taskaction_api::{ARRAY_LABEL, QUEUE_LABEL_PREFIX};
use taskaction_lifecycle::{Action, Fault, Run};
use taskaction_targets::Target;

pub(crate) use self::read::{Ownership, Role};

const PREFIX: &str = "taskaction.flyte.org/";
/// Only objects with this label are watched. Flyte's executor uses the same one.
pub const MANAGED_LABEL: &str = "flyte.org/managed";
pub const ACTION_UID_LABEL: &str = "taskaction.flyte.org/uid";
/// The action's name, for people to select by. It is left out if it does not fit a label.
pub const NAME_LABEL: &str = "taskaction.flyte.org/name";
const LONGEST_LABEL: usize = 63;
/// On member Pods: the name of the Job or other object that they belong to.
pub const WORKLOAD_LABEL: &str = "taskaction.flyte.org/workload";
/// On the workloads of targets other than `local`. Each of those targets has a watch of its own.
const TARGET_LABEL: &str = "taskaction.flyte.org/target";
const INSTALLATION_LABEL: &str = "taskaction.flyte.org/installation";

/// The action as `<namespace>/<name>`, which may be too long for a label.
pub const ACTION_ANNOTATION: &str = "taskaction.flyte.org/action";
/// The same on member Pods. An older operator would take a Pod with [`ACTION_ANNOTATION`] for a workload.
const MEMBER_ANNOTATION: &str = "taskaction.flyte.org/member-of";
/// The [`ACTION_UID_LABEL`] of the object's member Pods, or empty if we could not label them.
pub const PODS_ANNOTATION: &str = "taskaction.flyte.org/pods";
/// `<attempt>.<launch>`, from which a status that has lost its record can be rebuilt.
const RUN_ANNOTATION: &str = "taskaction.flyte.org/run";
/// A digest of the action's work, by which the workload is recognized after a restore from a backup.
const FINGERPRINT_ANNOTATION: &str = "taskaction.flyte.org/fingerprint";
/// The concurrency key under which it was launched.
const CONCURRENCY_ANNOTATION: &str = "taskaction.flyte.org/concurrency";
/// The UID of the action that adopted it. That action's status may still have the UID from before.
const ADOPTED_ANNOTATION: &str = "taskaction.flyte.org/adopted-by";

/// The rules are stored on the object, so that its state is known even when its action is gone.
pub const RULES_ANNOTATION: &str = "resource.taskaction.flyte.org/rules";
/// We have deleted it in the foreground. Once the finalizer `foregroundDeletion` is gone, so are its Pods.
pub const STOPPING_ANNOTATION: &str = "resource.taskaction.flyte.org/stopping";

/// We have suspended it, so it is ours to resume.
pub const SUSPENDED_ANNOTATION: &str = "resource.taskaction.flyte.org/suspended";

/// Keeps a workload, and with it its result, until the action's status has recorded that result.
pub const FINALIZER: &str = "taskaction.flyte.org/result";

/// Flyte's executor put this finalizer on the workloads that we take over from it.
pub const FLYTE_FINALIZER: &str = "flyte/flytek8s";

/// The label selector for our workloads on one target, and for their member Pods.
pub(crate) fn selector(target: &Target, installation: &str) -> String {
    if target.is_local() {
        format!("{MANAGED_LABEL}=true,!{TARGET_LABEL}")
    } else {
        format!(
            "{TARGET_LABEL}={},{INSTALLATION_LABEL}={installation}",
            target.name
        )
    }
}

/// An action's claim on one workload, from which all of this metadata follows.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub action: &'a Action,
    pub run: &'a Run,
    pub target: &'a Target,
    pub installation: &'a str,
}

type Entries = Vec<(&'static str, String)>;

impl Claim<'_> {
    /// Makes `object` the run's workload on the target. It keeps the object's labels and annotations, except
    /// those with our prefix, and replaces the rest of its metadata.
    pub fn set_owner(&self, object: &mut Value, fingerprint: Option<u64>) -> Result<(), Fault> {
        let mut labels = merged(&object["metadata"]["labels"], self.labels());
        let for_kueue = self
            .action
            .labels
            .iter()
            .filter(|(key, _)| key.starts_with(QUEUE_LABEL_PREFIX));
        labels.extend(for_kueue.map(|(key, value)| (key.clone(), value.as_str().into())));
        let mut annotations = [self.annotations(), self.concurrency()].concat();
        annotations.extend(fingerprint.map(|fingerprint| (FINGERPRINT_ANNOTATION, fingerprint.to_string())));
        let mut metadata = json!({
            "name": self.run.name,
            "namespace": self.target.namespace_for(&self.action.namespace)?,
            "labels": labels,
            "annotations": merged(&object["metadata"]["annotations"], annotations),
            "finalizers": [FINALIZER],
        });
        if self.target.is_beside_actions() {
            metadata["ownerReferences"] = json!([self.owner_reference()]);
        }
        self.target.admit(object)?;
        if let Some(object) = object.as_object_mut() {
            object.insert("metadata".to_owned(), metadata);
        }
        Ok(())
    }

    /// Marks the metadata of a Pod template, so that we see the Pods that are made from it.
    pub fn label_members(&self, metadata: &mut Map<String, Value>) {
        let mut labels = self.labels();
        labels.push((WORKLOAD_LABEL, self.run.name.clone()));
        let annotations = [vec![(MEMBER_ANNOTATION, self.action_name())], self.concurrency()].concat();
        for (field, ours) in [("labels", labels), ("annotations", annotations)] {
            let entries = merged(metadata.get(field).unwrap_or(&Value::Null), ours);
            metadata.insert(field.to_owned(), entries.into());
        }
    }

    /// Notes on the object whether we will see its Pods. It also gets their label and annotation, because
    /// some operators copy an object's metadata to its Pods.
    pub fn declare_members(&self, object: &mut Value, are_labelled: bool) {
        let metadata = &mut object["metadata"];
        let uid = if are_labelled {
            self.action.uid.clone()
        } else {
            String::new()
        };
        add(metadata, "labels", vec![(WORKLOAD_LABEL, self.run.name.clone())]);
        add(
            metadata,
            "annotations",
            vec![(MEMBER_ANNOTATION, self.action_name()), (PODS_ANNOTATION, uid)],
        );
    }

    /// The merge patch of metadata that brings a workload back into our watch.
    pub fn repair(&self) -> Value {
        let mut metadata = json!({});
        add(&mut metadata, "labels", self.labels());
        add(&mut metadata, "annotations", self.annotations());
        metadata
    }

    /// The merge patch of metadata that makes an object with this `existing` metadata the action's own.
    pub fn adoption(&self, existing: &Value) -> Value {
        let mut metadata = self.with_finalizer(self.repair(), existing);
        add(
            &mut metadata,
            "annotations",
            vec![(ADOPTED_ANNOTATION, self.action.uid.clone())],
        );
        metadata["ownerReferences"] = appended(&existing["ownerReferences"], self.owner_reference());
        metadata
    }

    /// `patch`, with our finalizer and the label by which `kubectl taskaction release` finds it.
    pub fn with_finalizer(&self, mut patch: Value, existing: &Value) -> Value {
        patch["labels"][ACTION_UID_LABEL] = self.action.uid.as_str().into();
        patch["finalizers"] = appended(&existing["finalizers"], FINALIZER.into());
        patch
    }

    fn labels(&self) -> Entries {
        let mut labels = vec![
            (MANAGED_LABEL, "true".to_owned()),
            (ACTION_UID_LABEL, self.action.uid.clone()),
        ];
        labels.extend(
            (self.action.name.len() <= LONGEST_LABEL).then(|| (NAME_LABEL, self.action.name.clone())),
        );
        labels.extend(
            self.action
                .array
                .as_ref()
                .map(|array| (ARRAY_LABEL, array.name.clone())),
        );
        if !self.target.is_local() {
            labels.extend([
                (TARGET_LABEL, self.target.name.clone()),
                (INSTALLATION_LABEL, self.installation.to_owned()),
            ]);
        }
        labels
    }

    fn annotations(&self) -> Entries {
        vec![
            (ACTION_ANNOTATION, self.action_name()),
            (
                RUN_ANNOTATION,
                format!("{}.{}", self.run.attempt, self.run.launch),
            ),
        ]
    }

    fn concurrency(&self) -> Entries {
        self.action
            .concurrency
            .iter()
            .map(|it| (CONCURRENCY_ANNOTATION, it.key.clone()))
            .collect()
    }

    fn action_name(&self) -> String {
        format!("{}/{}", self.action.namespace, self.action.name)
    }

    fn owner_reference(&self) -> Value {
        let Action { name, uid, .. } = self.action;
        json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "name": name, "uid": uid, "controller": true})
    }
}

fn appended(list: &Value, ours: Value) -> Value {
    let mut items = list.as_array().cloned().unwrap_or_default();
    items.retain(|item| *item != ours);
    items.push(ours);
    items.into()
}

/// The user's labels or annotations, without any that could pass for ours, and with ours added.
fn merged(users: &Value, ours: Entries) -> Map<String, Value> {
    let mut entries = users.as_object().cloned().unwrap_or_default();
    entries.retain(|key, _| !key.starts_with(PREFIX));
    entries.extend(
        ours.into_iter()
            .map(|(key, value)| (key.to_owned(), value.into())),
    );
    entries
}

/// `metadata` must be one that this module has built.
fn add(metadata: &mut Value, field: &str, entries: Entries) {
    for (key, value) in entries {
        metadata[field][key] = value.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_keeps_only_its_labels_and_annotations_and_none_that_could_pass_for_ours() {
        let labels = json!({"a": "b", "flyte.org/managed": "no", "taskaction.flyte.org/target": "east"});
        let mut pod = json!({"metadata": {"name": "x", "namespace": "kube-system", "finalizers": ["x"], "labels": labels}});
        let action = Action {
            namespace: "ml".into(),
            name: "a".into(),
            uid: "u".into(),
            ..Action::default()
        };
        let run = Run {
            name: "a-0".to_owned(),
            ..Run::default()
        };
        let claim = Claim {
            action: &action,
            run: &run,
            target: &Target::named("local"),
            installation: "",
        };
        claim.set_owner(&mut pod, None).unwrap();
        let metadata = &pod["metadata"];
        assert_eq!(
            (&metadata["namespace"], &metadata["name"]),
            (&json!("ml"), &json!("a-0"))
        );
        assert_eq!(
            metadata["labels"],
            json!({"a": "b", "flyte.org/managed": "true", "taskaction.flyte.org/name": "a", "taskaction.flyte.org/uid": "u"})
        );
        assert_eq!(metadata["finalizers"], json!([FINALIZER]));
    }
}
