//! The interface between the controller and a way of running work.

use std::time::Duration;

use async_trait::async_trait;
use taskaction_api::{AttemptRecord, Waiting};
use taskaction_cluster::{Key, WatchError};
use taskaction_lifecycle::{Fault, Observed, Rank, Report, Run};

use crate::{Task, Work, Workload};

/// How often a plugin that cannot signal the end of its first list is asked about it.
const SYNC_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// One workload of a task, and what status has recorded about it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct RunContext<'a> {
    pub task: &'a Task,
    pub run: &'a Run,
    /// `None` until the workload has been launched.
    pub record: Option<&'a AttemptRecord>,
    /// What the action is waiting for, and since when.
    pub waiting: Option<&'a Waiting>,
    /// Its place among the actions that wait for the same thing.
    pub rank: Rank,
    pub inherited: &'a Inherited,
}

/// What an action passes on to the metadata of its workloads.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inherited {
    /// Those of its labels that put a workload in one of Kueue's queues.
    pub labels: Vec<(String, String)>,
    pub concurrency_key: Option<String>,
}

impl Inherited {
    pub(crate) const NOTHING: &Self = &Self { labels: Vec::new(), concurrency_key: None };
}

/// Work of an action that has not stopped.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LiveWork {
    /// The key under which it was launched. It goes on counting there after its action has been deleted.
    pub concurrency_key: Option<String>,
}

impl<'a> RunContext<'a> {
    pub fn new(task: &'a Task, run: &'a Run, record: Option<&'a AttemptRecord>) -> Self {
        Self {
            task,
            run,
            record,
            waiting: None,
            rank: Rank::new(0, task.subject.created_at),
            inherited: Inherited::NOTHING,
        }
    }

    pub fn with_rank(self, rank: Rank) -> Self {
        Self { rank, ..self }
    }

    pub fn with_inherited(self, inherited: &'a Inherited) -> Self {
        Self { inherited, ..self }
    }

    /// The same run, for a plugin that hands its work on to another.
    pub fn with_task(self, task: &'a Task) -> Self {
        Self { task, ..self }
    }

    pub fn with_waiting(self, waiting: Option<&'a Waiting>) -> Self {
        Self { waiting, ..self }
    }
}

/// One way of running work. Only the first four methods are required.
///
/// The operator may stop between any two calls and may repeat any of them. Each must therefore be safe
/// to repeat, and nothing that matters may live only in the plugin's memory.
#[async_trait]
pub trait Plugin: Send + Sync {
    /// The value of the label `plugin` in metrics.
    fn name(&self) -> &'static str;

    fn accepts(&self, work: &Work) -> bool;

    /// Starts the run's workload, or finds that an earlier call did.
    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault>;

    /// Reports on the run's workload. `None` means that it is known not to exist. If that cannot be
    /// known, the answer must be an error, or the task could run twice.
    async fn handle(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault>;

    /// The form of [`Self::launch`] that the controller calls. Override it to return a UID or a handle.
    async fn start(&self, context: RunContext<'_>) -> Result<Observed, Fault> {
        self.launch(context.task, context.run).await.map(Observed::from)
    }

    /// The form of [`Self::handle`] that the controller calls. Override it to read that UID or handle.
    async fn observe(&self, context: RunContext<'_>) -> Result<Option<Observed>, Fault> {
        Ok(self.handle(context.task, context.run).await?.map(Observed::from))
    }

    /// Refuses a target that is known not to take the workload now, so that the next can be tried.
    /// It makes no request.
    fn precheck(&self, _task: &Task, _run: &Run) -> Result<(), Fault> {
        Ok(())
    }

    /// Takes over a workload of this task that has lost its owner, as after a restore from a backup.
    async fn adopt(&self, _task: &Task) -> Result<(), Fault> {
        Ok(())
    }

    /// True if a create is not safe to repeat. Status then announces each create before it is sent, and
    /// stores the [`Observed::handle`] that it returns. Such a workload is cleaned up by [`Self::cancel`].
    fn stores_handle(&self, _task: &Task) -> bool {
        false
    }

    /// Stops the workload with this handle. Success means that it no longer runs.
    async fn cancel(&self, _task: &Task, _handle: &str) -> Result<(), Fault> {
        Ok(())
    }

    /// The workloads of every action, past or present, that had this name. It makes no request.
    fn workloads(&self, _action: &Key) -> Vec<Workload> {
        Vec::new()
    }

    /// Whether anything of an action with this name can still run. It makes no request.
    fn live_work(&self, action: &Key) -> Option<LiveWork> {
        self.workloads(action).iter().any(|workload| !workload.stopped).then(LiveWork::default)
    }

    /// The action of this name is suspended, has ended or is gone, so it no longer needs a place in any line.
    fn forget(&self, _action: &Key) {}

    /// The member Pods of a workload such as a Job, each with its own name and containers. It makes no request.
    fn member_pods(&self, _workload: &Workload) -> Vec<Workload> {
        Vec::new()
    }

    /// The few fields of a workload's own status that links to it are made from, such as the address of its
    /// dashboard. Each comes with its JSON pointer below `status`. It makes no request.
    fn status_fields(&self, _workload: &Workload) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Whether a workload passes its readiness probe. It makes no request.
    fn is_ready(&self, _workload: &Workload) -> bool {
        false
    }

    /// Begins to stop a workload.
    async fn abort(&self, _workload: &Workload) -> Result<(), Fault> {
        Ok(())
    }

    /// For a workload that was asked to stop: how long until it needs [`Self::abort`] again, if it still
    /// runs then.
    fn abort_again_in(&self, _workload: &Workload) -> Option<Duration> {
        None
    }

    /// Removes our finalizer from a workload, now that status has its result.
    async fn finalize(&self, _workload: &Workload) -> Result<(), Fault> {
        Ok(())
    }

    /// Deletes a workload that the garbage collector cannot reach.
    async fn remove(&self, _workload: &Workload) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether the plugin's first list of a target has ended, in success or in an error.
    fn is_synced(&self, _target: &str) -> bool {
        true
    }

    /// Waits until [`Self::is_synced`].
    async fn synced(&self, target: &str) {
        while !self.is_synced(target) {
            tokio::time::sleep(SYNC_CHECK_INTERVAL).await;
        }
    }

    /// Why the plugin cannot watch a target.
    fn watch_error(&self, _target: &str) -> Option<WatchError> {
        None
    }
}
