//! Every decision about a TaskAction, as pure functions.
//!
//! ```text
//! server's refusal ── judge ──> Fault ─┐
//! plugin's Report ─────────────────────┴─> Observation ─┐
//!                        status, Subject, Policy, now ──┴─ decide ──> Decision
//! ```
//!
//! Nothing here reads a clock or makes a request, so tests play out years of faults in a second.

mod decide;
mod failure;
mod observation;
mod policy;
pub mod quantity;
mod run;
mod status;
#[cfg(test)]
mod tests;
mod verdict;

pub use decide::{Decision, Effect, Note, decide};
pub use failure::{Cause, Failure, Fault, Residue, Verdict, code};
pub use observation::{Observation, Outcome, Report, State};
pub use policy::{Backoff, LOCAL_TARGET, Limits, Policy, Subject, TargetChoice, after};
pub use run::{Cleanup, Run, Stage, cleanup, current_run, rebuilt};
pub use status::{abridged, is_routine, set_condition, set_progress};
pub use verdict::{ApiError, QuotaRefusal, Rule, RuleVerdict, judge};
