//! The one description of an action that plugins see, whichever form it was written in.

use std::{any::Any, sync::Arc, time::Duration};

use kube::api::ApiResource;
use serde_json::Value;
use taskaction_api::TaskActionSpec;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Fault, Run, Subject, spec_duration};

use crate::{
    Place,
    pod::{self, MemoryGrowth, PodSource, Template},
    resource::{AllowedKind, Resource},
};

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

    /// The kind of object that a launch would create, and the object as far as it can be known: see
    /// [`PodSource::preview`]. `None` for work that creates nothing.
    pub async fn preview(
        &self,
        run: &Run,
        place: Option<&Place>,
        allowed: &[AllowedKind],
        skipped: &mut Vec<String>,
    ) -> Result<Option<(ApiResource, Result<Value, Fault>)>, Fault> {
        Ok(match self {
            Self::Pod(source) => Some((pod::kind(), source.preview(run, place, skipped).await)),
            Self::Resource(resource) => Some((resource.kind_among(allowed)?, resource.build())),
            Self::Sleep(_) | Self::Custom(_) => None,
        })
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
        let sleep = spec_duration("sleep", spec.sleep.as_deref())?;
        sleep.map(Self::Sleep).ok_or_else(|| Fault::invalid_spec("spec: names no work"))
    }
}
