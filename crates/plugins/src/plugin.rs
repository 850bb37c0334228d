use async_trait::async_trait;
use taskaction_cluster::{Key, Trouble};
use taskaction_lifecycle::{Fault, Report, Run};

use crate::{Task, Work, Workload};

/// One way of running work.
///
/// The operator may stop between any two calls and repeat any of them, so each must be safe to
/// repeat, and nothing that matters may live only in the plugin's memory.
#[async_trait]
pub trait Plugin: Send + Sync {
    /// Labels its metrics.
    fn name(&self) -> &'static str;

    fn accepts(&self, work: &Work) -> bool;

    /// Why the run's target is not worth trying now, for an action that has others. It makes no request.
    fn precheck(&self, _task: &Task, _run: &Run) -> Result<(), Fault> {
        Ok(())
    }

    /// Starts the run's workload, or finds that an earlier call did.
    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault>;

    /// Reports on the run's workload and changes nothing. `None` means that there is none: an
    /// error, never `None`, is the answer when that cannot be known.
    async fn handle(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault>;

    /// What exists for any action of this name, past or present. It makes no request.
    fn workloads(&self, _action: &Key) -> Vec<Workload> {
        Vec::new()
    }

    /// Begins to stop a workload.
    async fn abort(&self, _workload: &Workload) -> Result<(), Fault> {
        Ok(())
    }

    /// Lets a workload disappear, now that nothing more is needed from it.
    async fn finalize(&self, _workload: &Workload) -> Result<(), Fault> {
        Ok(())
    }

    /// Deletes a workload that nothing else would.
    async fn remove(&self, _workload: &Workload) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether the plugin has learnt what exists on a target, or has failed to.
    fn is_settled(&self, _target: &str) -> bool {
        true
    }

    /// What keeps the plugin from seeing a target.
    fn trouble(&self, _target: &str) -> Option<Trouble> {
        None
    }
}
