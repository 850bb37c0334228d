//! Why something waits or fails.

use std::fmt;

/// What a cause can explain. Some causes belong to two classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CauseClass {
    /// An admission check that can deny a workload.
    Denial,
    /// A reason to wait, as in `status.waiting.cause`.
    Wait,
    /// A fault of the system.
    SystemFault,
}

macro_rules! causes {
    ($($(#[$doc:meta])* $name:ident: [$($class:ident),*],)*) => {
        /// A fixed name for why something waits or fails. Status stores it, and metrics are labelled with it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Cause {
            $($(#[$doc])* $name,)*
            /// An error code that serves as its own cause, such as `InvalidSpec` or one of a plugin's.
            Code(&'static str),
        }

        const CAUSES: &[(Cause, &[CauseClass])] = &[$((Cause::$name, &[$(CauseClass::$class),*]),)*];

        impl Cause {
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    Self::Code(code) => code,
                }
            }
        }
    };
}

causes! {
    Webhook: [Denial],
    AdmissionPolicy: [Denial],
    PodSecurity: [Denial],
    LimitRange: [Denial],
    Quota: [Denial, Wait],
    Admission: [Denial],
    Invalid: [Denial],
    TooLarge: [Denial],
    NamespaceTerminating: [Denial],
    TargetPolicy: [Denial],
    Kubelet: [Denial],
    Rule: [Denial],

    Cache: [Wait],
    Throttled: [Wait],
    Unschedulable: [Wait],
    PreviousWorkload: [Wait],
    RetryBackoff: [Wait],
    SystemFailure: [Wait],
    ImagePullBackOff: [Wait],
    CreateContainerConfigError: [Wait],
    CreateContainerError: [Wait],
    FailedMount: [Wait],
    Suspended: [Wait],
    Gated: [Wait],
    Concurrency: [Wait],
    /// The parallelism of its array has been lowered.
    Parallelism: [Wait],
    PodSetup: [Wait],
    CrashLoopBackOff: [Wait],
    FailedResourceClaim: [Wait],
    /// Another container of the Pod has failed, and the primary one may be waiting for it.
    ContainerFailed: [Wait],
    // A start that is only slow. These four show in status after a minute.
    Pending: [Wait],
    Starting: [Wait],
    PullingImage: [Wait],
    InitContainer: [Wait],

    WebhookUnavailable: [SystemFault, Wait],
    PolicyUnavailable: [SystemFault],
    /// The kubelet cannot fetch a Secret or ConfigMap, which may well exist.
    ConfigUnavailable: [SystemFault, Wait],
    ServerError: [SystemFault],
    Unreachable: [SystemFault],
    Unauthorized: [SystemFault],
    RBAC: [SystemFault],
    ServiceAccount: [SystemFault],
    NotFound: [SystemFault],
    NameTaken: [SystemFault],
    Deleted: [SystemFault],
    Evicted: [SystemFault],
    Preempted: [SystemFault],
    NodeFailure: [SystemFault],
    Storage: [SystemFault],
    Connector: [SystemFault],
    Unknown: [SystemFault],

    SecretNotFound: [],
    InvalidImageName: [],
    /// A queue such as Kueue has pre-empted the workload. The next workload waits in that queue.
    Requeued: [],
}

impl Cause {
    pub fn all_in(class: CauseClass) -> impl Iterator<Item = Self> {
        CAUSES
            .iter()
            .filter(move |(_, classes)| classes.contains(&class))
            .map(|(cause, _)| *cause)
    }

    /// Whether an action waits for this because somebody wants it to. That deserves no warning.
    pub fn is_routine(self) -> bool {
        matches!(
            self,
            Self::Concurrency | Self::Parallelism | Self::Suspended | Self::Gated
        )
    }

    /// The cause with this name, as read back from a status.
    pub fn named(name: &str) -> Self {
        CAUSES
            .iter()
            .map(|(cause, _)| *cause)
            .find(|cause| cause.name() == name)
            .unwrap_or(Self::Unknown)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
