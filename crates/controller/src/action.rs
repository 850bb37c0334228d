//! A TaskAction as one reconcile sees it, and the task that it asks for.

mod decode;
mod stored;
mod template;

use std::{sync::Arc, time::Duration};

use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp};
use taskaction_cluster::Key;
use taskaction_lifecycle::{Controls, Failure, Fault, Limits, Policy, Rank, Subject, reconcile::ActionView};
use taskaction_plugins::{Inherited, Task, Work, pod::MemoryGrowth};

pub use self::stored::{Omitted, Stored};
use crate::{Frontend, FrontendAction, Metadata, Targets, Translation};

/// Spec and status are decoded separately, so that an action with a bad spec can still be failed.
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct Action {
    pub key: Key,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub created_at: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub finalizers: Vec<String>,
    /// See [`Stored::lacks_finalizers`].
    pub lacks_finalizers: bool,
    pub controls: Controls,
    pub inherited: Inherited,
    ttl: Option<Duration>,
    abort: bool,
    name_limit: Option<usize>,
    targets: Vec<String>,
    /// Large parts of its spec are missing, so it cannot be planned.
    pub lacks_parts: bool,
    pub is_large: bool,
    form: Form,
    /// The first field of the spec that could not be decoded, and was left out.
    undecodable_field: Option<Box<Fault>>,
    /// The first field of the spec that is set and does nothing.
    unused_field: Option<Box<Fault>>,
    pub status: Result<TaskActionStatus, String>,
}

enum Form {
    Plain(ConfiguredWork),
    /// It is translated at each use, because the result depends on its status.
    Frontend(Box<FrontendForm>),
    Invalid(Fault),
}

struct FrontendForm {
    frontend: Arc<dyn Frontend>,
    spec: TaskActionSpec,
    metadata: Metadata,
}

/// The work of a spec, with the spec's editable fields applied.
#[derive(Clone)]
struct ConfiguredWork {
    work: Work,
    limits: Limits,
    memory_growth: Option<MemoryGrowth>,
    /// The first editable field whose value cannot be used.
    invalid_field: Option<Box<Fault>>,
}

/// What an action asks for, whichever form it was written in.
pub struct Plan {
    pub task: Task,
    pub ignored_field: Option<Fault>,
    pub launch_blocker: Option<Fault>,
}

impl Action {
    /// Of the limits this has only the time to live. The others come with [`Self::plan`].
    pub fn subject(&self, targets: &Targets) -> Subject {
        Subject {
            namespace: self.key.namespace.to_string(),
            name: self.key.name.to_string(),
            uid: self.uid.clone(),
            created_at: self.created_at,
            abort: self.abort,
            limits: Limits { ttl: self.ttl, ..Limits::default() },
            name_limit: self.name_limit,
            targets: targets.choices(&self.targets),
        }
    }

    /// The task to run, or why there is none. Once the action `is_accepted`, a bad edit of its spec is
    /// ignored, and a target that has left the settings counts as unreachable.
    pub fn plan(
        &self,
        status: &TaskActionStatus,
        targets: &Targets,
        is_accepted: bool,
    ) -> Result<Plan, Failure> {
        let undecodable = self.undecodable_field.as_deref().cloned();
        let (configured, launch_blocker) = match &self.form {
            Form::Plain(configured) => (configured.clone(), None),
            Form::Frontend(form) => {
                let Translation { work, limits, launch_blocker } =
                    form.frontend.translate(&form.action(self.subject(targets)), status)?;
                (ConfiguredWork::new(work, limits, &form.spec), launch_blocker)
            }
            Form::Invalid(fault) => return Err(undecodable.unwrap_or(fault.clone()).into()),
        };
        let ConfiguredWork { work, limits, memory_growth, invalid_field } = configured;
        let ignored_field = undecodable.or(invalid_field.map(|fault| *fault));
        if !is_accepted {
            ignored_field.clone().map_or_else(|| targets.check(&self.targets), Err)?;
        }
        let task = Task { subject: Subject { limits, ..self.subject(targets) }, work, memory_growth };
        Ok(Plan {
            task,
            ignored_field: ignored_field.or(self.unused_field.as_deref().cloned()),
            launch_blocker,
        })
    }

    /// The frontend that wrote this action, if one did, and the action in its terms.
    pub fn frontend(&self, targets: &Targets) -> Option<(&dyn Frontend, FrontendAction<'_>)> {
        let Form::Frontend(form) = &self.form else { return None };
        Some((form.frontend.as_ref(), form.action(self.subject(targets))))
    }

    pub fn view<'a>(
        &self,
        subject: &'a Subject,
        policy: &'a Policy,
        status: Option<&'a TaskActionStatus>,
    ) -> ActionView<'a> {
        ActionView {
            subject,
            policy,
            status,
            deleted_at: self.deleted_at,
            is_orphaning: self.has_finalizer("orphan"),
        }
    }

    pub fn rank(&self) -> Rank {
        Rank::new(self.controls.priority, self.created_at)
    }

    /// It has not ended, and is not being deleted.
    pub fn is_active(&self) -> bool {
        self.deleted_at.is_none() && self.status.as_ref().is_ok_and(|status| !status.is_final())
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }
}

impl FrontendForm {
    fn action(&self, subject: Subject) -> FrontendAction<'_> {
        FrontendAction { subject, spec: &self.spec, metadata: &self.metadata }
    }
}

impl ConfiguredWork {
    fn new(work: Work, limits: Limits, spec: &TaskActionSpec) -> Self {
        let (limits, invalid_limit) = limits.overridden_where_valid(spec);
        let growth = spec.on_out_of_memory.as_ref().map(MemoryGrowth::new).transpose();
        let invalid_field = invalid_limit.or(growth.clone().err()).map(Box::new);
        Self { work, limits, memory_growth: growth.unwrap_or_default(), invalid_field }
    }
}
