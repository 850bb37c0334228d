//! All that the author of a plugin needs.
//!
//! A [`Plugin`] launches the workload of a [`Task`] and reports on it. It keeps no counters and decides no
//! retries: the operator does that, in the same way for every plugin. Two further traits are optional:
//!
//! - [`Watches`], for a plugin that creates objects, which must be stopped and released afterwards.
//! - [`ExternalJobs`], for a plugin whose create is not safe to repeat, and returns the id of a job.

mod fault;
mod plugin;
mod registry;
mod task;

pub use async_trait::async_trait;
pub use fault::{classify_refusal, fault};
pub use plugin::{ExternalJobs, Plugin, Watches};
pub use registry::{Environment, Registry};
pub use task::{LaunchContext, Purpose, Resource, Source, Task, Work};
pub use taskaction_api::{Key, Timestamp};
pub use taskaction_cluster::{Collection, WatchError};
pub use taskaction_lifecycle::{
    Action, Cause, CreateOutcome, DeletionPolicy, Failure, Fault, Origin, Outcome, Report, Run, Stage, State,
    Verdict, Workload, admission::LiveWork,
};
pub use taskaction_targets::{TargetClient, Waker};
