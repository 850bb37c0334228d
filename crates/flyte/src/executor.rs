//! What the operator asks of Flyte about each of its actions.

mod follow_up;
mod status;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Fault, Limits};
use taskaction_plugins::{Plugin, Registry, Waker, Work};

pub use self::follow_up::{FINALIZER, FollowUp};
use crate::{
    Condition, FlyteAction, Settings, cache::Cache, events::outbox::Outbox, plugin::FlytePlugin,
    storage::Storage, task::FlyteTask,
};

/// Flyte's side of one term of leadership.
pub struct Flyte {
    settings: Arc<Settings>,
    storage: Arc<Storage>,
    cache: Option<Arc<Cache>>,
    outbox: Option<Outbox>,
    /// The UIDs of the actions that the cache or the outbox may be keeping something for.
    active: Mutex<HashMap<Key, String>>,
}

impl Flyte {
    /// Contacts nothing until an action needs it.
    pub fn start(settings: Arc<Settings>, wake: Waker) -> Self {
        Self {
            storage: Arc::new(Storage::new(settings.clone())),
            cache: settings.cache_url.as_deref().map(|url| Arc::new(Cache::new(url))),
            outbox: settings.events_url.as_deref().map(|url| Outbox::start(url, wake)),
            active: Mutex::default(),
            settings,
        }
    }

    /// The plugin for Flyte's tasks, which hands their workloads to those of `inner`.
    pub fn plugin(&self, inner: Registry) -> Arc<dyn Plugin> {
        Arc::new(FlytePlugin { inner, cache: self.cache.clone() })
    }

    /// The action's work and the limits of its template, or why it cannot run.
    pub fn work(&self, action: &FlyteAction<'_>) -> Result<(Work, Limits), Fault> {
        let task = self.decode(action)?;
        task.check_type()?;
        let limits = task.limits();
        Ok((Work::Custom(Arc::new(task)), limits))
    }

    /// The work that a Flyte task hands on to another plugin; any other work as it is. The
    /// length of a sleep is in storage, and is left at zero.
    pub fn inner_work(work: Work) -> Work {
        work.custom::<FlyteTask>()
            .map_or(work, |task| if task.is_sleep() { Work::Sleep(Duration::ZERO) } else { Work::Pod(task) })
    }

    pub fn condition(&self, action: &FlyteAction<'_>) -> Result<Condition, Fault> {
        self.check_namespace(action).map(|()| Condition::of(action))
    }

    fn decode(&self, action: &FlyteAction<'_>) -> Result<FlyteTask, Fault> {
        self.check_namespace(action)?;
        FlyteTask::new(action, self.settings.clone(), self.storage.clone())
    }

    /// A Flyte action makes us use our own credentials, so not everyone may create one.
    fn check_namespace(&self, action: &FlyteAction<'_>) -> Result<(), Fault> {
        if self.settings.namespaces.contains(&action.subject.namespace) {
            return Ok(());
        }
        let allowed = self.settings.namespaces.join(", ");
        Err(Fault::invalid_spec(format!(
            "Flyte's actions run only in the operator's flyte.namespaces: [{allowed}]"
        )))
    }
}
