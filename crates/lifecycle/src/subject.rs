//! One action, as far as the lifecycle knows it besides its status.

use std::time::Duration;

use taskaction_api::{TaskActionSpec, Timestamp, duration};

use crate::{Backoff, Fault};

const DEFAULT_RETRY_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created_at: Timestamp,
    pub abort: bool,
    pub limits: Limits,
    /// The longest name that its workloads may have, if that is less than an object's.
    pub name_limit: Option<usize>,
    /// The places to try, in order. None means [`crate::LOCAL_TARGET`].
    pub targets: Vec<TargetChoice>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetChoice {
    pub name: String,
    /// How long a workload may find no node there before the next target is tried.
    pub unschedulable_after: Option<Duration>,
}

/// One action's own bounds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub retries: i32,
    pub retry_backoff: Backoff,
    pub timeout: Option<Duration>,
    pub queue_timeout: Option<Duration>,
    pub deadline: Option<Duration>,
    pub ttl: Option<Duration>,
}

impl Limits {
    /// Those of a plain action whose spec sets none.
    pub fn usual() -> Self {
        Self { retry_backoff: Backoff::doubling(DEFAULT_RETRY_BACKOFF), ..Self::default() }
    }

    /// These limits, but for those that `spec` sets.
    pub fn overridden_by(self, spec: &TaskActionSpec) -> Result<Self, Fault> {
        Ok(Self {
            retries: spec.retries.unwrap_or(self.retries),
            retry_backoff: spec_duration("retryBackoff", spec.retry_backoff.as_deref())?
                .map_or(self.retry_backoff, Backoff::doubling),
            timeout: spec_duration("timeout", spec.timeout.as_deref())?.or(self.timeout),
            queue_timeout: spec_duration("queueTimeout", spec.queue_timeout.as_deref())?
                .or(self.queue_timeout),
            deadline: spec_duration("deadline", spec.deadline.as_deref())?.or(self.deadline),
            ttl: spec.ttl().or(self.ttl),
        })
    }
}

/// The duration in a field of the spec, or a fault that names the field.
pub fn spec_duration(field: &str, text: Option<&str>) -> Result<Option<Duration>, Fault> {
    text.map(duration::parse)
        .transpose()
        .map_err(|error| Fault::invalid_spec(format!("spec.{field}: {error}")))
}
