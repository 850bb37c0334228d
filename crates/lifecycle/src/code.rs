//! Values of `errorState.code`.

use std::borrow::Cow;

use crate::Cause;

pub const ADMISSION_DENIED: &str = "AdmissionDenied";
pub const INVALID_SPEC: &str = "InvalidSpec";
pub const PLUGIN_NOT_FOUND: &str = "PluginNotFound";
pub const MAX_SYSTEM_FAILURES_EXCEEDED: &str = "MaxSystemFailuresExceeded";
pub const MAX_RELAUNCHES_EXCEEDED: &str = "MaxRelaunchesExceeded";
pub const WORKLOAD_LOST: &str = "WorkloadLost";
pub const WORKLOAD_UNCONFIRMED: &str = "WorkloadUnconfirmed";
pub const TARGET_UNREACHABLE: &str = "TargetUnreachable";
pub const TARGET_GAVE_WAY: &str = "TargetGaveWay";
pub const TIMEOUT: &str = "Timeout";
pub const QUEUE_TIMEOUT: &str = "QueueTimeout";
pub const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";
pub const SUSPENDED: &str = "Suspended";
pub const ABORTED: &str = "Aborted";
pub const ITEMS_FAILED: &str = "ItemsFailed";
pub const PROGRESS_LOST: &str = "ProgressLost";

/// The ways in which a task fails by itself.
pub const OF_TASKS: [&str; 7] = [
    "NonZeroExit",
    "OOMKilled",
    "StartError",
    "ProbeFailed",
    "PostStartHookFailed",
    "StorageLimitExceeded",
    WORKLOAD_FAILED,
];
pub const WORKLOAD_FAILED: &str = "WorkloadFailed";

/// The codes with which any plugin's attempt or action can fail, besides [`OF_TASKS`].
pub const OF_THE_OPERATOR: &[&str] = &[
    ADMISSION_DENIED,
    INVALID_SPEC,
    PLUGIN_NOT_FOUND,
    MAX_SYSTEM_FAILURES_EXCEEDED,
    MAX_RELAUNCHES_EXCEEDED,
    WORKLOAD_UNCONFIRMED,
    TARGET_UNREACHABLE,
    PROGRESS_LOST,
    ITEMS_FAILED,
    TIMEOUT,
    QUEUE_TIMEOUT,
    DEADLINE_EXCEEDED,
    Cause::ImagePullBackOff.name(),
    Cause::InvalidImageName.name(),
    Cause::CreateContainerConfigError.name(),
    Cause::CreateContainerError.name(),
    Cause::FailedMount.name(),
    Cause::FailedResourceClaim.name(),
    Cause::CrashLoopBackOff.name(),
    Cause::SecretNotFound.name(),
    "TaskError",
];

/// A code that has been read back from a status, as [`crate::Failure::code`] has it.
pub fn named(code: &str) -> Cow<'static, str> {
    let known = OF_THE_OPERATOR
        .iter()
        .chain(&OF_TASKS)
        .find(|known| **known == code);
    known.map_or_else(|| code.to_owned().into(), |known| Cow::Borrowed(*known))
}
