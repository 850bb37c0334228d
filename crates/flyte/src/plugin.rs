//! Runs a Flyte task through another plugin, with the cache before it and `error.pb` after.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use taskaction_lifecycle::{Cause, Failure, Fault, Observed, Outcome, Report, Run, Stage, State, Verdict};
use taskaction_plugins::{Plugin, Registry, RunContext, Task, Work};

use crate::{
    Flyte,
    cache::Cache,
    error_file::{Ending, ending},
    pod::Draft,
    task::{FlyteTask, Runner},
};

pub struct FlytePlugin {
    pub inner: Registry,
    pub cache: Option<Arc<Cache>>,
}

impl FlytePlugin {
    async fn unwrap(task: &Task) -> Result<(Arc<FlyteTask>, Task), Fault> {
        let flyte = task.work.custom::<FlyteTask>().ok_or_else(|| Fault::invalid_spec("not a Flyte task"))?;
        let work = if flyte.is_sleep() {
            Work::Sleep(flyte.sleep_length().await?)
        } else {
            Flyte::inner_work(task.work.clone())
        };
        Ok((flyte, Task { work, ..task.clone() }))
    }

    fn cache_for(&self, task: &FlyteTask) -> Option<&Cache> {
        self.cache.as_deref().filter(|_| task.options.discoverable)
    }

    async fn interpret(&self, task: &FlyteTask, run: &Run, mut report: Report) -> Result<Report, Fault> {
        // The end of a workload that we are stopping is already recorded, whatever it writes now.
        if task.is_sleep() || matches!(run.stage, Stage::Stopping { .. }) {
            return Ok(report);
        }
        let State::Ended { started_at, at, outcome, .. } = &mut report.state else {
            if let Some(cache) = self.cache_for(task) {
                cache.keep_reservation(task).await;
            }
            return Ok(report);
        };
        let succeeded = *outcome == Outcome::Succeeded;
        if succeeded
            && !report.stopped
            && report.winding_down
            && matches!(task.runner, Runner::Pod)
            && Draft::new(task, run.attempt)?.copilot.is_some()
        {
            // Copilot uploads the outputs after the task's container has ended.
            report.state = State::Running { since: started_at.unwrap_or(*at) };
            return Ok(report);
        }
        let directory = task.directory(run.attempt);
        match ending(&task.storage.read(&directory.join("error.pb")).await?, outcome.clone(), run.launch) {
            Ending::SystemError(message) => {
                report.state = State::Lost { at: Some(*at), cause: Cause::Code("TaskSystemError"), message }
            }
            Ending::Stands(Outcome::Succeeded) => {
                let outputs = directory.join("outputs.pb");
                let (cache, is_owed) = (self.cache_for(task), !task.output_variables().is_empty());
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
            Ending::Stands(failed) => *outcome = failed,
        }
        Ok(report)
    }
}

/// Flyte's webhook is away during every upgrade of Flyte, for longer than system failures are tolerated.
fn wait_for_flytes_webhook(fault: Fault) -> Fault {
    let is_away =
        fault.cause == Cause::WebhookUnavailable && fault.message.contains("\"flyte-pod-webhook.flyte.org\"");
    if is_away {
        Fault { verdict: Verdict::Wait, retry_after: Some(Duration::from_secs(10)), ..fault }
    } else {
        fault
    }
}

#[async_trait]
impl Plugin for FlytePlugin {
    fn name(&self) -> &'static str {
        "flyte"
    }

    fn accepts(&self, work: &Work) -> bool {
        work.custom::<FlyteTask>().is_some()
    }

    fn precheck(&self, task: &Task, run: &Run) -> Result<(), Fault> {
        let inner = Task { work: Flyte::inner_work(task.work.clone()), ..task.clone() };
        self.inner.plugin_for(&inner.work)?.precheck(&inner, run)
    }

    fn stores_handle(&self, task: &Task) -> bool {
        task.work.custom::<FlyteTask>().is_some_and(|task| matches!(task.runner, Runner::Connector))
    }

    async fn cancel(&self, task: &Task, handle: &str) -> Result<(), Fault> {
        let (_, inner) = Self::unwrap(task).await?;
        self.inner.plugin_for(&inner.work)?.cancel(&inner, handle).await
    }

    fn is_synced(&self, target: &str) -> bool {
        self.inner.is_synced(target)
    }

    async fn synced(&self, target: &str) {
        self.inner.synced(target).await;
    }

    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault> {
        Ok(self.start(RunContext::new(task, run, None)).await?.report)
    }

    async fn handle(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        Ok(self.observe(RunContext::new(task, run, None)).await?.map(|observed| observed.report))
    }

    async fn start(&self, context: RunContext<'_>) -> Result<Observed, Fault> {
        let RunContext { task, run, .. } = context;
        let (flyte, inner) = Self::unwrap(task).await?;
        if let Some(cache) = self.cache_for(&flyte)
            && cache.satisfy(&flyte, run.attempt).await?
        {
            return Ok(Report::new(State::Skipped).into());
        }
        let started = self.inner.plugin_for(&inner.work)?.start(context.with_task(&inner)).await;
        let mut observed = started.map_err(wait_for_flytes_webhook)?;
        observed.report = self.interpret(&flyte, run, observed.report).await?;
        Ok(observed)
    }

    async fn observe(&self, context: RunContext<'_>) -> Result<Option<Observed>, Fault> {
        let RunContext { task, run, .. } = context;
        let (flyte, inner) = match Self::unwrap(task).await {
            // The launch will meet the same fault, and give it its verdict.
            Err(_) if run.stage == Stage::Unlaunched => return Ok(None),
            unwrapped => unwrapped?,
        };
        let observed = self.inner.plugin_for(&inner.work)?.observe(context.with_task(&inner)).await?;
        let Some(mut observed) = observed else { return Ok(None) };
        observed.report = self.interpret(&flyte, run, observed.report).await?;
        Ok(Some(observed))
    }
}
