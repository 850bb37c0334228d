//! Flyte as the controller's frontend: from a spec to work, and from a status to Flyte's services.

mod follow_up;
mod status;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp};
use taskaction_cluster::Key;
use taskaction_controller::{Frontend, Translation};
use taskaction_lifecycle::{Failure, Fault, Limits, code, reconcile::is_accepted};
use taskaction_plugins::{Plugin, Registry, Waker, Work, Workload};
use tokio::time::Instant;

pub use self::follow_up::FINALIZER;
use crate::{
    Condition, FlyteAction, FollowUp, Settings,
    cache::Cache,
    condition::ConditionPlugin,
    events::outbox::Outbox,
    is_flytes,
    plugin::FlytePlugin,
    pod::PodTemplates,
    storage::Storage,
    task::{FlyteTask, check_required_fields},
    uri::Uri,
};

/// It is created anew each time that this replica becomes the leader.
pub struct Flyte {
    settings: Arc<Settings>,
    storage: Arc<Storage>,
    pod_templates: Arc<PodTemplates>,
    /// The plugins that run the tasks' workloads.
    inner: OnceLock<Registry>,
    /// For each action, the `stateJson` of the last status that Flyte's executor wrote.
    foreign_states: Mutex<HashMap<Key, Option<String>>>,
    /// When we last warned that another executor is at work.
    warned_at: Mutex<Option<Instant>>,
    cache: Option<Arc<Cache>>,
    outbox: Option<Outbox>,
    /// The UIDs of the actions that the cache or the outbox may be keeping something for.
    active: Mutex<HashMap<Key, String>>,
}

impl Flyte {
    /// Contacts nothing until an action needs it.
    pub fn start(settings: Arc<Settings>, wake: Waker) -> Self {
        Self {
            cache: settings.cache_url.as_deref().map(|url| Arc::new(Cache::new(url))),
            outbox: settings.events_url.as_deref().map(|url| Outbox::start(url, wake)),
            ..Self::offline(settings)
        }
    }

    /// Translates specs, but has no cache and sends no events.
    #[doc(hidden)]
    pub fn offline(settings: Arc<Settings>) -> Self {
        Self {
            storage: Arc::new(Storage::new(settings.clone())),
            pod_templates: Arc::default(),
            inner: OnceLock::new(),
            foreign_states: Mutex::default(),
            warned_at: Mutex::default(),
            cache: None,
            outbox: None,
            active: Mutex::default(),
            settings,
        }
    }

    /// The plugin for Flyte's tasks, which hands their workloads to the plugins of `inner`.
    pub fn plugin(&self, inner: Registry) -> Arc<dyn Plugin> {
        self.inner.get_or_init(|| inner.clone());
        Arc::new(FlytePlugin { inner, cache: self.cache.clone() })
    }

    #[doc(hidden)]
    pub fn condition_plugin() -> Arc<dyn Plugin> {
        Arc::new(ConditionPlugin)
    }

    /// The action's work and the limits of its template, or why it cannot run.
    pub fn work(&self, action: &FlyteAction<'_>) -> Result<(Work, Limits), Fault> {
        let task = self.decode(action)?;
        task.check_type()?;
        let limits = task.limits();
        Ok((Work::Custom(Arc::new(task)), limits))
    }

    /// The work that a Flyte task hands on to another plugin. Any other work is returned as it is. The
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
        let mut task = FlyteTask::new(action, self.settings.clone(), self.storage.clone())?;
        task.pod_templates = self.pod_templates.clone();
        Ok(task)
    }

    /// A task that was launched under earlier settings. We may still read its own files, unless its whole
    /// namespace has lost the right to use our credentials.
    fn decode_launched(&self, action: &FlyteAction<'_>) -> Result<FlyteTask, Fault> {
        let spec = action.spec;
        let own = [&spec.input_uri, &spec.run_output_base].into_iter().flatten();
        let own: Vec<_> = own.filter_map(|uri| uri.trim_end_matches("/inputs.pb").parse().ok()).collect();
        let buckets = own.iter().map(Uri::bucket_root).collect();
        let mut task =
            FlyteTask::new(action, self.settings.clone(), Arc::new(self.storage.limited_to(buckets)))?;
        let readable = if self.check_namespace(action).is_ok() { task.own_prefixes() } else { Vec::new() };
        task.storage = Arc::new(self.storage.limited_to(readable));
        task.options.discoverable = false;
        Ok(task)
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

impl Frontend for Flyte {
    fn claims(&self, spec: &TaskActionSpec) -> bool {
        is_flytes(spec)
    }

    fn translate(&self, action: &FlyteAction<'_>, status: &TaskActionStatus) -> Result<Translation, Failure> {
        if action.spec.condition_spec.is_some() {
            let condition = if is_accepted(status) { Condition::of(action) } else { self.condition(action)? };
            let work = Work::Custom(Arc::new(condition.with_signal_from(status)));
            return Ok(Translation { work, limits: Limits::default(), launch_blocker: None });
        }
        match self.work(action) {
            Ok((work, limits)) => Ok(Translation { work, limits, launch_blocker: None }),
            // It has been launched, so its spec is valid and the settings must have changed.
            Err(fault) if !status.attempt_history.is_empty() => {
                let task = self.decode_launched(action)?;
                Ok(Translation {
                    limits: task.limits(),
                    work: Work::Custom(Arc::new(task)),
                    launch_blocker: Some(fault),
                })
            }
            // For this mistake Flyte's executor gives the conditions a reason of their own.
            Err(fault) if check_required_fields(action.spec).as_ref() == Err(&fault) => {
                Err(Failure::from(fault).with_reason(code::INVALID_SPEC))
            }
            Err(fault) => Err(fault.into()),
        }
    }

    fn work_to_preview(&self, work: Work) -> Result<Work, Fault> {
        match work.custom::<Condition>().as_deref().and_then(Condition::problem) {
            Some(problem) => Err(Fault::invalid_spec(problem)),
            None => Ok(Self::inner_work(work)),
        }
    }

    fn decorate(&self, action: &FlyteAction<'_>, status: &mut TaskActionStatus, now: Timestamp) {
        self.set_own_fields(action, status, now);
    }

    fn finalizer(&self) -> &'static str {
        FINALIZER
    }

    fn needs_finalizer(&self, action: &FlyteAction<'_>) -> bool {
        Self::needs_finalizer(self, action)
    }

    fn announce_end(
        &self,
        action: &FlyteAction<'_>,
        status: &TaskActionStatus,
        workloads: &[Workload],
        now: Timestamp,
    ) -> bool {
        // Flyte must hear why its own action was refused, even where we run none.
        let is_flytes_own = self.settings.flytes_namespace() == Some(&action.subject.namespace);
        (self.check_namespace(action).is_err() && !is_flytes_own)
            || self.send_events(action, status, false, workloads, now)
    }

    fn warning(&self, action: &FlyteAction<'_>, status: &TaskActionStatus) -> Option<(&'static str, String)> {
        self.another_executor(action, status).map(|message| ("AnotherExecutor", message))
    }

    fn follow_up(
        &self,
        action: &FlyteAction<'_>,
        status: &TaskActionStatus,
        deletion_deadline: Option<Timestamp>,
        workloads: &[Workload],
        now: Timestamp,
    ) -> FollowUp {
        Self::follow_up(self, action, status, deletion_deadline, workloads, now)
    }

    fn forget(&self, action: &Key) {
        Self::forget(self, action);
    }
}
