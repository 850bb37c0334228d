//! The metadata that ties a workload to its action.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use taskaction_cluster::{Key, RawObject};
use taskaction_lifecycle::{Fault, Run, Subject};

use crate::{Common, Fate, Target};

/// Only objects with this label are watched. It is Flyte's too.
pub const MANAGED_LABEL: &str = "flyte.org/managed";
pub const ACTION_UID_LABEL: &str = "taskaction.flyte.org/uid";
/// `<namespace>/<name>`, which may be too long for a label.
pub const ACTION_ANNOTATION: &str = "taskaction.flyte.org/action";
/// `<attempt>.<launch>`, from which a status that has lost its record can be rebuilt.
const RUN_ANNOTATION: &str = "taskaction.flyte.org/run";
/// On the workloads of targets other than `local`, which each have a watch of their own.
const TARGET_LABEL: &str = "taskaction.flyte.org/target";
const INSTALLATION_LABEL: &str = "taskaction.flyte.org/installation";
/// Keeps a workload, and so its result, until the action's status has it.
pub const FINALIZER: &str = "taskaction.flyte.org/result";
/// Flyte's executor put this one on the workloads that we adopt from it.
const FLYTE_FINALIZER: &str = "flyte/flytek8s";

#[derive(Debug, Default)]
pub struct Marks {
    pub uid: String,
    pub owner: Option<Owner>,
    pub attempt: i32,
    pub launch: i32,
    pub deleting: bool,
    /// Our finalizers, with their places in the list.
    pub held_by: Box<[(usize, &'static str)]>,
}

#[derive(Debug)]
pub struct Owner {
    pub action: Key,
    pub uid: String,
    pub fate: Fate,
}

/// Selects our workloads on one target.
pub(crate) fn selector(target: &Target, installation: &str) -> String {
    if target.is_local() {
        format!("{MANAGED_LABEL}=true,!{TARGET_LABEL}")
    } else {
        format!("{TARGET_LABEL}={},{INSTALLATION_LABEL}={installation}", target.name)
    }
}

/// Makes `object` the run's workload on a target. Of the metadata that it had, only labels and
/// annotations stay, and none that could pass for ours.
pub fn stamp(
    object: &mut Value,
    action: &Subject,
    run: &Run,
    target: &Target,
    installation: &str,
) -> Result<(), Fault> {
    let namespace = target.namespace_for(&action.namespace)?;
    let with = |field: &str, ours: &[(&str, &str)]| {
        let mut entries = object["metadata"][field].as_object().cloned().unwrap_or_default();
        entries.retain(|key, _| !key.starts_with("taskaction.flyte.org/"));
        entries.extend(ours.iter().map(|(key, value)| ((*key).to_owned(), (*value).into())));
        entries
    };
    let mut labels = vec![(MANAGED_LABEL, "true"), (ACTION_UID_LABEL, &action.uid)];
    if !target.is_local() {
        labels.extend([(TARGET_LABEL, target.name.as_str()), (INSTALLATION_LABEL, installation)]);
    }
    let (owner, numbers) =
        (format!("{}/{}", action.namespace, action.name), format!("{}.{}", run.attempt, run.launch));
    let mut metadata = json!({
        "name": run.name,
        "namespace": namespace,
        "labels": with("labels", &labels),
        "annotations": with("annotations", &[(ACTION_ANNOTATION, &owner), (RUN_ANNOTATION, &numbers)]),
        "finalizers": [FINALIZER],
    });
    if target.is_beside_actions() {
        let (name, uid) = (&action.name, &action.uid);
        metadata["ownerReferences"] = json!([{"apiVersion": "flyte.org/v1", "kind": "TaskAction", "name": name, "uid": uid, "controller": true}]);
    }

    target.admit(object)?;
    if let Some(object) = object.as_object_mut() {
        object.insert("metadata".to_owned(), metadata);
    }
    Ok(())
}

impl Marks {
    pub(crate) fn read(object: &RawObject, target: &Target, common: &Common) -> Self {
        let metadata = object.parse::<Envelope>().unwrap_or_default().metadata;
        let ours = |(index, finalizer): (usize, &String)| {
            [FINALIZER, FLYTE_FINALIZER].into_iter().find(|ours| ours == finalizer).map(|ours| (index, ours))
        };
        let namespace = object.key().namespace;
        let (attempt, launch) = metadata.run().unwrap_or_default();
        Self {
            attempt,
            launch,
            uid: object.uid().to_owned(),
            // A workload cannot claim an action that could not have put it there.
            owner: metadata.owner(&namespace, target).filter(|owner| {
                let home = &owner.action.namespace;
                common.serves(home) && target.namespace_for(home).is_ok_and(|there| there == namespace)
            }),
            deleting: metadata.deletion_timestamp.is_some(),
            held_by: metadata.finalizers.iter().enumerate().filter_map(ours).collect(),
        }
    }

    pub fn belongs_to(&self, action: &Subject) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.uid == action.uid)
    }
}

#[derive(Default, Deserialize)]
struct Envelope {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
    owner_references: Vec<Reference>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
}

impl Metadata {
    fn run(&self) -> Option<(i32, i32)> {
        match self.annotations.get(RUN_ANNOTATION).and_then(|numbers| numbers.split_once('.')) {
            Some((attempt, launch)) => attempt.parse().ok().zip(launch.parse().ok()),
            // As Flyte's executor labels its Pods.
            None => Some((self.labels.get("attempt")?.parse().ok()?, 0)),
        }
    }

    fn owner(&self, namespace: &str, target: &Target) -> Option<Owner> {
        let is_action =
            |owner: &&Reference| owner.kind == "TaskAction" && owner.api_version == "flyte.org/v1";
        if let Some(owner) =
            self.owner_references.iter().find(is_action).filter(|_| target.is_beside_actions())
        {
            return Some(Owner {
                action: Key::new(namespace, &owner.name),
                uid: owner.uid.clone(),
                fate: Fate::Collected,
            });
        }
        let (namespace, name) = self.annotations.get(ACTION_ANNOTATION)?.split_once('/')?;
        let fate = if target.is_beside_actions() { Fate::Disowned } else { Fate::Ours };
        Some(Owner {
            action: Key::new(namespace, name),
            uid: self.labels.get(ACTION_UID_LABEL)?.clone(),
            fate,
        })
    }
}
