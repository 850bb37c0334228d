//! The interface to those who hear how actions go and end.
//!
//! The controller has a list of [`Sink`]s. What a sink sends follows from status, so after a restart it can
//! be sent again. A sink sends in the background: none of these methods makes a request.

use std::sync::Arc;

use taskaction_api::{Key, TaskActionSpec, TaskActionStatus, Timestamp};
use taskaction_lifecycle::{Action, Workload};
use taskaction_record::Record;

/// An action, as a sink is told of it.
#[derive(Clone, Copy)]
pub struct Notice<'a> {
    pub action: &'a Action,
    /// `None` if the cache leaves it out: see [`Sink::needs_spec`].
    pub spec: Option<&'a TaskActionSpec>,
    pub status: &'a TaskActionStatus,
    pub workloads: &'a [Workload],
    pub now: Timestamp,
}

/// What a sink wants done to the action's own object.
#[derive(Debug, Default)]
pub struct FollowUp {
    /// Remove the sink's finalizer.
    pub release: bool,
    /// Set these labels. `None` removes one.
    pub labels: Vec<(&'static str, Option<String>)>,
    /// Delete the action.
    pub delete: bool,
    /// When to ask again, if nothing changes before.
    pub wake_at: Option<Timestamp>,
}

pub trait Sink: Send + Sync {
    /// The finalizer that keeps an action until the sink has received its end.
    fn finalizer(&self) -> &'static str;

    /// Whether that finalizer must be on the action before the sink hears that it has begun.
    fn needs_finalizer(&self, action: &Action, spec: &TaskActionSpec) -> bool;

    /// Whether it must be there before anything at all is done for the action.
    fn needs_finalizer_first(&self, _action: &Action) -> bool {
        false
    }

    /// Whether a TTL must wait, because the sink has yet to store this finished action. It wakes the action once it has.
    fn delays_expiry(&self, _action: &Action) -> bool {
        false
    }

    /// The end of an action has just been stored. A crash may lose this call.
    fn take_record(&self, _record: &Arc<Record>) {}

    /// Whether a large spec must be read for this sink, even if the action has ended.
    fn needs_spec(&self, action: &Action) -> bool;

    /// Tells the sink of a final status before it is stored, and returns whether it has received that. If
    /// not, the sink wakes the action once it has.
    fn announce_end(&self, notice: Notice<'_>) -> bool;

    /// Tells the sink of a stored status. For an action that is being deleted, `deletion_deadline` is when
    /// the finalizer must go even if the sink has received nothing.
    fn follow_up(&self, notice: Notice<'_>, deletion_deadline: Option<Timestamp>) -> FollowUp;

    /// The action of this name no longer exists.
    fn forget(&self, action: &Key);
}
