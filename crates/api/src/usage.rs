//! What Pods have requested, and for how long.

use std::{iter::Sum, ops::Add};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AttemptRecord, TaskActionStatus, Timestamp, status::is_default};

/// Amounts of the resources that cost money.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Amounts {
    /// Thousandths of a CPU.
    pub millicores: i64,
    /// Memory.
    pub mebibytes: i64,
    /// GPUs of any vendor.
    pub gpus: i64,
}

impl Amounts {
    /// Applies `combine` to each resource.
    pub fn with(self, other: Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        Self {
            millicores: combine(self.millicores, other.millicores),
            mebibytes: combine(self.mebibytes, other.mebibytes),
            gpus: combine(self.gpus, other.gpus),
        }
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.with(other, i64::saturating_add)
    }
}

impl Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

impl AttemptRecord {
    /// Its requests times the seconds that it ran. One that has not ended counts `until` then, or not at all.
    pub fn usage(&self, until: Option<Timestamp>) -> Amounts {
        let end = self.finished_at.as_ref().map(|time| time.0).or(until);
        let ran = self
            .started_at
            .as_ref()
            .zip(end)
            .map_or(0, |(start, end)| end.duration_since(start.0).as_secs());
        let seconds = (ran - self.suspended_millis / 1000).max(0);
        self.requests
            .with(self.requests, |amount, _| amount.saturating_mul(seconds))
    }
}

impl TaskActionStatus {
    /// That of all its workloads, or of an array's children.
    pub fn usage(&self, until: Option<Timestamp>) -> Amounts {
        self.unlisted_usage
            + self
                .attempt_history
                .iter()
                .map(|record| record.usage(until))
                .sum()
    }
}
