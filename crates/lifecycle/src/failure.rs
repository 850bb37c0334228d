use std::{borrow::Cow, fmt, time::Duration};

use taskaction_api::{ErrorKind, ErrorState, reason, text};

/// Values of `errorState.code`.
pub mod code {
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
    pub const ABORTED: &str = "Aborted";
}

/// A fixed name for why something waits or fails. It is static so that it can label a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cause(pub &'static str);

impl Cause {
    // Gates that deny.
    pub const WEBHOOK: Self = Self("Webhook");
    pub const ADMISSION_POLICY: Self = Self("AdmissionPolicy");
    pub const POD_SECURITY: Self = Self("PodSecurity");
    pub const LIMIT_RANGE: Self = Self("LimitRange");
    pub const ADMISSION: Self = Self("Admission");
    pub const INVALID: Self = Self("Invalid");
    pub const TOO_LARGE: Self = Self("TooLarge");
    pub const NAMESPACE_TERMINATING: Self = Self("NamespaceTerminating");
    pub const TARGET_POLICY: Self = Self("TargetPolicy");
    pub const RULE: Self = Self("Rule");
    pub const SECRET_NOT_FOUND: Self = Self("SecretNotFound");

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
    pub const WAITS: [Self; 10] = [
        Self::CACHE,
        Self::QUOTA,
        Self::THROTTLED,
        Self::UNSCHEDULABLE,
        Self::PREVIOUS_WORKLOAD,
        Self::RETRY_BACKOFF,
        Self::SYSTEM_FAILURE,
        Self::IMAGE_PULL,
        Self::MISSING_CONFIG,
        Self::FAILED_MOUNT,
    ];

    // Faults of the system.
    pub const WEBHOOK_UNAVAILABLE: Self = Self("WebhookUnavailable");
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
    pub const UNKNOWN: Self = Self("Unknown");

    pub const GATES: [Self; 11] = [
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
        Self::RULE,
    ];
    pub const FAULTS: [Self; 14] = [
        Self::WEBHOOK_UNAVAILABLE,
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
        Self::UNKNOWN,
    ];

    /// The cause that a status names.
    pub fn named(name: &str) -> Self {
        let mut all =
            Self::GATES.into_iter().chain(Self::FAULTS).chain(Self::WAITS).chain([Self::SECRET_NOT_FOUND]);
        all.find(|cause| cause.0 == name).unwrap_or(Self::UNKNOWN)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// What a failed call means for the action. The task's own failure is an [`crate::Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The server said no, and would again.
    Denied,
    /// We say no, and would again. The cause becomes the error's code.
    Invalid,
    /// There is no room yet.
    Wait,
    /// Something is broken, and may mend.
    System,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::Invalid => "invalid",
            Self::Wait => "wait",
            Self::System => "system",
        }
    }
}

/// After a launch that failed: whether the workload may exist all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residue {
    /// It does not.
    None,
    /// This call made nothing, but an earlier one may have.
    OnlyEarlier,
    Possible,
}

/// A failed call, judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub verdict: Verdict,
    pub cause: Cause,
    pub message: String,
    /// For a wait: when to ask again, if nothing wakes the action sooner.
    pub retry_after: Option<Duration>,
    /// No other target is tried unless this is [`Residue::None`].
    pub residue: Residue,
}

impl Fault {
    pub fn new(verdict: Verdict, cause: Cause, message: impl AsRef<str>) -> Self {
        let message = text::capped(message.as_ref(), crate::status::MESSAGE_LIMIT);
        Self { verdict, cause, message, retry_after: None, residue: Residue::OnlyEarlier }
    }

    pub fn system(cause: Cause, message: impl AsRef<str>) -> Self {
        Self::new(Verdict::System, cause, message)
    }

    /// A spec that cannot work. The message should begin with the field's name.
    pub fn invalid_spec(message: impl AsRef<str>) -> Self {
        Self::new(Verdict::Invalid, Cause(code::INVALID_SPEC), message)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// What ends an attempt or an action without success.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Borrowed for the operator's own codes; owned for one that a task chose.
    pub code: Cow<'static, str>,
    pub kind: ErrorKind,
    pub cause: Option<Cause>,
    pub message: String,
    /// The reason on the final conditions, if this ends the action.
    pub reason: &'static str,
    /// Whether another attempt could go differently.
    pub retryable: bool,
    /// A container, and the memory that it should have in another attempt.
    pub needs_memory: Option<(String, String)>,
}

impl Failure {
    /// The task's own failure, which spends a retry.
    pub fn task(code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self { retryable: true, ..Self::permanent(code, message) }
    }

    /// The user's mistake, which no retry would mend.
    pub fn permanent(code: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            kind: ErrorKind::User,
            cause: None,
            message: message.into(),
            reason: reason::PERMANENT_FAILURE,
            retryable: false,
            needs_memory: None,
        }
    }

    pub fn system(code: &'static str, cause: Cause, message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::System, cause: Some(cause), ..Self::permanent(code, message) }
    }

    pub fn with_reason(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    /// The code as a metric label: one that a task chose is free text, so those share a name.
    pub fn fixed_code(&self) -> &'static str {
        match self.code {
            Cow::Borrowed(code) => code,
            Cow::Owned(_) => "TaskError",
        }
    }

    pub(crate) fn to_state(&self, message_limit: usize) -> ErrorState {
        ErrorState {
            code: text::capped(&self.code, 256),
            kind: Some(self.kind),
            cause: self.cause.map(|cause| cause.to_string()),
            message: text::capped(&self.message, message_limit),
        }
    }
}
