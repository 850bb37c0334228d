//! Values of `errorState.code`.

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
