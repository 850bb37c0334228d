//! The built-in plugins: one that sleeps, and one for every workload that is a Kubernetes object.
//!
//! That one, in `kubernetes`, keeps two facts apart:
//!
//! - The *outcome* comes from the object's own status.
//! - Whether it has *stopped*, and why it cannot start, come from its Pods. A Pod is its own only Pod.
//!   For other kinds we label the Pod templates, and watch the *member Pods* that are made from them.
//!
//! What differs between a Pod, a Job and a DaskJob is in one small file each, under `kinds`. `pod` and `object`
//! say what a status means, and [`ownership`] has the metadata that ties a workload to its action.

mod allowed;
mod build;
mod cel;
mod events;
mod kind;
mod kinds;
mod kubernetes;
mod object;
pub mod ownership;
mod pod;
mod preview;
mod sleep;

use std::sync::Arc;

pub use allowed::AllowedKind;
pub use pod::StartGrace;
pub use preview::{Rendered, preview};
use taskaction_plugin::{Environment, Registry};

/// Starts the watches of the built-in plugins.
pub fn start(environment: &Environment, grace: StartGrace, allowed: &[AllowedKind]) -> Registry {
    let mut plugins = Registry::default();
    plugins.add(Arc::new(sleep::SleepPlugin));
    for plugin in kubernetes::KubernetesPlugin::pair(environment, grace, allowed) {
        plugins.add(Arc::new(plugin));
    }
    plugins
}
pub use pod::runner::NAME as RUNNER_CONTAINER;
