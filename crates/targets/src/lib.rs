//! The places where workloads can run.
//!
//! A [`Target`] is a cluster, namespace or node pool as the administrator describes it, and [`Targets`] has
//! them all. A [`TargetClient`] is our connection to one. It also remembers what that target has refused: a
//! breaker for launches that keep failing, and an [`AdmissionQueue`] for those that were told to wait.

mod admission_queue;
mod client;
mod target;
mod targets;

pub use admission_queue::{AdmissionQueue, Waker};
pub use client::{Shared, TargetClient};
pub use target::{PodOverrides, Target};
pub use targets::Targets;
