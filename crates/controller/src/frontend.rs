//! The interface to a system that creates TaskActions in a form of its own, and wants to hear of them.

use std::collections::BTreeMap;

use serde::Deserialize;
use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp};
use taskaction_cluster::Key;
use taskaction_lifecycle::{Failure, Fault, Limits, Subject};
use taskaction_plugins::{Work, Workload};

/// An action's labels and annotations.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// An action as its frontend wrote it.
pub struct FrontendAction<'a> {
    pub subject: Subject,
    pub spec: &'a TaskActionSpec,
    pub metadata: &'a Metadata,
}

/// What a frontend's spec asks for.
#[derive(Clone)]
pub struct Translation {
    pub work: Work,
    /// The spec's own `retries`, `timeout` and so on override these.
    pub limits: Limits,
    /// Why the settings no longer allow this work. A workload that exists is still followed to its end.
    pub launch_blocker: Option<Fault>,
}

/// What a frontend wants done to an action's own object.
#[derive(Debug, Default)]
pub struct FollowUp {
    /// Remove the frontend's finalizer.
    pub release: bool,
    /// Set these labels. An empty value removes the label.
    pub labels: Vec<(&'static str, String)>,
    /// Delete the action.
    pub delete: bool,
    /// When to ask again, if nothing changes before.
    pub wake_at: Option<Timestamp>,
}

/// None of these methods makes a request.
pub trait Frontend: Send + Sync {
    /// Whether the spec is in this frontend's form.
    fn claims(&self, spec: &TaskActionSpec) -> bool;

    fn translate(
        &self,
        action: &FrontendAction<'_>,
        status: &TaskActionStatus,
    ) -> Result<Translation, Failure>;

    /// The longest name that the workloads of this spec may have, if that is less than an object's.
    fn name_limit(&self, _spec: &TaskActionSpec) -> Option<usize> {
        None
    }

    /// The work whose object `preview` shows, given the translated work.
    fn work_to_preview(&self, work: Work) -> Result<Work, Fault>;

    /// Sets the fields that only the frontend reads, in a status that is about to be stored.
    fn decorate(&self, action: &FrontendAction<'_>, status: &mut TaskActionStatus, now: Timestamp);

    /// The finalizer that keeps an action until the frontend has heard of its end.
    fn finalizer(&self) -> &'static str;

    /// Whether that finalizer must be on the action before the frontend hears that it has begun.
    fn needs_finalizer(&self, action: &FrontendAction<'_>) -> bool;

    /// Tells the frontend of a final status before it is stored, and returns whether it has heard. If not,
    /// the frontend wakes the action once it has.
    fn announce_end(
        &self,
        action: &FrontendAction<'_>,
        status: &TaskActionStatus,
        workloads: &[Workload],
        now: Timestamp,
    ) -> bool;

    /// The reason and the message of a warning about this stored status, if it deserves one.
    fn warning(
        &self,
        action: &FrontendAction<'_>,
        status: &TaskActionStatus,
    ) -> Option<(&'static str, String)>;

    /// Tells the frontend of a stored status. For an action that is being deleted, `deletion_deadline`
    /// is when the finalizer must go even if the frontend has not heard.
    fn follow_up(
        &self,
        action: &FrontendAction<'_>,
        status: &TaskActionStatus,
        deletion_deadline: Option<Timestamp>,
        workloads: &[Workload],
        now: Timestamp,
    ) -> FollowUp;

    /// The action of this name no longer exists.
    fn forget(&self, action: &Key);
}
