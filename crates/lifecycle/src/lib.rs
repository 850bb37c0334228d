//! Every decision about a TaskAction. Nothing here reads a clock or makes a request.
//!
//! An action runs in *attempts*, and each attempt runs as one *workload*: a Pod, a Job or any other
//! object. A workload that is lost to an eviction is replaced within the same attempt. The action's
//! status is the only durable state, and it determines the name of the current workload
//! ([`current_run`]). A repeated create can therefore never make a second one.
//!
//! ```text
//! API server's refusal ── classify ──> Fault ──┐
//! plugin's Report ─────────────────────────────┴─> Observation ─┐
//!                                status, Subject, Policy, now ──┴─ decide ──> Decision
//! ```
//!
//! [`classify`] gives a failed request its [`Verdict`]: denied for good, wait, or a system failure that
//! may pass. [`decide`] is the state machine: from one observation it derives the next status, and what
//! to do next. [`cleanup`] says which workloads must be stopped or let go once that status is stored.
//!
//! Four further modules serve the operator's own crates, and are not part of the stable interface.
//! `reconcile` has the decisions of a whole reconcile, such as failing over and keeping finalizers.
//! `members` derives the state of a Job or another object from the states of its Pods,
//! `stop` says how a workload is stopped, and `slots` decides who may run under a concurrency limit.

mod cause;
mod cleanup;
pub mod code;
mod controls;
mod decide;
mod failure;
mod fault;
mod health;
pub mod members;
mod name;
mod observation;
mod policy;
mod rank;
pub mod reconcile;
mod run;
pub mod slots;
mod status;
pub mod stop;
mod subject;
#[cfg(test)]
mod tests;
mod verdict;

pub use cause::{Cause, CauseClass};
pub use cleanup::{Cleanup, DeletionPolicy, cleanup};
pub use controls::{Controls, Standing};
pub use decide::{Decision, Effect, Note, decide};
pub use failure::Failure;
pub use fault::{CreateOutcome, Fault, Verdict};
pub use health::{has_stale_health, refresh_health};
pub use name::{fingerprint, flytes_short_name, is_workload_name};
pub use observation::{Observation, Observed, Outcome, Report, State};
pub use policy::{Backoff, LOCAL_TARGET, Policy, after};
pub use rank::Rank;
pub use run::{Run, Stage, current_run};
pub use status::{abridged, is_routine, set_condition, set_progress};
pub use subject::{Limits, Subject, TargetChoice, spec_duration};
pub use verdict::{ApiError, QuotaRefusal, Rule, classify};
