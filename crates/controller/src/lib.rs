//! Reconciles TaskActions.
//!
//! A [`Controller`] exists for one period of leadership. It lists and watches TaskActions, while its
//! plugins watch workloads. Each change puts the action's key in the [`Queue`], from which workers take
//! keys and reconcile them.
//!
//! ```text
//! watches ──> Queue ──> reconcile: add finalizers ──> observe, decide, launch ──> write status
//!                                  ──> stop and release workloads ──> remove finalizers
//! ```
//!
//! This crate makes the requests, and `taskaction-lifecycle` makes the decisions. Everything after the
//! status write follows from the stored status alone, so a new leader can finish what an old one began.
//!
//! A spec that another system wrote in its own terms, as Flyte does, is translated by a [`Frontend`].
//!
//! This crate serves the operator's own programs. Only what `taskaction-operator` and
//! `taskaction-flyte` re-export is a stable interface.

mod action;
mod actions;
mod controller;
mod events;
mod frontend;
mod metrics;
mod preview;
mod queue;
mod reconcile;
mod targets;
#[cfg(test)]
mod tests;
mod workers;

pub use controller::{Components, Controller};
pub use events::UPDATE_REFUSED;
pub use frontend::{FollowUp, Frontend, FrontendAction, Metadata, Translation};
pub use metrics::{Format, Metrics};
pub use preview::{Previewer, Rendered};
pub use queue::Queue;
pub use reconcile::WORKLOADS_FINALIZER;
pub use targets::Targets;
