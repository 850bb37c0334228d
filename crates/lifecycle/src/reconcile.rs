//! The decisions of one reconcile, in the order in which the controller asks for them.
//!
//! 1. [`ActionView::needs_workloads_finalizer`]: whether the action needs our finalizer.
//! 2. [`advance`]: observe the workload, decide, launch and fail over, until status must be stored.
//! 3. [`crate::is_routine`]: whether that write may wait for the next change.
//! 4. [`cleanup_due`]: what to stop and release, given the status that is now stored.
//!
//! The controller and the simulation in this crate's tests both call these same functions.

mod advance;
mod cleanup;
mod finalizers;
mod state;

use taskaction_api::{TaskActionStatus, Timestamp};

pub use self::{
    advance::{Runner, advance, fail},
    cleanup::{can_postpone, cleanup_due, handles_to_cancel, needs_live_read, without_handle},
    finalizers::Elsewhere,
    state::ReconcileState,
};
use crate::{Controls, DeletionPolicy, Fault, Policy, Run, Subject};

/// What [`advance`] needs to know besides the action's status.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub subject: &'a Subject,
    pub policy: &'a Policy,
    /// An edit of the spec that cannot be used. It is reported in status, and the work goes on.
    pub ignored_field: Option<&'a Fault>,
    /// Why no workload may be launched. One that exists already is followed to its end.
    pub launch_blocker: Option<&'a Fault>,
    /// The plugin's create is not safe to repeat, so status is written before and after it.
    pub stores_handle: bool,
    pub controls: &'a Controls,
    /// [`crate::slots::Slots`] has a slot for it under its concurrency limit.
    pub has_slot: bool,
}

impl<'a> Inputs<'a> {
    pub fn new(subject: &'a Subject, policy: &'a Policy) -> Self {
        Self {
            subject,
            policy,
            ignored_field: None,
            launch_blocker: None,
            stores_handle: false,
            controls: Controls::NONE,
            has_slot: false,
        }
    }
}

/// An action as it is stored, for the decisions about cleanup and finalizers.
#[derive(Clone, Copy)]
pub struct ActionView<'a> {
    pub subject: &'a Subject,
    pub policy: &'a Policy,
    /// `None` if it cannot be decoded.
    pub status: Option<&'a TaskActionStatus>,
    pub deleted_at: Option<Timestamp>,
    /// It is being deleted with `--cascade=orphan`.
    pub is_orphaning: bool,
}

/// A workload that exists, and whose metadata names an action.
#[derive(Clone, Copy)]
pub struct WorkloadView<'a> {
    pub uid: &'a str,
    pub action_uid: &'a str,
    pub run: &'a Run,
    pub stopped: bool,
    pub needs_abort: bool,
    pub needs_finalize: bool,
    pub deletion_policy: DeletionPolicy,
}

/// Whether an earlier reconcile has accepted the action's spec. From then on, an edit of the spec or of
/// the operator's settings must not fail work that has started.
pub fn is_accepted(status: &TaskActionStatus) -> bool {
    !status.conditions.is_empty()
}
