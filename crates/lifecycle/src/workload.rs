//! A workload that exists, as cleanup and the sinks see it.

use std::{sync::Arc, time::Instant};

use taskaction_api::{Key, Timestamp};

use crate::{Action, Run};

/// Something whose metadata says that a plugin created it for an action.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct Workload {
    pub key: Key,
    pub uid: String,
    pub origin: Origin,
    /// The run that it was created for.
    pub run: Run,
    /// None of its containers is running or can start.
    pub stopped: bool,
    /// It runs or could, and has not been asked to stop or has ignored that for too long.
    pub needs_abort: bool,
    /// If it has been asked to stop: when it will have ignored that for too long.
    pub abort_again_at: Option<Instant>,
    /// It still has our finalizer.
    pub needs_finalize: bool,
    /// We have suspended it.
    pub is_suspended: bool,
    /// It has ephemeral volumes, whose claims count towards a quota until it is deleted.
    pub holds_claims: bool,
    /// A Pod is its own only Pod. Any other workload has its member Pods here.
    pub pods: Vec<Pod>,
    /// The few fields of its own status that links to it are made from, such as the address of its
    /// dashboard. Each comes with its JSON pointer below `status`.
    pub status_fields: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// We launched it for the action with this UID.
    Launched {
        action_uid: String,
        deletion_policy: DeletionPolicy,
    },
    /// Someone copied a workload with its metadata. We only remove our finalizer from it.
    #[default]
    Copied,
}

/// What happens to a workload when its action is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionPolicy {
    /// Kubernetes' garbage collector deletes it, or it is being deleted already.
    Collected,
    /// The operator must delete it, because it is in another namespace or cluster than its action.
    Ours,
    /// It stays, as after `kubectl delete --cascade=orphan`.
    Disowned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub key: Key,
    pub uid: String,
    pub stopped: bool,
    /// Its primary container passes its readiness probe.
    pub is_ready: bool,
    /// It is being deleted, so the kubelet will remove its logs as soon as it has stopped.
    pub is_deleting: bool,
    pub containers: Arc<[Container]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    /// The container runtime's ID. It is empty until the container has been created.
    pub id: String,
    pub is_init: bool,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

impl Workload {
    /// False for the workload of an earlier action that had the same name.
    pub fn belongs_to(&self, action: &Action) -> bool {
        matches!(&self.origin, Origin::Launched { action_uid, .. } if *action_uid == action.uid)
    }

    pub(crate) fn is_of(&self, run: &Run) -> bool {
        (&self.run.name, &self.run.target) == (&run.name, &run.target)
    }
}
