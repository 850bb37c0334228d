//! From one of Flyte's specs to work.

mod status;

use std::sync::Arc;

use async_trait::async_trait;
use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp};
use taskaction_lifecycle::{Action, Cause, Failure, Fault, Limits, code, is_accepted};
use taskaction_plugin::Work;
use taskaction_translate::{Translation, Translator};

use self::status::OtherExecutor;
use crate::{
    Settings,
    cache::Cache,
    condition::Condition,
    connector::Connectors,
    engine, is_flytes,
    pod_templates::PodTemplates,
    runner::{RoutedTask, Runner},
    storage::Storage,
    task::{FlyteTask, check_required_fields},
    uri::Uri,
};

/// It is created anew when the settings change, and when this replica stops being the leader.
pub struct FlyteTranslator {
    pub(crate) settings: Arc<Settings>,
    storage: Arc<Storage>,
    pod_templates: Arc<PodTemplates>,
    pub(crate) cache: Option<Arc<Cache>>,
    pub(crate) connectors: Option<Arc<Connectors>>,
    pub(crate) other_executor: OtherExecutor,
}

impl FlyteTranslator {
    /// Without Flyte's cache and its connectors.
    pub fn offline(settings: Arc<Settings>) -> Self {
        Self {
            storage: Arc::new(Storage::new(settings.clone())),
            pod_templates: Arc::default(),
            cache: None,
            connectors: None,
            other_executor: OtherExecutor::default(),
            settings,
        }
    }

    pub(crate) fn task(
        &self,
        action: &Action,
        spec: &TaskActionSpec,
        status: &TaskActionStatus,
    ) -> Result<RoutedTask, Fault> {
        self.check_namespace(action)?;
        let mut task = FlyteTask::new(action, spec, self.settings.clone(), self.storage.clone())?;
        task.pod_templates = self.pod_templates.clone();
        Ok(RoutedTask::new(task, status, self.connectors.as_deref()))
    }

    /// A task that was launched under earlier settings. We may still read its own files, unless its whole
    /// namespace has lost the right to use our credentials.
    fn launched_task(&self, action: &Action, spec: &TaskActionSpec) -> Result<FlyteTask, Fault> {
        let own = [&spec.input_uri, &spec.run_output_base].into_iter().flatten();
        let own: Vec<_> = own
            .filter_map(|uri| uri.trim_end_matches("/inputs.pb").parse().ok())
            .collect();
        let storage = self
            .storage
            .limited_to(own.iter().map(Uri::bucket_root).collect());
        let mut task = FlyteTask::new(action, spec, self.settings.clone(), Arc::new(storage))?;
        let readable = if self.check_namespace(action).is_ok() {
            task.own_prefixes()
        } else {
            Vec::new()
        };
        task.storage = Arc::new(self.storage.limited_to(readable));
        task.options.discoverable = false;
        Ok(task)
    }

    /// A Flyte action makes us use our own credentials, so not everyone may create one.
    pub(crate) fn check_namespace(&self, action: &Action) -> Result<(), Fault> {
        if self.settings.namespaces.contains(&action.namespace) {
            return Ok(());
        }
        let allowed = self.settings.namespaces.join(", ");
        Err(Fault::invalid_spec(format!(
            "Flyte's actions run only in the operator's flyte.namespaces: [{allowed}]"
        )))
    }
}

#[async_trait]
impl Translator for FlyteTranslator {
    fn claims(&self, spec: &TaskActionSpec) -> bool {
        is_flytes(spec)
    }

    fn name_limit(&self, spec: &TaskActionSpec) -> Option<usize> {
        let task_type = spec
            .task_type
            .as_deref()
            .filter(|_| spec.task_template.is_some())?;
        Some(engine::named(self.settings.plugin_for(task_type))?.name_limit)
    }

    fn translate(
        &self,
        action: &Action,
        spec: &TaskActionSpec,
        status: &TaskActionStatus,
    ) -> Result<Translation, Failure> {
        if spec.condition_spec.is_some() {
            if !is_accepted(status) {
                self.check_namespace(action)?;
            }
            let work = Work::Custom(Arc::new(Condition::of(action, spec, status)));
            return Ok(Translation {
                work,
                limits: Limits::default(),
                launch_blocker: None,
                is_interruptible: false,
                unused_field: None,
            });
        }
        let (routed, launch_blocker) = match self
            .task(action, spec, status)
            .and_then(|it| it.check_type().map(|()| it))
        {
            // Flyte's executor keeps its reference to a connector's job in `pluginState`, in a form that only Go reads.
            Ok(RoutedTask {
                runner: Runner::Connector,
                ..
            }) if status.plugin_state.is_some() => {
                let message = "Flyte's executor may have started this task on its connector, so starting it again could run it twice";
                return Err(Failure::system(
                    code::WORKLOAD_UNCONFIRMED,
                    Cause::Connector,
                    message,
                ));
            }
            Ok(routed) => (routed, None),
            // It has been launched, so its spec is valid and the settings must have changed.
            Err(fault) if !status.attempt_history.is_empty() => (
                RoutedTask::new(
                    self.launched_task(action, spec)?,
                    status,
                    self.connectors.as_deref(),
                ),
                Some(fault),
            ),
            // For this mistake Flyte's executor gives the conditions a reason of their own.
            Err(fault) if check_required_fields(spec).as_ref() == Err(&fault) => {
                return Err(Failure::from(fault).with_reason(code::INVALID_SPEC));
            }
            Err(fault) => return Err(fault.into()),
        };
        Ok(Translation {
            limits: routed.task.limits(),
            is_interruptible: routed.task.interruptible,
            unused_field: routed.task.template.reuse_policy.is_some().then(|| {
                Fault::invalid_spec(
                    "spec.taskTemplate: its ReusePolicy is not honoured, so the task gets a Pod of its own",
                )
            }),
            work: Work::Custom(Arc::new(routed)),
            launch_blocker,
        })
    }

    fn amend(&self, action: &Action, spec: &TaskActionSpec, status: &mut TaskActionStatus, now: Timestamp) {
        if spec.task_template.is_some() {
            let cache_status = self.cache.as_ref().and_then(|cache| cache.status(&action.uid));
            status.cache_status = cache_status.map_or(status.cache_status, Into::into);
            status::set_flytes_fields(spec, status, now);
        }
    }

    fn leaves_alone(&self, action: &Action, status: &TaskActionStatus) -> Option<&'static str> {
        if !action.is_translated || status.is_ours() {
            return None;
        }
        if !self.settings.is_configured {
            return Some(
                "this operator has none of Flyte's settings, and leaves the action to Flyte's executor",
            );
        }
        let has_begun = is_accepted(status) || action.has_finalizer(crate::FINALIZER);
        (has_begun && self.check_namespace(action).is_err())
            .then_some("Flyte's executor has begun this action outside the operator's flyte.namespaces, so it is left to that")
    }

    fn warning(&self, action: &Action, status: &TaskActionStatus) -> Option<(&'static str, String)> {
        let message = "Flyte's own executor is writing this action too: park it, as the manual's page on Flyte describes";
        self.other_executor
            .deserves_a_warning(action.key(), status)
            .then(|| ("AnotherExecutor", message.to_owned()))
    }

    async fn synced(&self) {
        if let Some(connectors) = &self.connectors {
            connectors.discovered().await;
        }
    }
}

/// The work whose object `preview` shows, given the translated work.
pub fn work_to_preview(work: Work) -> Result<Work, Fault> {
    match work.custom::<Condition>().as_deref().and_then(Condition::problem) {
        Some(problem) => Err(Fault::invalid_spec(problem)),
        None => Ok(work
            .custom::<RoutedTask>()
            .map_or(work, |routed| routed.inner_work())),
    }
}
