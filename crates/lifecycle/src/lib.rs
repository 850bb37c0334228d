//! Every decision about a TaskAction. Nothing here reads a clock or makes a request.
//!
//! An action runs in *attempts*, and each attempt runs as one *workload*: a Pod, a Job or any other
//! object. A workload that is lost to an eviction is replaced within the same attempt. The action's
//! status is the only durable state, and it determines the name of the current workload
//! ([`current_run`]). A repeated create can therefore never make a second one.
//!
//! ```text
//! Snapshot: the action, its status, its workloads, ── decide ──> Plan: observe, launch, write status,
//!           and the plugin's answers so far                            stop, release, finalizers
//! ```
//!
//! [`decide()`] is the one entry for a reconcile, and `transition` the state machine within it. Plugins use
//! the rest: [`classify`] gives a failed request its [`Verdict`], [`members`] derives the state of a Job or
//! another object from its Pods, and [`stop`] says how a workload is stopped. [`admission`] decides which
//! action launches next, and [`array`] which children an array needs.

mod action;
pub mod admission;
pub mod array;
mod cause;
pub mod code;
mod decide;
mod failure;
mod fault;
mod health;
mod late_create;
mod limits;
pub mod members;
mod name;
mod plan;
mod policy;
mod rank;
mod report;
mod run;
mod snapshot;
mod status;
pub mod stop;
#[cfg(test)]
mod tests;
pub mod trace;
mod transition;
mod verdict;
mod workload;

pub use action::{Action, Owner};
pub use cause::{Cause, CauseClass};
pub use decide::decide;
pub use failure::Failure;
pub use fault::{CreateOutcome, Fault, Verdict};
pub use limits::{Limits, MIB, MemoryGrowth, spec_duration};
pub use name::{NameLimit, fingerprint, is_workload_name};
pub use plan::{Cleanup, Effect, Plan, Question, StatusWrite};
pub use policy::{Backoff, LOCAL_TARGET, Policy, TargetChoice, after};
pub use rank::Rank;
pub use report::{Image, Observation, Outcome, Report, State, StopRequest};
pub use run::{Interruption, Run, Stage, current_run};
pub use snapshot::{Draft, Memory, Progress, Snapshot};
pub use status::{abridged, is_accepted};
pub use transition::Note;
pub use verdict::{ApiError, QuotaRefusal, Rule, classify};
pub use workload::{Container, DeletionPolicy, Origin, Pod, Workload};
