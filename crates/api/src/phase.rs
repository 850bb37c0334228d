//! The phases, condition types and reasons of a status. Flyte's services read them, so they keep
//! Flyte's spelling.

/// Condition types.
pub mod condition {
    pub const PROGRESSING: &str = "Progressing";
    pub const SUCCEEDED: &str = "Succeeded";
    pub const FAILED: &str = "Failed";
    pub const DEGRADED: &str = "Degraded";
    /// For kstatus: present until the action ends.
    pub const RECONCILING: &str = "Reconciling";
    /// For kstatus: present after a failure.
    pub const STALLED: &str = "Stalled";
    /// An editable field of the spec has a value that cannot be used, and is being ignored.
    pub const FIELD_IGNORED: &str = "FieldIgnored";
}

/// Condition reasons, which are also the phases of `phaseHistory`.
pub mod reason {
    pub const QUEUED: &str = "Queued";
    pub const INITIALIZING: &str = "Initializing";
    pub const EXECUTING: &str = "Executing";
    pub const PAUSED: &str = "Paused";
    pub const COMPLETED: &str = "Completed";
    pub const PERMANENT_FAILURE: &str = "PermanentFailure";
    pub const TIMED_OUT: &str = "TimedOut";
    pub const ABORTED: &str = "Aborted";
}

/// The values of `status.pluginPhase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Queued,
    WaitingForResources,
    WaitingForCache,
    Initializing,
    Running,
    Success,
    PermanentFailure,
    Aborted,
}

impl Phase {
    pub const ACTIVE: [Self; 5] = [
        Self::Queued,
        Self::WaitingForResources,
        Self::WaitingForCache,
        Self::Initializing,
        Self::Running,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "PhaseQueued",
            Self::WaitingForResources => "PhaseWaitingForResources",
            Self::WaitingForCache => "PhaseWaitingForCache",
            Self::Initializing => "PhaseInitializing",
            Self::Running => "PhaseRunning",
            Self::Success => "PhaseSuccess",
            Self::PermanentFailure => "PhasePermanentFailure",
            Self::Aborted => "PhaseAborted",
        }
    }

    /// The reason that the `Progressing` condition usually gives in this phase.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Queued | Self::WaitingForResources | Self::WaitingForCache => reason::QUEUED,
            Self::Initializing => reason::INITIALIZING,
            Self::Running => reason::EXECUTING,
            Self::Success => reason::COMPLETED,
            Self::PermanentFailure => reason::PERMANENT_FAILURE,
            Self::Aborted => reason::ABORTED,
        }
    }
}
