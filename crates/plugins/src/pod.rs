//! The work of `spec.template` and of Flyte's tasks: where a Pod comes from, and what its status means.
//!
//! `view` is what the cache keeps of a Pod. Its state comes from `ending` if the Pod is over for its task,
//! and otherwise from `starting`. `exit` explains the exit of one container, and `silent_kill` corrects it.

mod ending;
mod exit;
pub(crate) mod memory;
mod silent_kill;
pub(crate) mod starting;
mod template;
#[cfg(test)]
mod tests;
mod view;
mod wire;

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ApiResource;
use serde_json::Value;
use taskaction_lifecycle::{Fault, Run};

pub(crate) use self::view::PodView;
pub use self::{memory::MemoryGrowth, template::Template};
use crate::LaunchContext;

/// Names the container whose exit decides the outcome. Without it, the first does.
pub const PRIMARY_ANNOTATION: &str = "primary_container_name";

/// Where a task's Pod comes from.
#[async_trait]
pub trait PodSource: Send + Sync {
    /// The Pod for a run, as JSON. Of its metadata only labels and annotations are used.
    async fn pod(&self, run: &Run, context: &LaunchContext) -> Result<Value, Fault>;

    /// The same Pod, as far as it can be known without changing anything, and without a cluster if
    /// there is no `context`. What had to be left out is added to `skipped`.
    async fn preview(
        &self,
        run: &Run,
        context: Option<&LaunchContext>,
        skipped: &mut Vec<String>,
    ) -> Result<Value, Fault>;

    /// A digest of the work. A Pod that has lost its owner is adopted only if it has the same one.
    fn fingerprint(&self) -> Option<u64> {
        None
    }
}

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
        Self { missing_config: Duration::from_mins(1), image_pull: Duration::from_mins(3) }
    }
}

pub(crate) fn kind() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}
