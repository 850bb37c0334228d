//! A workload that exists, as the controller sees it when it cleans up.

use std::sync::Arc;

use taskaction_api::Timestamp;
use taskaction_cluster::Key;
use taskaction_lifecycle::{DeletionPolicy, Run};

/// Something that a plugin created for an action.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub key: Key,
    pub uid: String,
    pub action_uid: String,
    /// The run that it was created for.
    pub run: Run,
    /// None of its containers is running or can start.
    pub stopped: bool,
    /// For a Pod: its containers, by which their logs are found.
    pub containers: Arc<[Container]>,
    /// It runs or could, and has not been asked to stop or has ignored that for too long.
    pub needs_abort: bool,
    /// It still has our finalizer.
    pub needs_finalize: bool,
    /// What happens to it when its action is deleted.
    pub deletion_policy: DeletionPolicy,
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
