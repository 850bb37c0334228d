//! What the operator asks of Flyte about each of its actions.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use taskaction_api::{Phase, TaskActionStatus, Timestamp, reason};
use taskaction_cluster::Key;
use taskaction_lifecycle::{Cause, Fault, Limits, after, code};
use taskaction_plugins::{Plugin, Registry, Waker, Work, Workload};

use crate::{
    Condition, FlyteAction, Settings,
    cache::Cache,
    events::{Source, outbox::Outbox},
    messages::core::CatalogCacheStatus,
    plugin::FlytePlugin,
    storage::Storage,
    task::{FlyteTask, MISSING_FIELDS, Names},
};

/// Holds an action until Flyte has heard of its end. Flyte's executor uses the same one.
pub const FINALIZER: &str = "flyte.org/plugin-finalizer";

const TERMINATED_LABEL: &str = "flyte.org/termination-status";
const COMPLETED_LABEL: &str = "flyte.org/completed-time";
/// The actions service sets it once its database has the action's end.
const RECORDED_LABEL: &str = "flyte.org/terminal-status-recorded";

/// An action that is collected before Flyte has recorded its end would count as aborted.
const TIME_TO_RECORD: Duration = Duration::from_mins(1);

/// Flyte's side of one term of leadership.
pub struct Flyte {
    settings: Arc<Settings>,
    storage: Arc<Storage>,
    cache: Option<Arc<Cache>>,
    outbox: Option<Outbox>,
    /// The UIDs of the actions that the cache or the outbox may be keeping something for.
    active: Mutex<HashMap<Key, String>>,
}

/// What is owed to an action's own object.
#[derive(Debug, Default)]
pub struct FollowUp {
    /// [`FINALIZER`] may go.
    pub release: bool,
    pub labels: Vec<(&'static str, String)>,
    /// It has been kept for long enough.
    pub delete: bool,
    pub wake_at: Option<Timestamp>,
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

    /// Whether [`FINALIZER`] must be on the action before anything is launched.
    pub fn needs_finalizer(&self, action: &FlyteAction<'_>) -> bool {
        self.outbox.is_some() && action.spec.task_template.is_some() && self.check_namespace(action).is_ok()
    }

    /// Adds what only Flyte reads to a task's status that is about to be stored.
    pub fn dress(&self, action: &FlyteAction<'_>, status: &mut TaskActionStatus, now: Timestamp) {
        if action.spec.task_template.is_none() {
            return;
        }
        if let Some(cache_status) = self.cache.as_ref().and_then(|cache| cache.status(&action.subject.uid)) {
            status.cache_status = cache_status.into();
            if cache_status == CatalogCacheStatus::CacheHit {
                // No Pod ran for it.
                status.attempt_history.pop_if(|record| record.exit_code.is_none() && record.error.is_none());
            }
        }
        if status.waiting.as_ref().is_some_and(|waiting| waiting.cause == Cause::CACHE.0) {
            status.plugin_phase = Some(Phase::WaitingForCache.as_str().to_owned());
        }
        if status.error_state.as_ref().is_some_and(|error| error.message.starts_with(MISSING_FIELDS)) {
            let reasons = status.conditions.iter_mut().map(|condition| &mut condition.reason);
            reasons
                .filter(|it| *it == reason::PERMANENT_FAILURE)
                .for_each(|it| code::INVALID_SPEC.clone_into(it));
        }
        // Flyte's executor accepts an empty state and finds the Pod by name; an old one would mislead it.
        (status.plugin_state, status.plugin_state_version) = (None, 0);
        let names = Names::of(action.spec);
        let summary =
            json!({"actionId": format!("{}/{}", names.run, names.action), "phase": status.plugin_phase});
        let summary = summary.to_string().trim_end_matches('}').to_owned();
        if status.state_json.as_ref().is_none_or(|old| !old.starts_with(&summary)) {
            status.state_json = Some(format!("{summary},\"timestamp\":\"{now:.0}\"}}"));
        }
    }

    /// Tells Flyte's services of a stored status. An action that is being deleted has a `deletion_due`,
    /// after which it waits for them no longer.
    pub fn follow_up(
        &self,
        action: &FlyteAction<'_>,
        status: &TaskActionStatus,
        deletion_due: Option<Timestamp>,
        workloads: &[Workload],
        now: Timestamp,
    ) -> FollowUp {
        let (subject, labels) = (&action.subject, &action.metadata.labels);
        let key = Key::new(&subject.namespace, &subject.name);
        if self.check_namespace(action).is_err() {
            return FollowUp { release: true, ..FollowUp::default() };
        }
        if let Some(finished_at) = status.finished_at().filter(|_| labels.contains_key(TERMINATED_LABEL)) {
            self.forget(&key);
            let floor = if labels.contains_key(RECORDED_LABEL) { Duration::ZERO } else { TIME_TO_RECORD };
            let due = self
                .settings
                .keep_finished
                .map(|keep| after(finished_at, keep.max(floor)))
                .filter(|_| deletion_due.is_none());
            let delete = due.is_some_and(|due| due <= now);
            return FollowUp { release: true, delete, wake_at: due.filter(|_| !delete), labels: Vec::new() };
        }
        let replaced =
            self.active.lock().insert(key.clone(), subject.uid.clone()).filter(|uid| *uid != subject.uid);
        replaced.inspect(|uid| self.drop_state(uid));
        if let Some(cache) = self.cache.as_ref().filter(|_| status.is_final() || deletion_due.is_some()) {
            cache.end(&subject.uid);
        }
        let delivered =
            self.outbox.as_ref().filter(|_| action.spec.task_template.is_some()).is_none_or(|outbox| {
                let (task, cluster) = (self.decode(action).ok(), &self.settings.files.executor.cluster);
                let source = Source {
                    names: Names::of(action.spec),
                    cluster,
                    task: task.as_ref(),
                    status,
                    workloads,
                    now,
                };
                outbox.post(key, &subject.uid, source.events(deletion_due.is_some()))
            });
        match (deletion_due, status.finished_at()) {
            (Some(limit), _) if delivered || limit <= now => {
                FollowUp { release: true, ..FollowUp::default() }
            }
            (Some(limit), _) => FollowUp { wake_at: Some(limit), ..FollowUp::default() },
            (None, Some(finished_at)) if delivered => {
                let completed = finished_at.strftime("%Y-%m-%d.%H-%M").to_string();
                let labels = vec![(TERMINATED_LABEL, "terminated".to_owned()), (COMPLETED_LABEL, completed)];
                FollowUp { release: true, labels, delete: false, wake_at: Some(now) }
            }
            // In case the outbox had no room.
            (None, _) => FollowUp {
                wake_at: (!delivered).then(|| after(now, Duration::from_mins(1))),
                ..FollowUp::default()
            },
        }
    }

    /// The action of this name is gone, or done with.
    pub fn forget(&self, action: &Key) {
        self.active.lock().remove(action).inspect(|uid| self.drop_state(uid));
    }

    fn drop_state(&self, uid: &str) {
        self.cache.as_ref().inspect(|cache| cache.end(uid));
        self.outbox.as_ref().inspect(|outbox| outbox.forget(uid));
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
