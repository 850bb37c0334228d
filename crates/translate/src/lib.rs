//! Turns an action's spec into a [`Task`]. Nothing here makes a request.
//!
//! A plain spec names its work itself. One that another system wrote in a form of its own, as Flyte does,
//! goes through that system's [`Translator`]. The controller and `kubectl taskaction preview` both use this crate.

mod array;
mod spec;
mod template;

use std::sync::Arc;

pub use array::{Array, selected_items};
use async_trait::async_trait;
pub use spec::{Spec, decode_part};
use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp};
use taskaction_lifecycle::{Action, Failure, Fault, Limits, NameLimit};
use taskaction_plugin::{Resource, Task, Work};
use taskaction_targets::Targets;

#[async_trait]
pub trait Translator: Send + Sync {
    /// Whether the spec is in this translator's form.
    fn claims(&self, spec: &TaskActionSpec) -> bool;

    /// The longest name that the workloads of this spec may have, if that is less than an object's.
    fn name_limit(&self, spec: &TaskActionSpec) -> Option<usize>;

    fn translate(
        &self,
        action: &Action,
        spec: &TaskActionSpec,
        status: &TaskActionStatus,
    ) -> Result<Translation, Failure>;

    /// Sets the fields that only its own system reads, in a status that is about to be stored.
    fn amend(&self, action: &Action, spec: &TaskActionSpec, status: &mut TaskActionStatus, now: Timestamp);

    /// Why the action, with all that it runs, must be left to its own system. The spec may not be at hand.
    fn leaves_alone(&self, action: &Action, status: &TaskActionStatus) -> Option<&'static str>;

    /// The reason and the message of a warning about this stored status, if it deserves one.
    fn warning(&self, action: &Action, status: &TaskActionStatus) -> Option<(&'static str, String)>;

    /// Waits until it has learnt what it needs to translate.
    async fn synced(&self);
}

pub struct Translation {
    pub work: Work,
    /// The spec's own `retries`, `timeout` and so on override these.
    pub limits: Limits,
    /// Why the settings no longer allow this work. A workload that exists is still followed to its end.
    pub launch_blocker: Option<Fault>,
    pub is_interruptible: bool,
    /// What the spec asks for, and the work will go without.
    pub unused_field: Option<Fault>,
}

#[derive(Clone)]
pub struct Translators {
    pub all: Vec<Arc<dyn Translator>>,
    pub targets: Arc<Targets>,
}

impl Translators {
    /// `None` for a plain spec.
    pub fn of(&self, spec: &TaskActionSpec) -> Option<&dyn Translator> {
        self.all
            .iter()
            .map(AsRef::as_ref)
            .find(|translator| translator.claims(spec))
    }

    pub fn name_limit(&self, spec: &TaskActionSpec) -> Option<NameLimit> {
        let (length, allows_dots) = match &spec.resource {
            Some(resource) => (Resource::NAME_LIMIT, !resource.names_hosts()),
            None => (self.of(spec)?.name_limit(spec)?, true),
        };
        Some(NameLimit {
            length: length.try_into().unwrap_or(u8::MAX),
            allows_dots,
        })
    }

    /// `action`, which has its metadata, with the targets and the editable fields of `spec`.
    pub fn configure(&self, action: Action, spec: &TaskActionSpec) -> Action {
        Action {
            targets: self.targets.choices(&spec.targets),
            ..action
        }
        .with_spec(spec, &Limits::usual())
    }

    /// The task of an action that has been configured, or why there is none.
    pub fn task(
        &self,
        action: Action,
        spec: &Spec,
        status: &TaskActionStatus,
        is_accepted: bool,
    ) -> Result<Task, Failure> {
        let undecodable = spec.undecodable_field.clone();
        let mut unused = spec.unused_field.clone();
        let (mut action, work) = if let Some(translator) = self.of(&spec.fields) {
            let Translation {
                work,
                limits,
                launch_blocker,
                is_interruptible,
                unused_field,
            } = translator.translate(&action, &spec.fields, status)?;
            unused = unused.or(unused_field);
            (
                Action {
                    launch_blocker,
                    is_interruptible,
                    ..action
                }
                .with_spec(&spec.fields, &limits),
                work,
            )
        } else {
            (
                action,
                spec.plain_work()
                    .map_err(|fault| undecodable.clone().unwrap_or(fault))?,
            )
        };
        action.ignored_field = undecodable.or(action.ignored_field);
        self.check(&action, is_accepted)?;
        action.ignored_field = action.ignored_field.or(unused);
        Ok(Task { action, work })
    }

    /// Refuses a field that cannot be used. Once the action `is_accepted` such a field is ignored, and a
    /// target that has left the settings counts as unreachable.
    pub fn check(&self, action: &Action, is_accepted: bool) -> Result<(), Fault> {
        if is_accepted {
            return Ok(());
        }
        action
            .ignored_field
            .clone()
            .map_or_else(|| self.targets.check(&action.targets), Err)
    }
}
