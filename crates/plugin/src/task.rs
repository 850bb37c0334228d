//! The one description of an action that plugins see, whichever form it was written in.

use std::{any::Any, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::{Client, api::ApiResource};
use serde_json::Value;
use taskaction_api::ResourceWork;
use taskaction_lifecycle::{Action, Fault, Run};

#[derive(Clone)]
pub struct Task {
    pub action: Action,
    pub work: Work,
}

#[derive(Clone)]
pub enum Work {
    Pod(Arc<dyn Source>),
    Resource(Arc<Resource>),
    Sleep(Duration),
    /// Work that only its own plugin understands.
    Custom(Arc<dyn Any + Send + Sync>),
}

/// An object of any kind, such as that of `spec.resource`.
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub spec: ResourceWork,
    /// If a translator builds the manifest for each run: how, and what to say if its kind is not allowed.
    pub generated: Option<(Arc<dyn Source>, String)>,
}

/// Builds the object for each run.
#[async_trait]
pub trait Source: Send + Sync {
    /// The object as JSON. Of its metadata only labels and annotations are used.
    async fn build(&self, run: &Run, purpose: Purpose<'_>) -> Result<Value, Fault>;

    /// A digest of the work. An object that has lost its owner is adopted only if it has the same one.
    fn fingerprint(&self) -> Option<u64> {
        None
    }
}

pub enum Purpose<'a> {
    Launch(&'a LaunchContext),
    /// Nothing may be changed, and there may be no cluster. What has to be left out is added to `skipped`.
    Preview {
        context: Option<&'a LaunchContext>,
        skipped: &'a mut Vec<String>,
    },
}

impl<'a> Purpose<'a> {
    pub fn context(&self) -> Option<&'a LaunchContext> {
        match self {
            Self::Launch(context) => Some(context),
            Self::Preview { context, .. } => *context,
        }
    }
}

/// What is about to be created, and where.
pub struct LaunchContext {
    pub kind: ApiResource,
    pub namespace: String,
    pub client: Client,
}

impl Work {
    pub fn custom<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let Self::Custom(work) = self else { return None };
        work.clone().downcast().ok()
    }
}

impl Resource {
    /// The longest name of such a workload. Controllers add suffixes to it for their Pods, and a JobSet
    /// leaves the least room among the kinds that we know.
    pub const NAME_LIMIT: usize = 41;

    /// The manifest is parsed at each call, because as text it takes a fraction of the memory.
    pub fn manifest(&self) -> Value {
        Value::Object(self.spec.manifest.to_object())
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}
