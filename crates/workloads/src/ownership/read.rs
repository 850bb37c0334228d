//! Reads from an object's metadata whose it is.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, de::IgnoredAny};
use smol_str::SmolStr;
use taskaction_cluster::{Key, ManagedFields, RawObject};
use taskaction_lifecycle::{Action, DeletionPolicy, Run, Stage, is_workload_name};
use taskaction_targets::{Shared, Target};

use super::{
    ACTION_ANNOTATION, ACTION_UID_LABEL, ADOPTED_ANNOTATION, CONCURRENCY_ANNOTATION, FINALIZER,
    FINGERPRINT_ANNOTATION, FLYTE_FINALIZER, INSTALLATION_LABEL, LONGEST_LABEL, MANAGED_LABEL,
    MEMBER_ANNOTATION, RULES_ANNOTATION, RUN_ANNOTATION, TARGET_LABEL, WORKLOAD_LABEL,
};

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct Ownership {
    pub uid: String,
    /// The action that its metadata names.
    pub owner: Option<Owner>,
    pub attempt: i32,
    pub launch: i32,
    pub is_deleting: bool,
    pub has_owner_reference: bool,
    /// It has all the metadata by which our watch and our index find it.
    pub is_intact: bool,
    /// Its present owner adopted it.
    pub was_adopted: bool,
    /// It was created from a `spec.resource`, and so has rules for its state.
    pub has_rules: bool,
    /// Someone else has a finalizer on it, or manages some of its fields by server-side apply.
    pub is_shared: bool,
    pub fingerprint: Option<u64>,
    pub concurrency_key: Option<Box<str>>,
    /// Our finalizers, each with its index in the list.
    pub finalizers: Box<[(usize, &'static str)]>,
}

#[derive(Clone, Debug)]
pub struct Owner {
    pub action: Key,
    pub uid: String,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// We created it.
    Workload(DeletionPolicy),
    /// Another controller created it for the workload of this name. We only read it.
    Member(SmolStr),
    /// Someone copied a workload, with its metadata. We only remove our finalizer from it.
    Copy,
}

impl Ownership {
    pub fn read(object: &RawObject, target: &Target, shared: &Shared) -> Self {
        let key = object.key();
        let metadata: Metadata = object.parse_metadata().unwrap_or_default();
        let ours = |(index, finalizer): (usize, &String)| {
            [FINALIZER, FLYTE_FINALIZER]
                .into_iter()
                .find(|ours| ours == finalizer)
                .map(|ours| (index, ours))
        };
        // An object cannot claim an action that could not have put it in this namespace.
        let owner = metadata.owner(&key, target).filter(|owner| {
            let home = &owner.action.namespace;
            shared.serves(home)
                && target
                    .namespace_for(home)
                    .is_ok_and(|there| there == key.namespace)
        });
        let (attempt, launch) = metadata.run().unwrap_or_default();
        let finalizers: Box<[_]> = metadata.finalizers.iter().enumerate().filter_map(ours).collect();
        Self {
            uid: object.uid().to_owned(),
            attempt,
            launch,
            has_owner_reference: !metadata.owner_references.is_empty(),
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_intact: owner.is_some() && metadata.is_selected(target, &shared.installation),
            was_adopted: owner
                .as_ref()
                .is_some_and(|owner| metadata.annotations.get(ADOPTED_ANNOTATION) == Some(&owner.uid)),
            has_rules: metadata.annotations.contains_key(RULES_ANNOTATION),
            is_shared: finalizers.len() < metadata.finalizers.len()
                || metadata.managed_fields.has_an_applier(),
            fingerprint: metadata
                .annotations
                .get(FINGERPRINT_ANNOTATION)
                .and_then(|text| text.parse().ok()),
            concurrency_key: metadata
                .annotations
                .get(CONCURRENCY_ANNOTATION)
                .filter(|key| key.len() <= LONGEST_LABEL)
                .map(|key| key.as_str().into()),
            finalizers,
            owner,
        }
    }

    /// What its metadata says of the run that it was created for.
    pub fn run(&self) -> Run {
        Run {
            attempt: self.attempt,
            launch: self.launch,
            stage: Stage::Launched,
            ..Run::default()
        }
    }

    pub fn role(&self) -> Option<&Role> {
        self.owner.as_ref().map(|owner| &owner.role)
    }

    /// Whether it is the action's workload. Once status has recorded a UID, only that UID counts.
    pub fn is_workload_of(&self, action: &Action, recorded_uid: Option<&str>) -> bool {
        let names_action = self
            .owner
            .as_ref()
            .is_some_and(|owner| owner.uid == action.uid && matches!(owner.role, Role::Workload(_)));
        match recorded_uid {
            Some(uid) => uid == self.uid || (names_action && self.was_adopted),
            None => names_action,
        }
    }

    pub fn is_member_of(&self, workload: &str, action_uid: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| {
            owner.uid == action_uid && matches!(&owner.role, Role::Member(of) if of == workload)
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
    owner_references: Vec<OwnerReference>,
    deletion_timestamp: Option<IgnoredAny>,
    managed_fields: ManagedFields,
}

impl Metadata {
    fn run(&self) -> Option<(i32, i32)> {
        match self
            .annotations
            .get(RUN_ANNOTATION)
            .and_then(|numbers| numbers.split_once('.'))
        {
            Some((attempt, launch)) => attempt.parse().ok().zip(launch.parse().ok()),
            // Flyte's executor puts the attempt in a label.
            None => Some((self.labels.get("attempt")?.parse().ok()?, 0)),
        }
    }

    /// Whether [`super::selector`] matches it.
    fn is_selected(&self, target: &Target, installation: &str) -> bool {
        let label = |name| self.labels.get(name).map(String::as_str);
        if target.is_local() {
            (label(MANAGED_LABEL), label(TARGET_LABEL)) == (Some("true"), None)
        } else {
            (label(TARGET_LABEL), label(INSTALLATION_LABEL)) == (Some(&target.name), Some(installation))
        }
    }

    fn owner(&self, key: &Key, target: &Target) -> Option<Owner> {
        let named_in = |annotation, role| {
            let (namespace, name) = self.annotations.get(annotation)?.split_once('/')?;
            Some(Owner {
                action: Key::new(namespace, name),
                uid: self.labels.get(ACTION_UID_LABEL)?.clone(),
                role,
            })
        };
        let is_action =
            |owner: &OwnerReference| owner.kind == "TaskAction" && owner.api_version == "flyte.org/v1";
        let has_other_controller = self
            .owner_references
            .iter()
            .any(|owner| owner.controller == Some(true) && !is_action(owner));
        let reference = self
            .owner_references
            .iter()
            .find(|owner| is_action(owner) && target.is_beside_actions());
        // A controller passes labels on to what it creates, but never finalizers. Only a copy has those.
        let has_our_finalizer = self.finalizers.iter().any(|finalizer| finalizer == FINALIZER);
        let member_of = self
            .labels
            .get(WORKLOAD_LABEL)
            .filter(|workload| has_other_controller || (**workload != key.name && !has_our_finalizer));
        let mut owner = match (member_of, reference) {
            (Some(workload), None) => return named_in(MEMBER_ANNOTATION, Role::Member(workload.into())),
            _ if has_other_controller => return None,
            (_, Some(reference)) => Owner {
                action: Key::new(&key.namespace, &reference.name),
                uid: reference.uid.clone(),
                role: Role::Workload(DeletionPolicy::Collected),
            },
            (None, None) if target.is_beside_actions() => {
                named_in(ACTION_ANNOTATION, Role::Workload(DeletionPolicy::Disowned))?
            }
            (None, None) => named_in(ACTION_ANNOTATION, Role::Workload(DeletionPolicy::Ours))?,
        };
        let is_flytes = |(attempt, _): (i32, i32)| {
            flytes_short_name(&format!("{}-{}", owner.action.name, attempt.saturating_sub(1))) == key.name
        };
        if !is_workload_name(&owner.action.name, &key.name) && !self.run().is_some_and(is_flytes) {
            owner.role = Role::Copy;
        }
        Some(owner)
    }
}

/// The name that Flyte's executor gives an object whose usual name is too long for its kind: `f`, and a
/// 32-bit FNV-1a hash in a base 32 of its own.
fn flytes_short_name(usual: &str) -> String {
    const DIGITS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz123456";
    let hash = usual.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    let digit = |place: u32| {
        char::from(DIGITS[usize::try_from((u64::from(hash) << 3 >> (5 * place)) & 31).unwrap_or(0)])
    };
    std::iter::once('f').chain((0..7).rev().map(digit)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_name_is_shortened_as_flytes_executor_does_it() {
        assert_eq!(super::flytes_short_name(&"a".repeat(48)), "ftzi1s4i");
    }
}
