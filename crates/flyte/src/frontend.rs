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
use taskaction_lifecycle::{Cause, Failure, Fault, Limits, code, reconcile::is_accepted};
use taskaction_plugins::{Plugin, Registry, Waker, Work, Workload};
use tokio::time::Instant;

pub use self::follow_up::FINALIZER;
use crate::{
    Condition, FlyteAction, FollowUp, Settings,
    cache::Cache,
    condition::ConditionPlugin,
    connector::{Connectors, Job},
    engine,
    events::outbox::Outbox,
    is_flytes,
    plugin::FlytePlugin,
    pod::PodTemplates,
    storage::Storage,
    task::{FlyteTask, Runner, check_required_fields},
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
    connectors: Option<Arc<Connectors>>,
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

    /// Lets it run tasks on the connectors of Flyte's config. `cluster` has the Secrets that they need.
    pub fn with_connectors(self, cluster: kube::Client, wake: Waker) -> Self {
        let has_any = self.settings.files.plugins.connectors.has_endpoints();
        Self {
            connectors: has_any.then(|| Arc::new(Connectors::start(self.settings.clone(), cluster, wake))),
            ..self
        }
    }

    /// Translates specs, but has no cache and sends no events.
    pub fn offline(settings: Arc<Settings>) -> Self {
        Self {
            storage: Arc::new(Storage::new(settings.clone())),
            pod_templates: Arc::default(),
            inner: OnceLock::new(),
            foreign_states: Mutex::default(),
            warned_at: Mutex::default(),
            cache: None,
            connectors: None,
            outbox: None,
            active: Mutex::default(),
            settings,
        }
    }

    /// The plugin for Flyte's tasks, which hands their workloads to the plugins of `inner`.
    pub fn plugin(&self, mut inner: Registry) -> Arc<dyn Plugin> {
        if let Some(connectors) = &self.connectors {
            inner.add(connectors.clone());
        }
        self.inner.get_or_init(|| inner.clone());
        Arc::new(FlytePlugin { inner, cache: self.cache.clone() })
    }

    pub fn condition_plugin() -> Arc<dyn Plugin> {
        Arc::new(ConditionPlugin)
    }

    /// The action's work and the limits of its template, or why it cannot run.
    pub fn work(&self, action: &FlyteAction<'_>) -> Result<(Work, Limits), Fault> {
        self.work_given(action, &TaskActionStatus::default())
    }

    fn work_given(
        &self,
        action: &FlyteAction<'_>,
        status: &TaskActionStatus,
    ) -> Result<(Work, Limits), Fault> {
        let task = self.with_runner(self.decode(action)?, status);
        task.check_type()?;
        let limits = task.limits();
        Ok((Work::Custom(Arc::new(task)), limits))
    }

    /// The work that a Flyte task hands on to another plugin. Any other work is returned as it is. The
    /// length of a sleep is in storage, and is left at zero.
    pub fn inner_work(work: Work) -> Work {
        let Some(task) = work.custom::<FlyteTask>() else { return work };
        match task.runner {
            Runner::Pod => Work::Pod(task),
            Runner::Sleep => Work::Sleep(Duration::ZERO),
            Runner::Engine(engine) => engine.work(task),
            Runner::Connector => Work::Custom(Arc::new(Job(task))),
        }
    }

    /// A connector may list a type that the config does not name. Work that is under way stays where it is.
    fn with_runner(&self, mut task: FlyteTask, status: &TaskActionStatus) -> FlyteTask {
        let last = status.attempt_history.last();
        let has_job = status.creating.is_some() || last.is_some_and(|record| record.handle.is_some());
        let has_pod = last.is_some_and(|record| record.uid.is_some());
        let is_listed = self.connectors.as_ref().is_some_and(|connectors| connectors.routes.is_listed(&task));
        match task.runner {
            _ if has_job => task.runner = Runner::Connector,
            Runner::Pod if is_listed && !has_pod && self.settings.plugin_for(&task.task_type) != "pod" => {
                task.runner = Runner::Connector;
            }
            Runner::Connector if has_pod => task.runner = Runner::Pod,
            _ => {}
        }
        task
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

/// Flyte's executor keeps its reference to a connector's job in `pluginState`, in a form that only Go reads.
fn is_job_of_flytes_executor(work: &Work, status: &TaskActionStatus) -> bool {
    status.plugin_state.is_some()
        && work.custom::<FlyteTask>().is_some_and(|task| matches!(task.runner, Runner::Connector))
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
        match self.work_given(action, status) {
            Ok((work, _)) if is_job_of_flytes_executor(&work, status) => Err(Failure::system(
                code::WORKLOAD_UNCONFIRMED,
                Cause::Connector,
                "Flyte's executor may have started this task on its connector, so starting it again could run it twice",
            )),
            Ok((work, limits)) => Ok(Translation { work, limits, launch_blocker: None }),
            // It has been launched, so its spec is valid and the settings must have changed.
            Err(fault) if !status.attempt_history.is_empty() => {
                let task = self.with_runner(self.decode_launched(action)?, status);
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

    fn name_limit(&self, spec: &TaskActionSpec) -> Option<usize> {
        let task_type = spec.task_type.as_deref().filter(|_| spec.task_template.is_some())?;
        Some(engine::named(self.settings.plugin_for(task_type))?.name_limit)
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
