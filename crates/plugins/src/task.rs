//! The one description of an action that plugins see, whichever form it was written in.

use std::{any::Any, sync::Arc, time::Duration};

use taskaction_api::{TaskActionSpec, duration};
use taskaction_cluster::Key;
use taskaction_lifecycle::{Backoff, Fault, Limits, Subject};

use crate::{
    pod::{MemoryGrowth, PodSource, Template},
    resource::Resource,
};

const DEFAULT_RETRY_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Task {
    pub subject: Subject,
    pub work: Work,
    pub memory_growth: Option<MemoryGrowth>,
}

#[derive(Clone)]
#[non_exhaustive]
pub enum Work {
    Pod(Arc<dyn PodSource>),
    Resource(Arc<Resource>),
    Sleep(Duration),
    /// Work that only its own plugin understands.
    Custom(Arc<dyn Any + Send + Sync>),
}

impl Task {
    pub fn key(&self) -> Key {
        Key::new(&self.subject.namespace, &self.subject.name)
    }
}

impl Work {
    pub fn custom<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let Self::Custom(work) = self else { return None };
        work.clone().downcast().ok()
    }

    /// The work of an action in the plain form.
    pub fn of(spec: &TaskActionSpec) -> Result<Self, Fault> {
        if let Some(template) = &spec.template {
            let primary_container = spec.primary_container.clone();
            return Ok(Self::Pod(Arc::new(Template { json: template.clone(), primary_container })));
        }
        if let Some(resource) = &spec.resource {
            return Ok(Self::Resource(Arc::new(Resource::new(resource)?)));
        }
        let sleep = length("sleep", spec.sleep.as_deref())?;
        sleep.map(Self::Sleep).ok_or_else(|| Fault::invalid_spec("spec: names no work"))
    }
}

fn length(field: &str, text: Option<&str>) -> Result<Option<Duration>, Fault> {
    text.map(duration::parse)
        .transpose()
        .map_err(|error| Fault::invalid_spec(format!("spec.{field}: {error}")))
}

/// The limits that the spec sets, over `base`.
pub fn limits(spec: &TaskActionSpec, base: Option<Limits>) -> Result<Limits, Fault> {
    let base = base
        .unwrap_or(Limits { retry_backoff: Backoff::doubling(DEFAULT_RETRY_BACKOFF), ..Limits::default() });
    Ok(Limits {
        retries: spec.retries.unwrap_or(base.retries),
        retry_backoff: length("retryBackoff", spec.retry_backoff.as_deref())?
            .map_or(base.retry_backoff, Backoff::doubling),
        timeout: length("timeout", spec.timeout.as_deref())?.or(base.timeout),
        queue_timeout: length("queueTimeout", spec.queue_timeout.as_deref())?.or(base.queue_timeout),
        deadline: length("deadline", spec.deadline.as_deref())?.or(base.deadline),
        ttl: spec.ttl().or(base.ttl),
    })
}
