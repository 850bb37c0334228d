//! Every decision about a TaskAction, as pure functions.
//!
//! ```text
//! server's refusal ── judge ──> Fault ─┐
//! plugin's Report ─────────────────────┴─> Observation ─┐
//!                        status, Subject, Policy, now ──┴─ decide ──> Decision
//! ```
//!
//! Nothing here reads a clock or makes a request, so tests play out years of faults in a second.

mod cause;
mod cleanup;
mod decide;
mod failure;
mod fault;
mod name;
mod observation;
mod policy;
mod run;
mod status;
mod subject;
#[cfg(test)]
mod tests;
mod verdict;

pub use cause::Cause;
pub use cleanup::{Cleanup, cleanup};
pub use decide::{Decision, Effect, Note, decide};
pub use failure::{Failure, code};
pub use fault::{Fault, Residue, Verdict};
pub use observation::{Observation, Outcome, Report, State};
pub use policy::{Backoff, LOCAL_TARGET, Policy, after};
pub use run::{Run, Stage, current_run, rebuilt};
pub use status::{abridged, is_routine, set_condition, set_progress};
pub use subject::{Limits, Subject, TargetChoice, spec_duration};
pub use verdict::{ApiError, QuotaRefusal, Rule, judge};
