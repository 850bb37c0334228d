//! The one description of an action that plugins see, whichever form it was written in.

use std::{any::Any, sync::Arc, time::Duration};

use kube::api::ApiResource;
use serde_json::{Value, json};
use taskaction_api::TaskActionSpec;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Fault, Run, Subject, spec_duration};

use crate::{
    Inherited, LaunchContext, Target,
    ownership::Claim,
    pod::{self, MemoryGrowth, PodSource, Template},
    resource::{AllowedKind, Resource, pod_templates},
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

    /// Turns what [`Work::preview`] built into the object that would be created on `target`.
    pub fn finish_workload(
        &self,
        object: &mut Value,
        run: &Run,
        target: &Target,
        installation: &str,
        inherited: &Inherited,
    ) -> Result<(), Fault> {
        let claim = Claim { action: &self.subject, run, target, installation, inherited };
        self.claim_workload(object, claim)?;
        if let Work::Resource(resource) = &self.work {
            resource.label_pods(object, claim);
        }
        Ok(())
    }

    /// A Pod from each Pod template in a workload, roughly as its controller will create it.
    pub fn member_pods(workload: &Value) -> Vec<Value> {
        let metadata = &workload["metadata"];
        let pod = |template: &Value| {
            json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {
                    "generateName": format!("{}-", metadata["name"].as_str().unwrap_or_default()),
                    "namespace": metadata["namespace"],
                    "labels": template["metadata"]["labels"],
                    "annotations": template["metadata"]["annotations"],
                },
                "spec": template["spec"],
            })
        };
        pod_templates::holders(&workload["spec"]).into_iter().map(pod).collect()
    }

    pub(crate) fn claim_workload(&self, object: &mut Value, claim: Claim<'_>) -> Result<(), Fault> {
        pod::memory::raise(object, &claim.run.raised_memory);
        let variables = [
            ("TASKACTION_NAME", self.subject.name.clone()),
            ("TASKACTION_ATTEMPT", claim.run.attempt.to_string()),
        ];
        for spec in pod_templates::pod_specs(object) {
            pod_templates::add_variables(spec, &variables);
        }
        claim.set_owner(object, self.work.fingerprint())
    }
}

impl Work {
    pub(crate) fn fingerprint(&self) -> Option<u64> {
        match self {
            Self::Pod(source) => source.fingerprint(),
            Self::Resource(resource) => resource.fingerprint(),
            Self::Sleep(_) | Self::Custom(_) => None,
        }
    }

    pub fn custom<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let Self::Custom(work) = self else { return None };
        work.clone().downcast().ok()
    }

    /// The kind of object that a launch would create, and the object as far as it can be known: see
    /// [`PodSource::preview`]. `None` for work that creates nothing.
    pub async fn preview(
        &self,
        run: &Run,
        context: Option<&LaunchContext>,
        allowed: &[AllowedKind],
        skipped: &mut Vec<String>,
    ) -> Result<Option<(ApiResource, Result<Value, Fault>)>, Fault> {
        Ok(match self {
            Self::Pod(source) => Some((pod::kind(), source.preview(run, context, skipped).await)),
            Self::Resource(resource) => {
                Some((resource.kind_among(allowed)?, resource.preview(run, context, skipped).await))
            }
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
