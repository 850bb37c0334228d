//! Runs a Flyte task through another plugin, with the cache before it and `error.pb` after.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use taskaction_plugin::{
    Cause, ExternalJobs, Failure, Fault, Outcome, Plugin, Registry, Report, Run, Stage, State, Task, Verdict,
    Work,
};

use crate::{
    cache::Cache,
    error_file::ending,
    pod::Draft,
    runner::{RoutedTask, Runner},
    task::FlyteTask,
};

/// It is away during every upgrade of Flyte, for longer than system failures are tolerated.
const FLYTES_WEBHOOK: &str = "flyte-pod-webhook.flyte.org";

pub struct FlytePlugin {
    pub inner: Registry,
    pub cache: Option<Arc<Cache>>,
}

impl FlytePlugin {
    /// The Flyte task, and the task for the inner plugin. The length of a sleep is left at zero.
    fn unwrap(task: &Task) -> Result<(Arc<RoutedTask>, Task), Fault> {
        let routed = task
            .work
            .custom::<RoutedTask>()
            .ok_or_else(|| Fault::invalid_spec("not a Flyte task"))?;
        let inner = Task {
            work: routed.inner_work(),
            action: task.action.clone(),
        };
        Ok((routed, inner))
    }

    async fn unwrap_to_run(task: &Task) -> Result<(Arc<RoutedTask>, Task), Fault> {
        let (routed, mut inner) = Self::unwrap(task)?;
        if let Work::Sleep(length) = &mut inner.work {
            *length = routed.task.sleep_length().await?;
        }
        Ok((routed, inner))
    }

    fn cache_for(&self, task: &FlyteTask) -> Option<&Cache> {
        self.cache.as_deref().filter(|_| task.options.discoverable)
    }

    async fn interpret(
        &self,
        RoutedTask { task, runner }: &RoutedTask,
        run: &Run,
        mut report: Report,
    ) -> Result<Report, Fault> {
        // The end of a workload that we are stopping is already recorded, whatever it writes now.
        let is_recorded = matches!(run.stage, Stage::Stopping { .. }) && !report.is_own_end;
        if matches!(runner, Runner::Sleep) || is_recorded {
            return Ok(report);
        }
        let State::Ended {
            started_at,
            at,
            outcome,
            ..
        } = &mut report.state
        else {
            if let Some(cache) = self.cache_for(task) {
                cache.keep_reservation(task).await;
            }
            return Ok(report);
        };
        let succeeded = *outcome == Outcome::Succeeded;
        if succeeded
            && !report.stopped
            && report.winding_down
            && matches!(runner, Runner::Pod)
            && Draft::new(task, run.attempt)?.copilot.is_some()
        {
            // Copilot uploads the outputs after the task's container has ended.
            report.state = State::Running {
                since: started_at.unwrap_or(*at),
            };
            return Ok(report);
        }
        let directory = task.directory(run.attempt);
        match ending(
            &task.storage.read(&directory.join("error.pb")).await?,
            outcome.clone(),
            run.launch,
        ) {
            Err(message) => {
                report.state = State::Lost {
                    at: Some(*at),
                    cause: Cause::Code("TaskSystemError"),
                    message,
                }
            }
            Ok(Outcome::Succeeded) => {
                let outputs = directory.join("outputs.pb");
                let cache = self.cache_for(task);
                let is_owed = !task.output_variables().is_empty();
                let exists = (is_owed || cache.is_some()) && task.storage.exists(&outputs).await?;
                if is_owed && !exists {
                    *outcome = Outcome::Failed(Failure::task(
                        "OutputsNotFound",
                        format!("the task exited 0 without writing {outputs}"),
                    ));
                } else if let Some(cache) = cache.filter(|_| exists) {
                    cache.store(task, run.attempt).await;
                }
            }
            Ok(failed) => *outcome = failed,
        }
        Ok(report)
    }
}

#[async_trait]
impl Plugin for FlytePlugin {
    fn name(&self) -> &'static str {
        "flyte"
    }

    fn accepts(&self, work: &Work) -> bool {
        work.custom::<RoutedTask>().is_some()
    }

    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault> {
        let (routed, inner) = Self::unwrap_to_run(task).await?;
        if let Some(cache) = self.cache_for(&routed.task)
            && cache.satisfy(&routed.task, run.attempt).await?
        {
            return Ok(Report::new(State::Skipped));
        }
        match self.inner.plugin_for(&inner.work)?.launch(&inner, run).await {
            Err(fault) if fault.unavailable_webhook() == Some(FLYTES_WEBHOOK) => Err(Fault {
                verdict: Verdict::Wait,
                retry_after: Some(Duration::from_secs(10)),
                ..fault
            }),
            answer => self.interpret(&routed, run, answer?).await,
        }
    }

    async fn observe(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        let (routed, inner) = match Self::unwrap_to_run(task).await {
            // The launch will meet the same fault, and give it its verdict.
            Err(_) if run.stage == Stage::Unlaunched => return Ok(None),
            unwrapped => unwrapped?,
        };
        let Some(report) = self.inner.plugin_for(&inner.work)?.observe(&inner, run).await? else {
            return Ok(None);
        };
        self.interpret(&routed, run, report).await.map(Some)
    }

    fn precheck(&self, task: &Task, run: &Run) -> Result<(), Fault> {
        let (_, inner) = Self::unwrap(task)?;
        self.inner.plugin_for(&inner.work)?.precheck(&inner, run)
    }

    fn external_jobs(&self, task: &Task) -> Option<&dyn ExternalJobs> {
        matches!(task.work.custom::<RoutedTask>()?.runner, Runner::Connector).then_some(self)
    }
}

#[async_trait]
impl ExternalJobs for FlytePlugin {
    fn service(&self, task: &Task) -> Option<String> {
        let (_, inner) = Self::unwrap(task).ok()?;
        self.inner
            .plugin_for(&inner.work)
            .ok()?
            .external_jobs(&inner)?
            .service(&inner)
    }

    async fn cancel(&self, task: &Task, handle: &str) -> Result<(), Fault> {
        let (_, inner) = Self::unwrap(task)?;
        let jobs = self.inner.plugin_for(&inner.work)?.external_jobs(&inner);
        jobs.ok_or_else(|| Fault::plugin_not_found("no plugin can cancel this job"))?
            .cancel(&inner, handle)
            .await
    }
}
