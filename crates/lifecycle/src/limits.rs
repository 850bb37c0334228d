//! The limits that an action's spec puts on its retries, its time and its memory.

use std::time::Duration;

use taskaction_api::{OnOutOfMemory, TaskActionSpec, duration, quantity::nanos};

use crate::{Backoff, Fault, policy::least_retry_pause};

const DEFAULT_RETRY_BACKOFF: Duration = Duration::from_secs(10);
/// In billionths of a byte, as [`nanos`] counts.
pub const MIB: u128 = (1 << 20) * 1_000_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub retries: i32,
    pub retry_backoff: Backoff,
    pub max_relaunches: Option<i32>,
    pub timeout: Option<Duration>,
    pub queue_timeout: Option<Duration>,
    pub deadline: Option<Duration>,
    pub ttl: Option<Duration>,
}

impl Limits {
    /// The limits of an action whose spec sets none.
    pub fn usual() -> Self {
        Self {
            retry_backoff: Backoff::doubling(DEFAULT_RETRY_BACKOFF),
            ..Self::default()
        }
    }

    /// The pause before retry `nth`, counting from 1.
    pub fn retry_pause(&self, nth: i32) -> Duration {
        self.retry_backoff.nth(nth).max(least_retry_pause(nth))
    }

    /// These limits, with each one that `spec` sets replaced. A field that does not parse is skipped, and
    /// the first of those is returned too.
    pub(crate) fn overridden_by(&self, spec: &TaskActionSpec) -> (Self, Option<Fault>) {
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
            max_relaunches: spec.max_relaunches.or(self.max_relaunches),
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

/// `spec.onOutOfMemory`.
#[derive(Clone, Debug, PartialEq)]
pub struct MemoryGrowth {
    factor: f64,
    limit: String,
}

impl MemoryGrowth {
    pub fn new(spec: &OnOutOfMemory) -> Result<Self, Fault> {
        if nanos(&spec.limit).is_none_or(|limit| limit == 0) {
            return Err(Fault::invalid_spec(format!(
                "spec.onOutOfMemory.limit: \"{}\" is not a size such as 8Gi",
                spec.limit
            )));
        }
        Ok(Self {
            factor: spec.factor.unwrap_or(2.0),
            limit: spec.limit.clone(),
        })
    }

    /// The next size after `current`, if there is a larger one.
    pub fn after(&self, current: &str) -> Option<String> {
        let current = nanos(current)?;
        let limit = nanos(&self.limit)?;
        let mebibytes = f64::from(u32::try_from(current.div_ceil(MIB)).ok()?);
        let grown = format!("{}Mi", (mebibytes * self.factor).ceil());
        let next = if nanos(&grown)? < limit {
            grown
        } else {
            self.limit.clone()
        };
        (nanos(&next)? > current).then_some(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_to_the_limit_and_no_further() {
        let growth = MemoryGrowth::new(&OnOutOfMemory {
            factor: Some(1.5),
            limit: "1Gi".to_owned(),
        })
        .unwrap();
        for (current, next) in [
            ("100Mi", Some("150Mi")),
            ("1M", Some("2Mi")),
            ("700Mi", Some("1Gi")),
            ("1Gi", None),
            ("2Gi", None),
        ] {
            assert_eq!(growth.after(current).as_deref(), next, "{current}");
        }
        assert!(
            MemoryGrowth::new(&OnOutOfMemory {
                factor: None,
                limit: "8GB".to_owned()
            })
            .is_err()
        );
    }
}
