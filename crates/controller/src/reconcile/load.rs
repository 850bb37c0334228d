//! Fills the snapshot.

use std::{mem, sync::Arc};

use taskaction_api::{ResourceWork, TaskActionSpec};
use taskaction_cluster::Key;
use taskaction_lifecycle::{Failure, Fault, Snapshot, is_accepted};
use taskaction_plugin::{Resource, Task, Work};
use taskaction_translate::{Spec, decode_part};

use super::{CarryOver, Reconcile, Reconciler, now};
use crate::{
    Handlers,
    actions::OmittedTemplate,
    cached::{CachedAction, CachedSpec, OmittedWork},
};

pub enum ActionSpec {
    Loaded(Box<Spec>),
    Omitted(OmittedWork),
}

impl<'a> Reconcile<'a> {
    /// Makes no request.
    pub fn from_caches(
        reconciler: &'a Reconciler,
        handlers: &'a Handlers,
        key: &'a Key,
        mut carried: CarryOver,
    ) -> Self {
        let elsewhere = handlers
            .translators
            .targets
            .all()
            .iter()
            .filter(|it| !it.is_beside_actions());
        let snapshot = Snapshot {
            policy: reconciler.policy.clone(),
            now: now(),
            targets_elsewhere: elsewhere
                .map(|target| (target.name.clone(), handlers.is_watched(&target.name)))
                .collect(),
            may_postpone: carried.errors == 0,
            memory: mem::take(&mut carried.memory),
            ..Snapshot::default()
        };
        let mut reconcile = Self {
            reconciler,
            handlers,
            key,
            snapshot,
            carried,
            version: None,
            spec: None,
            awaits_its_array: false,
            task: None,
            watches: Vec::new(),
            wake_at: None,
            first_error: None,
        };
        reconcile.take_action(reconciler.actions.cache.get(key).map(|found| found.value));
        reconcile.take_workloads();
        reconcile
    }

    /// Adds what takes a request, or what only an action that may go on needs.
    pub async fn load(&mut self) -> Result<(), Fault> {
        let Handlers { plugins, sinks, .. } = self.handlers;
        let lacks_spec = match self.spec {
            Some(ActionSpec::Omitted(OmittedWork::Other)) => true,
            Some(ActionSpec::Omitted(OmittedWork::Resource(_))) => !self.only_follows_an_object(),
            _ => false,
        };
        let sink_needs_spec = |action| sinks.iter().any(|sink| sink.needs_spec(action));
        if self.snapshot.memory.needs_live_read
            || (lacks_spec
                && (self.needs_task() || self.snapshot.action.as_ref().is_some_and(sink_needs_spec)))
        {
            self.read_action().await?;
        }
        self.report_stored_status();
        if self.needs_task() {
            self.task = self.find_task().map(|task| {
                let mut task = task?;
                let plugin = if task.action.is_array {
                    &self.reconciler.arrays
                } else {
                    plugins.plugin_for(&task.work)?
                };
                task.action.stores_handle = plugin.external_jobs(&task).is_some();
                Ok((task, plugin))
            });
        }
        if let Some((action, spec)) = self.snapshot.action.as_ref().zip(self.loaded_spec()) {
            let wanting = sinks.iter().filter(|sink| sink.needs_finalizer(action, spec));
            self.snapshot.sink_finalizers = wanting.map(|sink| sink.finalizer()).collect();
        }
        if let Some(action) = &self.snapshot.action {
            let wanting = sinks.iter().filter(|sink| sink.needs_finalizer_first(action));
            self.snapshot.first_finalizers = wanting.map(|sink| sink.finalizer()).collect();
        }
        if let Some(Ok((task, _))) = &self.task {
            self.snapshot.action = Some(task.action.clone());
            let has_strangers = self
                .snapshot
                .workloads
                .iter()
                .any(|it| !it.belongs_to(&task.action));
            if has_strangers && self.snapshot.active().is_some() {
                for watches in plugins.watches() {
                    watches.adopt(task).await?;
                }
                self.take_workloads();
            }
        }
        self.update_claims();
        self.snapshot.begin();
        Ok(())
    }

    pub async fn read_action(&mut self) -> Result<(), Fault> {
        let live = self.reconciler.actions.load(self.key).await?;
        self.take_action(live.map(Arc::new));
        self.snapshot.is_live = true;
        self.snapshot.memory.needs_live_read = false;
        Ok(())
    }

    fn take_action(&mut self, version: Option<Arc<CachedAction>>) {
        self.snapshot.action = None;
        self.snapshot.status = None;
        self.spec = None;
        self.awaits_its_array = version.as_ref().is_some_and(|it| self.may_lack_its_array(it));
        if let Some(cached) = &version {
            let spec = cached.decode_spec();
            let translators = &self.handlers.translators;
            let mut action = cached.to_action(self.key);
            // The settings may have changed since it was cached.
            if matches!(cached.spec, CachedSpec::Whole(_)) {
                action.name_limit = translators.name_limit(&spec.fields);
            }
            self.snapshot.action =
                Some(self.following_its_array(translators.configure(action, &spec.fields), cached));
            self.snapshot.status = decode_part("status", &cached.status).ok();
            self.spec = Some(match &cached.spec {
                CachedSpec::Whole(_) => ActionSpec::Loaded(Box::new(spec)),
                CachedSpec::Outline(_, work) => ActionSpec::Omitted(work.clone()),
            });
        }
        self.version = version;
    }

    /// Also called after our own requests, whose replies the plugins' caches have taken in.
    pub fn take_workloads(&mut self) {
        let of_each = self.handlers.plugins.watches();
        let all = of_each.flat_map(|watches| {
            watches
                .workloads(self.key)
                .into_iter()
                .map(move |it| (watches, it))
        });
        (self.watches, self.snapshot.workloads) = all.unzip();
    }

    pub fn loaded_spec(&self) -> Option<&TaskActionSpec> {
        if let Some(ActionSpec::Loaded(spec)) = &self.spec {
            Some(&spec.fields)
        } else {
            None
        }
    }

    /// Whether there may be something to run, or a job to cancel.
    fn needs_task(&self) -> bool {
        let has_job = self.snapshot.status.as_ref().is_some_and(|status| {
            status.creating.is_some()
                || status
                    .attempt_history
                    .iter()
                    .any(|record| record.handle.is_some())
        });
        has_job || self.snapshot.active().is_some()
    }

    /// Whether the current run has an object that can be followed without its manifest. No launch can follow from
    /// that in this reconcile, and no adoption.
    fn only_follows_an_object(&self) -> bool {
        let (Some(action), Some(status)) = (&self.snapshot.action, self.snapshot.latest_status()) else {
            return false;
        };
        let last = status.attempt_history.last();
        let current = last.filter(|record| record.finished_at.is_none() || record.stopping);
        let uid = current.and_then(|record| record.uid.as_ref());
        let mut workloads = self.snapshot.workloads.iter().zip(&self.watches);
        self.snapshot.workloads.iter().all(|it| it.belongs_to(action))
            && workloads.any(|(workload, watches)| Some(&workload.uid) == uid && !watches.needs_manifest())
    }

    fn find_task(&self) -> Option<Result<Task, Failure>> {
        let translators = &self.handlers.translators;
        let action = self.snapshot.action.clone()?;
        let status = self.snapshot.latest_status()?;
        let is_accepted =
            is_accepted(status) || self.snapshot.workloads.iter().any(|it| it.belongs_to(&action));
        let work = match self.spec.as_ref()? {
            ActionSpec::Loaded(spec) => return Some(translators.task(action, spec, status, is_accepted)),
            &ActionSpec::Omitted(OmittedWork::PodTemplate { fingerprint }) => {
                Work::Pod(Arc::new(OmittedTemplate {
                    actions: self.reconciler.actions.clone(),
                    key: action.key(),
                    uid: action.uid.clone(),
                    fingerprint,
                }))
            }
            ActionSpec::Omitted(OmittedWork::Resource(type_meta)) => Work::Resource(Arc::new(Resource {
                api_version: type_meta.0.clone(),
                kind: type_meta.1.clone(),
                spec: ResourceWork::default(),
                generated: None,
            })),
            ActionSpec::Omitted(OmittedWork::Array) => Work::Custom(Arc::new(())),
            ActionSpec::Omitted(OmittedWork::Other) => return None,
        };
        let checked = translators.check(&action, is_accepted);
        Some(checked.map(|()| Task { action, work }).map_err(Failure::from))
    }
}
