//! The interface between the controller and a way of running work.
//!
//! The operator may stop between any two calls and may repeat any of them. Each must therefore be safe
//! to repeat, and nothing that matters may live only in the plugin's memory.

use async_trait::async_trait;
use taskaction_cluster::{Key, WatchError};
use taskaction_lifecycle::{Fault, Origin, Report, Run, Workload, admission::LiveWork};

use crate::{Task, Work};

/// One way of running work. Only the first four methods are required.
#[async_trait]
pub trait Plugin: Send + Sync {
    /// The value of the label `plugin` in metrics.
    fn name(&self) -> &'static str;

    fn accepts(&self, work: &Work) -> bool;

    /// Starts the run's workload, or finds that an earlier call did.
    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault>;

    /// Reports on the run's workload. `None` means that it is known not to exist. If that cannot be
    /// known, the answer must be an error, or the task could run twice.
    async fn observe(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault>;

    /// Refuses a target that is known not to take the workload now, so that the next can be tried.
    /// It makes no request.
    fn precheck(&self, _task: &Task, _run: &Run) -> Result<(), Fault> {
        Ok(())
    }

    fn watches(&self) -> Option<&dyn Watches> {
        None
    }

    /// Present if the create of this task is not safe to repeat.
    fn external_jobs(&self, _task: &Task) -> Option<&dyn ExternalJobs> {
        None
    }
}

/// Jobs that another service runs under ids of its own. Status announces each create before it is sent, and
/// stores the [`Report::handle`] that it returns. Later calls find that in [`Run::handle`].
#[async_trait]
pub trait ExternalJobs: Send + Sync {
    /// The name of the service that gets this task's create. Only a few creates are sent to each at a time.
    fn service(&self, _task: &Task) -> Option<String> {
        None
    }

    /// Success means that the job no longer runs.
    async fn cancel(&self, task: &Task, handle: &str) -> Result<(), Fault>;
}

/// The objects that a plugin has created, as its watches show them. The methods that are not `async` make no request.
#[async_trait]
pub trait Watches: Send + Sync {
    /// The workloads of every action, past or present, that had this name.
    fn workloads(&self, action: &Key) -> Vec<Workload>;

    /// Begins to stop a workload.
    async fn abort(&self, workload: &Workload) -> Result<(), Fault>;

    /// Removes our finalizer from a workload, now that status has its result.
    async fn finalize(&self, workload: &Workload) -> Result<(), Fault>;

    /// Deletes a workload that the garbage collector cannot reach.
    async fn remove(&self, workload: &Workload) -> Result<(), Fault>;

    /// Suspends or resumes a workload whose report has said that it `can_suspend`.
    async fn set_suspended(&self, _workload: &Workload, _is_suspended: bool) -> Result<(), Fault> {
        Ok(())
    }

    /// Waits until the first list of a target has ended, in success or in an error.
    async fn synced(&self, target: &str);

    /// This replica has become the leader, and the watches may not have shown the last writes of the former one yet.
    fn fall_behind(&self) {}

    /// After [`Self::fall_behind`]: waits until the watches of a target have shown all that had happened by then.
    async fn caught_up(&self, _target: &str) {}

    /// Whether `observe` needs the manifest of a `spec.resource` once one of these workloads exists. If it does, a
    /// large one is read in every reconcile.
    fn needs_manifest(&self) -> bool {
        true
    }

    /// Why a target cannot be watched.
    fn watch_error(&self, _target: &str) -> Option<WatchError> {
        None
    }

    /// Whether the workloads of a namespace's actions on this target have been listed, and are being watched. An empty
    /// `namespace` stands for all.
    fn is_current(&self, target: &str, _namespace: &str) -> bool {
        self.watch_error(target).is_none()
    }

    /// What can still run of the actions, past and present, that had this name. Concurrency limits count it.
    fn live_work(&self, action: &Key) -> Vec<LiveWork> {
        let live = self
            .workloads(action)
            .into_iter()
            .filter(|workload| !workload.stopped);
        live.filter_map(|workload| match workload.origin {
            Origin::Launched { action_uid, .. } => Some(LiveWork {
                action_uid,
                ..LiveWork::default()
            }),
            Origin::Copied => None,
        })
        .collect()
    }

    /// Takes over a workload of this task that has lost its owner, as after a restore from a backup.
    async fn adopt(&self, _task: &Task) -> Result<(), Fault> {
        Ok(())
    }
}
