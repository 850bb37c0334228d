//! The places where workloads can run.
//!
//! A [`Target`] is a cluster, namespace or node pool as the administrator describes it, and [`Targets`] has
//! them all. A [`TargetClient`] is our connection to one. It has a breaker for launches that keep failing, and
//! shows that target's quotas to the [`AdmissionQueue`], which says when an action may launch.

mod admission_queue;
mod client;
mod target;
mod targets;

pub use admission_queue::{AdmissionQueue, Waker};
pub use client::{Shared, TargetClient};
pub use target::{PodOverrides, Target};
pub use targets::Targets;
