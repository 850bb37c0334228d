//! The metadata that ties a workload, and its member Pods, to an action.
//!
//! Labels can be copied and removed, so they only find candidates. What proves that an object is an
//! action's workload is its UID, which the action's status records.

mod read;

use serde_json::{Map, Value, json};
use taskaction_lifecycle::{Fault, Run, Subject};

pub(crate) use self::read::{Ownership, Role};
use crate::{Inherited, Target};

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

/// Keeps a workload, and with it its result, until the action's status has recorded that result.
pub const FINALIZER: &str = "taskaction.flyte.org/result";

/// The label selector for our workloads on one target, and for their member Pods.
pub(crate) fn selector(target: &Target, installation: &str) -> String {
    if target.is_local() {
        format!("{MANAGED_LABEL}=true,!{TARGET_LABEL}")
    } else {
        format!("{TARGET_LABEL}={},{INSTALLATION_LABEL}={installation}", target.name)
    }
}

/// Makes `object` the run's workload on a target. It keeps the object's labels and annotations, except
/// those with our prefix, and replaces the rest of its metadata.
pub fn set_owner(
    object: &mut Value,
    action: &Subject,
    run: &Run,
    target: &Target,
    installation: &str,
) -> Result<(), Fault> {
    let claim = Claim { action, run, target, installation, inherited: Inherited::NOTHING };
    let mut metadata = json!({
        "name": run.name,
        "namespace": target.namespace_for(&action.namespace)?,
        "labels": merged(&object["metadata"]["labels"], claim.labels()),
        "annotations": merged(&object["metadata"]["annotations"], claim.annotations()),
        "finalizers": [FINALIZER],
    });
    if target.is_beside_actions() {
        metadata["ownerReferences"] = json!([claim.owner_reference()]);
    }
    target.admit(object)?;
    if let Some(object) = object.as_object_mut() {
        object.insert("metadata".to_owned(), metadata);
    }
    Ok(())
}

/// An action's claim on one workload, from which all of this metadata follows.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub action: &'a Subject,
    pub run: &'a Run,
    pub target: &'a Target,
    pub installation: &'a str,
    pub inherited: &'a Inherited,
}

type Entries = Vec<(&'static str, String)>;

impl Claim<'_> {
    /// [`set_owner`], with the fingerprint of the work and what the action passes on.
    pub fn set_owner(&self, object: &mut Value, fingerprint: Option<u64>) -> Result<(), Fault> {
        set_owner(object, self.action, self.run, self.target, self.installation)?;
        add(&mut object["metadata"], "annotations", self.concurrency());
        for (key, value) in &self.inherited.labels {
            object["metadata"]["labels"][key] = value.as_str().into();
        }
        if let Some(fingerprint) = fingerprint {
            add(
                &mut object["metadata"],
                "annotations",
                vec![(FINGERPRINT_ANNOTATION, fingerprint.to_string())],
            );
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
        let uid = if are_labelled { self.action.uid.clone() } else { String::new() };
        add(metadata, "labels", vec![(WORKLOAD_LABEL, self.run.name.clone())]);
        add(metadata, "annotations", vec![(MEMBER_ANNOTATION, self.action_name()), (PODS_ANNOTATION, uid)]);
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
        let with = |list: &str, ours: Value| {
            let others = existing[list].as_array().into_iter().flatten().filter(|item| **item != ours);
            others.cloned().chain([ours.clone()]).collect::<Value>()
        };
        let mut metadata = self.repair();
        add(&mut metadata, "annotations", vec![(ADOPTED_ANNOTATION, self.action.uid.clone())]);
        metadata["finalizers"] = with("finalizers", FINALIZER.into());
        metadata["ownerReferences"] = with("ownerReferences", self.owner_reference());
        metadata
    }

    fn labels(&self) -> Entries {
        let mut labels =
            vec![(MANAGED_LABEL, "true".to_owned()), (ACTION_UID_LABEL, self.action.uid.clone())];
        labels.extend(
            (self.action.name.len() <= LONGEST_LABEL).then(|| (NAME_LABEL, self.action.name.clone())),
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
            (RUN_ANNOTATION, format!("{}.{}", self.run.attempt, self.run.launch)),
        ]
    }

    fn concurrency(&self) -> Entries {
        self.inherited.concurrency_key.iter().map(|key| (CONCURRENCY_ANNOTATION, key.clone())).collect()
    }

    fn action_name(&self) -> String {
        format!("{}/{}", self.action.namespace, self.action.name)
    }

    fn owner_reference(&self) -> Value {
        let Subject { name, uid, .. } = self.action;
        json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "name": name, "uid": uid, "controller": true})
    }
}

/// The user's labels or annotations, without any that could pass for ours, and with ours added.
fn merged(users: &Value, ours: Entries) -> Map<String, Value> {
    let mut entries = users.as_object().cloned().unwrap_or_default();
    entries.retain(|key, _| !key.starts_with(PREFIX));
    entries.extend(ours.into_iter().map(|(key, value)| (key.to_owned(), value.into())));
    entries
}

/// `metadata` must be one that this module has built.
fn add(metadata: &mut Value, field: &str, entries: Entries) {
    for (key, value) in entries {
        metadata[field][key] = value.into();
    }
}
