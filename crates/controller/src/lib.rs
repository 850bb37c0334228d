//! Reconciles TaskActions.
//!
//! A [`Controller`] lists and watches TaskActions, while its plugins watch workloads. Each change puts the
//! action's key in the [`Queue`]. On the leader, workers take keys from there and reconcile them. A standby only
//! notes them.
//!
//! ```text
//! watches ──> Queue ──> load a snapshot ──> decide ──> execute
//! ```
//!
//! This crate makes the requests, and `taskaction-lifecycle` makes the decisions. Work comes in through
//! `taskaction-translate`, is run by plugins, and its ends go out through a list of sinks.

mod actions;
mod arrays;
mod cached;
mod controller;
mod events;
mod gauges;
mod handlers;
mod metrics;
mod queue;
mod reconcile;
mod standby;
#[cfg(test)]
mod tests;
mod workers;

pub use controller::{Components, Controller};
pub use handlers::Handlers;
pub use metrics::{Format, Metrics};
pub use queue::Queue;
