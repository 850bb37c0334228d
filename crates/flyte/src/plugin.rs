//! Runs a Flyte task through another plugin, with the cache before it and `error.pb` after.

use std::sync::Arc;

use async_trait::async_trait;
use prost::Message;
use taskaction_api::{ErrorKind, Timestamp};
use taskaction_lifecycle::{Cause, Failure, Fault, Outcome, Report, Run, Stage, State};
use taskaction_plugins::{Plugin, Registry, Task, Work};

use crate::{
    Flyte,
    cache::Cache,
    messages::core::{ErrorDocument, container_error, execution_error},
    pod::Draft,
    storage::Content,
    task::{FlyteTask, brief},
};

pub struct FlytePlugin {
    pub inner: Registry,
    pub cache: Option<Arc<Cache>>,
}

/// What a task's own files say of its end.
pub enum Ending {
    Stands(Outcome),
    /// The SDK blames the system, and asks to be run again.
    SystemError(String),
}

impl FlytePlugin {
    async fn unwrap(task: &Task) -> Result<(Arc<FlyteTask>, Task), Fault> {
        let flyte = task.work.custom::<FlyteTask>().ok_or_else(|| Fault::invalid_spec("not a Flyte task"))?;
        let work = if flyte.is_sleep() {
            Work::Sleep(flyte.sleep_length().await?)
        } else {
            Work::Pod(flyte.clone())
        };
        Ok((flyte, Task { work, ..task.clone() }))
    }

    fn cache_for(&self, task: &FlyteTask) -> Option<&Cache> {
        self.cache.as_deref().filter(|_| task.options.discoverable)
    }

    async fn interpret(&self, task: &FlyteTask, run: &Run, mut report: Report) -> Result<Report, Fault> {
        if task.is_sleep() {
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
            && Draft::new(task, run.attempt)?.copilot.is_some()
        {
            // Copilot uploads the outputs after the task's container has ended.
            report.state = State::Running { since: started_at.unwrap_or(*at) };
            return Ok(report);
        }
        let directory = task.directory(run.attempt);
        match ending(&task.storage.read(&directory.join("error.pb")).await?, outcome.clone()) {
            Ending::SystemError(message) => {
                report.state = State::Lost { at: Some(*at), cause: Cause("TaskSystemError"), message }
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

    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault> {
        let (flyte, inner) = Self::unwrap(task).await?;
        if let Some(cache) = self.cache_for(&flyte)
            && cache.satisfy(&flyte, run.attempt).await?
        {
            return Ok(Report::new(State::ended(Timestamp::now(), Outcome::Succeeded)));
        }
        self.interpret(&flyte, run, self.inner.plugin_for(&inner.work)?.launch(&inner, run).await?).await
    }

    async fn handle(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        let (flyte, inner) = match Self::unwrap(task).await {
            // The launch will meet the same fault, and give it its verdict.
            Err(_) if run.stage == Stage::Unlaunched => return Ok(None),
            unwrapped => unwrapped?,
        };
        match self.inner.plugin_for(&inner.work)?.handle(&inner, run).await? {
            Some(report) => self.interpret(&flyte, run, report).await.map(Some),
            None => Ok(None),
        }
    }
}

/// An SDK task that raises writes `error.pb` and exits 0, so the file has the last word.
pub fn ending(error_file: &Content, of_the_pod: Outcome) -> Ending {
    let failed = |code, message| Ending::Stands(Outcome::Failed(Failure::task(code, message)));
    let error = match error_file {
        Content::Absent => return Ending::Stands(of_the_pod),
        Content::TooLarge { limit_mib } => {
            return failed(
                "ErrorFileTooLarge",
                format!("the task failed, and its error.pb is larger than the limit of {limit_mib} MiB"),
            );
        }
        Content::Bytes(bytes) => ErrorDocument::decode(bytes.clone()).map_err(|error| brief(&error)),
    };
    let error = match error.and_then(|document| document.error.ok_or("holds no error".to_owned())) {
        Ok(error) => error,
        Err(problem) => {
            return failed("ErrorFileBadFormat", format!("the task failed, and its error.pb {problem}"));
        }
    };
    let retryable = error.kind() == container_error::Kind::Recoverable;
    let kind = if error.origin() == execution_error::ErrorKind::System {
        ErrorKind::System
    } else {
        ErrorKind::User
    };
    if retryable && kind == ErrorKind::System {
        return Ending::SystemError(format!("{}: {}", error.code, error.message));
    }
    Ending::Stands(Outcome::Failed(Failure { kind, retryable, ..Failure::task(error.code, error.message) }))
}
