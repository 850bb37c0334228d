//! The `flyte.org/v1` TaskAction resource, a superset of Flyte's.
//!
//! A TaskAction is one unit of work. Its spec names the work in one of five forms (a Pod template, any
//! other object, a sleep, or Flyte's task or condition) and limits its retries and its time. Its status
//! is all that the operator remembers: the phase, the counters, and a record of each workload that it
//! created. This crate holds those types and the CRD that is generated from them, and no behaviour.
//!
//! Doc comments on the spec and status become the descriptions in `kubectl explain`.

mod crd;
pub mod duration;
mod phase;
pub mod quantity;
mod raw_json;
mod spec;
mod status;
pub mod text;

pub use crd::{CRD_NAME, KINDS_OF_WORK, TIME_LIMITS, crd, fields_missing_from, is_spec_field};
pub use k8s_openapi::jiff::Timestamp;
pub use phase::{Phase, condition, reason};
pub use raw_json::RawJson;
pub use spec::{
    ActionType, Concurrency, ExitCodeAction, ExitCodeRule, OnOutOfMemory, ResourceWork, TaskAction,
    TaskActionSpec,
};
pub use status::{
    AttemptRecord, ErrorKind, ErrorState, PhaseTransition, TaskActionStatus, TriedTarget, Waiting,
};
