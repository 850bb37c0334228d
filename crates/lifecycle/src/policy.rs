use std::time::Duration;

use taskaction_api::Timestamp;

/// The target that is always there: the action's own cluster and namespace.
pub const LOCAL_TARGET: &str = "local";

const MAX_SYSTEM_PAUSE: Duration = Duration::from_mins(5);
const MAX_RETRY_PAUSE: Duration = Duration::from_hours(1);

/// The administrator's bounds, the same for every action.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub max_system_failures: i32,
    pub system_failure_backoff: Duration,
    pub max_relaunches: i32,
    pub outage_tolerance: Duration,
    pub queue_timeout: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            // Pauses of 10, 30 and 90 s outlast two minutes of trouble.
            max_system_failures: 3,
            system_failure_backoff: Duration::from_secs(10),
            max_relaunches: 20,
            outage_tolerance: Duration::from_mins(15),
            queue_timeout: Duration::from_hours(24),
        }
    }
}

impl Policy {
    /// The pause after this many consecutive failures. Jitter only lengthens it, by under a tenth.
    pub(crate) fn system_pause(&self, failures: i32, seed: u64) -> Duration {
        let pause = grown(self.system_failure_backoff, 3, failures, MAX_SYSTEM_PAUSE);
        pause.saturating_add(pause / 1000 * u32::try_from(seed % 100).unwrap_or(0))
    }
}

/// One action's own bounds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub retries: i32,
    pub retry_backoff: Duration,
    pub timeout: Option<Duration>,
    pub queue_timeout: Option<Duration>,
    pub deadline: Option<Duration>,
    pub ttl: Option<Duration>,
}

impl Limits {
    pub(crate) fn retry_pause(&self, failed_attempt: i32) -> Duration {
        grown(self.retry_backoff, 2, failed_attempt, MAX_RETRY_PAUSE)
    }
}

/// All that the lifecycle knows of an action besides its status.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created_at: Timestamp,
    pub abort: bool,
    pub limits: Limits,
}

/// `start + length`, or the end of time.
pub fn after(start: Timestamp, length: Duration) -> Timestamp {
    start.checked_add(length).unwrap_or(Timestamp::MAX)
}

/// The `nth` term, from 1, of a geometric series. The cap never cuts the first.
fn grown(first: Duration, factor: u32, nth: i32, cap: Duration) -> Duration {
    let growth = factor.saturating_pow(u32::try_from(nth.saturating_sub(1)).unwrap_or(0));
    first.saturating_mul(growth).min(cap.max(first))
}
