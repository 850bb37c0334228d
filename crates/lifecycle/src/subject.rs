//! The parts of an action's metadata and spec that decisions depend on.

use std::time::Duration;

use taskaction_api::{TaskActionSpec, Timestamp, duration};

use crate::{Backoff, Fault};

const DEFAULT_RETRY_BACKOFF: Duration = Duration::from_secs(10);

/// The action that a decision is about, without its status and its work.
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
    /// The targets to try, in order. An empty list means [`crate::LOCAL_TARGET`].
    pub targets: Vec<TargetChoice>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetChoice {
    pub name: String,
    /// How long a workload may be unschedulable there before the next target is tried.
    pub unschedulable_after: Option<Duration>,
}

/// The limits on one action's retries and time.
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
    /// The limits of an action whose spec sets none.
    pub fn usual() -> Self {
        Self { retry_backoff: Backoff::doubling(DEFAULT_RETRY_BACKOFF), ..Self::default() }
    }

    /// These limits, with each one that `spec` sets replaced.
    pub fn overridden_by(self, spec: &TaskActionSpec) -> Result<Self, Fault> {
        let (limits, invalid) = self.overridden_where_valid(spec);
        invalid.map_or(Ok(limits), Err)
    }

    /// Like [`Self::overridden_by`], but skips the fields that do not parse, and also returns the
    /// first of those.
    pub fn overridden_where_valid(self, spec: &TaskActionSpec) -> (Self, Option<Fault>) {
        let mut invalid = None;
        let mut read = |field, text: &Option<String>| {
            spec_duration(field, text.as_deref()).unwrap_or_else(|fault| {
                invalid.get_or_insert(fault);
                None
            })
        };
        let limits = Self {
            retries: spec.retries.unwrap_or(self.retries),
            retry_backoff: read("retryBackoff", &spec.retry_backoff)
                .map_or(self.retry_backoff, Backoff::doubling),
            timeout: read("timeout", &spec.timeout).or(self.timeout),
            queue_timeout: read("queueTimeout", &spec.queue_timeout).or(self.queue_timeout),
            deadline: read("deadline", &spec.deadline).or(self.deadline),
            ttl: spec.ttl().or(self.ttl),
        };
        (limits, invalid)
    }
}

/// The duration in a field of the spec, or a fault that names the field.
pub fn spec_duration(field: &str, text: Option<&str>) -> Result<Option<Duration>, Fault> {
    text.map(duration::parse)
        .transpose()
        .map_err(|error| Fault::invalid_spec(format!("spec.{field}: {error}")))
}
