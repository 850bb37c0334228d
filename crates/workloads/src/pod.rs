//! What the status of a Pod means.
//!
//! `view` is what the cache keeps of a Pod. Its state comes from `ending` if the Pod is over for its task,
//! and otherwise from `starting`. `exit` explains the exit of one container, and `silent_kill` corrects it.

mod ending;
mod exit;
pub(crate) mod memory;
pub(crate) mod placement;
mod requests;
pub(crate) mod runner;
pub mod silent_kill;
pub(crate) mod starting;
#[cfg(test)]
mod tests;
mod view;
mod wire;

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ApiResource;

pub(crate) use self::{view::PodView, wire::Pod as WirePod};

/// How long a Pod that cannot start is given for its cause to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StartGrace {
    /// A Secret or ConfigMap is missing.
    pub missing_config: Duration,
    /// The image will not pull, or the runtime cannot create the container.
    pub image_pull: Duration,
}

impl Default for StartGrace {
    fn default() -> Self {
        Self {
            missing_config: Duration::from_mins(1),
            image_pull: Duration::from_mins(3),
        }
    }
}

pub(crate) fn kind() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}
