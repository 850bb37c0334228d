//! Why something waits or fails.

use std::fmt;

/// A fixed name for why something waits or fails. It is static so that it can label a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cause(pub &'static str);

impl Cause {
    // Admission checks that can deny a workload.
    pub const WEBHOOK: Self = Self("Webhook");
    pub const ADMISSION_POLICY: Self = Self("AdmissionPolicy");
    pub const POD_SECURITY: Self = Self("PodSecurity");
    pub const LIMIT_RANGE: Self = Self("LimitRange");
    pub const ADMISSION: Self = Self("Admission");
    pub const INVALID: Self = Self("Invalid");
    pub const TOO_LARGE: Self = Self("TooLarge");
    pub const NAMESPACE_TERMINATING: Self = Self("NamespaceTerminating");
    pub const TARGET_POLICY: Self = Self("TargetPolicy");
    pub const KUBELET: Self = Self("Kubelet");
    pub const RULE: Self = Self("Rule");
    pub const SECRET_NOT_FOUND: Self = Self("SecretNotFound");

    // Pods that cannot start.
    pub const INVALID_IMAGE_NAME: Self = Self("InvalidImageName");
    pub const CREATE_CONTAINER: Self = Self("CreateContainerError");

    // Reasons to wait.
    pub const QUOTA: Self = Self("Quota");
    pub const THROTTLED: Self = Self("Throttled");
    pub const UNSCHEDULABLE: Self = Self("Unschedulable");
    pub const PREVIOUS_WORKLOAD: Self = Self("PreviousWorkload");
    pub const RETRY_BACKOFF: Self = Self("RetryBackoff");
    pub const SYSTEM_FAILURE: Self = Self("SystemFailure");
    pub const IMAGE_PULL: Self = Self("ImagePullBackOff");
    pub const MISSING_CONFIG: Self = Self("CreateContainerConfigError");
    pub const FAILED_MOUNT: Self = Self("FailedMount");
    pub const CACHE: Self = Self("Cache");
    pub const SUSPENDED: Self = Self("Suspended");
    pub const GATED: Self = Self("Gated");
    pub const CONCURRENCY: Self = Self("Concurrency");
    /// A queue such as Kueue has taken a workload's place back. The next workload waits in that queue.
    pub const REQUEUED: Self = Self("Requeued");
    pub const POD_SETUP: Self = Self("PodSetup");
    pub const CRASH_LOOP: Self = Self("CrashLoopBackOff");
    // A start that is only slow. These show in status after a minute.
    pub const PENDING: Self = Self("Pending");
    pub const STARTING: Self = Self("Starting");
    pub const PULLING_IMAGE: Self = Self("PullingImage");
    pub const INIT_CONTAINER: Self = Self("InitContainer");
    pub const WAIT_CAUSES: &[Self] = &[
        Self::CACHE,
        Self::QUOTA,
        Self::THROTTLED,
        Self::UNSCHEDULABLE,
        Self::PREVIOUS_WORKLOAD,
        Self::RETRY_BACKOFF,
        Self::SYSTEM_FAILURE,
        Self::IMAGE_PULL,
        Self::MISSING_CONFIG,
        Self::CREATE_CONTAINER,
        Self::FAILED_MOUNT,
        Self::SUSPENDED,
        Self::WEBHOOK_UNAVAILABLE,
        Self::GATED,
        Self::CONCURRENCY,
        Self::POD_SETUP,
        Self::CRASH_LOOP,
        Self::CONFIG_UNAVAILABLE,
        Self::PENDING,
        Self::STARTING,
        Self::PULLING_IMAGE,
        Self::INIT_CONTAINER,
    ];

    // Faults of the system.
    pub const WEBHOOK_UNAVAILABLE: Self = Self("WebhookUnavailable");
    pub const POLICY_UNAVAILABLE: Self = Self("PolicyUnavailable");
    /// The kubelet cannot fetch a Secret or ConfigMap, which may well exist.
    pub const CONFIG_UNAVAILABLE: Self = Self("ConfigUnavailable");
    pub const SERVER_ERROR: Self = Self("ServerError");
    pub const UNREACHABLE: Self = Self("Unreachable");
    pub const UNAUTHORIZED: Self = Self("Unauthorized");
    pub const RBAC: Self = Self("RBAC");
    pub const SERVICE_ACCOUNT: Self = Self("ServiceAccount");
    pub const NOT_FOUND: Self = Self("NotFound");
    pub const NAME_TAKEN: Self = Self("NameTaken");
    pub const DELETED: Self = Self("Deleted");
    pub const EVICTED: Self = Self("Evicted");
    pub const PREEMPTED: Self = Self("Preempted");
    pub const NODE_FAILURE: Self = Self("NodeFailure");
    pub const STORAGE: Self = Self("Storage");
    pub const CONNECTOR: Self = Self("Connector");
    pub const UNKNOWN: Self = Self("Unknown");

    pub const ADMISSION_CHECKS: &[Self] = &[
        Self::WEBHOOK,
        Self::ADMISSION_POLICY,
        Self::POD_SECURITY,
        Self::LIMIT_RANGE,
        Self::QUOTA,
        Self::ADMISSION,
        Self::INVALID,
        Self::TOO_LARGE,
        Self::NAMESPACE_TERMINATING,
        Self::TARGET_POLICY,
        Self::KUBELET,
        Self::RULE,
    ];
    pub const SYSTEM_FAULTS: &[Self] = &[
        Self::WEBHOOK_UNAVAILABLE,
        Self::POLICY_UNAVAILABLE,
        Self::CONFIG_UNAVAILABLE,
        Self::SERVER_ERROR,
        Self::UNREACHABLE,
        Self::UNAUTHORIZED,
        Self::RBAC,
        Self::SERVICE_ACCOUNT,
        Self::NOT_FOUND,
        Self::NAME_TAKEN,
        Self::DELETED,
        Self::EVICTED,
        Self::PREEMPTED,
        Self::NODE_FAILURE,
        Self::STORAGE,
        Self::CONNECTOR,
        Self::UNKNOWN,
    ];

    /// Whether an action waits for this because somebody wants it to. That deserves no warning.
    pub fn is_routine(self) -> bool {
        [Self::CONCURRENCY, Self::SUSPENDED, Self::GATED].contains(&self)
    }

    /// The cause with this name, as read back from a status.
    pub fn named(name: &str) -> Self {
        let others = [Self::SECRET_NOT_FOUND, Self::INVALID_IMAGE_NAME];
        let mut all =
            [Self::ADMISSION_CHECKS, Self::SYSTEM_FAULTS, Self::WAIT_CAUSES, &others].into_iter().flatten();
        all.find(|cause| cause.0 == name).copied().unwrap_or(Self::UNKNOWN)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
