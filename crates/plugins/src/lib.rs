//! Plugins run an action's work and report on it.
//!
//! A [`Plugin`] creates a workload, observes it and stops it. It keeps no counters and decides no
//! retries: `taskaction-lifecycle` does that, in the same way for every plugin.
//!
//! One plugin, in `kubernetes`, runs every workload that is a Kubernetes object. It keeps two facts apart:
//!
//! - The *outcome* comes from the object's own status.
//! - Whether it has *stopped*, and why it cannot start, come from its Pods. A Pod is its own only Pod.
//!   For other kinds we label the Pod templates, and watch the *member Pods* that are made from them.
//!
//! What differs between a Pod, a Job and a DaskJob is in one small file each, under `kinds`.
//!
//! A [`Target`] is a cluster, namespace or node pool where workloads can run, and a [`TargetClient`] is
//! our connection to it. [`ownership`] has the metadata that ties a workload to its action.

mod fault;
mod kind;
mod kinds;
mod kubernetes;
pub mod ownership;
mod plugin;
pub mod pod;
mod registry;
pub mod resource;
mod sleep;
mod target;
mod target_client;
mod task;
mod workload;

pub use fault::{classify_refusal, fault};
pub use plugin::{Inherited, LiveWork, Plugin, RunContext};
pub use registry::{Environment, Registry};
pub use target::{PodOverrides, Target};
pub use target_client::{LaunchContext, Shared, TargetClient, Waker};
pub use task::{Task, Work};
pub use workload::{Container, Workload};
