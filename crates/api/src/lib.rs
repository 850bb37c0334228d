//! The `flyte.org/v1` TaskAction resource, a superset of Flyte's.
//!
//! A TaskAction is one unit of work. Its spec names the work in one of five forms (a Pod template, any
//! other object, a sleep, or Flyte's task or condition) and limits its retries and its time. Its status
//! is all that the operator remembers: the phase, the counters, and a record of each workload that it
//! created. This crate has those types, the CRD that is generated from them, and helpers for their fields.
//!
//! Doc comments on the spec and status become the descriptions in `kubectl explain`.

mod array;
mod crd;
pub mod duration;
mod key;
mod phase;
pub mod pod_templates;
pub mod quantity;
mod raw_json;
mod spec;
mod status;
pub mod text;
mod usage;

pub use array::{
    ARRAY_FINALIZER, ARRAY_LABEL, ArrayPart, ArraySpec, ArrayStatus, FailedItems, MOST_ITEMS, MOST_PARALLEL,
    MOST_PODS,
};
pub use crd::{CRD_NAME, KINDS_OF_WORK, TIME_LIMITS, crd, fields_missing_from, is_spec_field};
pub use k8s_openapi::jiff::Timestamp;
pub use key::Key;
pub use phase::{Phase, condition, reason};
pub use raw_json::RawJson;
pub use spec::{
    ActionType, Concurrency, ExitCodeAction, ExitCodeRule, OnOutOfMemory, ResourceWork, TaskAction,
    TaskActionSpec,
};
pub use status::{
    AttemptRecord, ErrorKind, ErrorState, Incident, MemberFindings, PhaseTransition, TaskActionStatus,
    TriedTarget, Waiting,
};
pub use usage::Amounts;

/// The start of the keys of labels that belong to the resource's API group.
pub const GROUP_PREFIX: &str = "flyte.org/";
/// The start of the keys of labels that put an action's workloads in one of Kueue's queues. No other label is
/// passed on to a workload, where it could match a Service or a GitOps tool's tracking.
pub const QUEUE_LABEL_PREFIX: &str = "kueue.x-k8s.io/";
/// Makes the deletion of an action wait for workloads that the garbage collector cannot reach.
pub const WORKLOADS_FINALIZER: &str = "taskaction.flyte.org/workloads";
/// Keeps an action until the administrator's webhooks and archive have its record.
pub const RECORD_FINALIZER: &str = "taskaction.flyte.org/record";
/// The user who created the action. The chart's admission policy keeps it true.
pub const CREATOR_ANNOTATION: &str = "taskaction.flyte.org/created-by";
/// On a copy that `kubectl taskaction retry` has made: the name of the original.
pub const RETRY_OF: &str = "taskaction.flyte.org/retry-of";
/// The span, in the W3C's form, below which the action's own spans go.
pub const TRACEPARENT_ANNOTATION: &str = "traceparent";
/// On a Pod: names the container that has the task's log and its result. Without it, that is the first.
pub const PRIMARY_ANNOTATION: &str = "primary_container_name";
/// On a Pod: the containers that must all succeed, with commas between. Without it, the primary one alone decides.
pub const AWAITED_ANNOTATION: &str = "pod.taskaction.flyte.org/awaited-containers";
/// The reason of the Event that says that the API server refuses our writes to an action. That is true for
/// as long as the action has the resource version that the Event names.
pub const UPDATE_REFUSED: &str = "UpdateRefused";
