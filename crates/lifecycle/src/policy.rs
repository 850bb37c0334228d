//! The administrator's bounds, and the pauses that follow from them.

use std::time::Duration;

use taskaction_api::Timestamp;

/// The target that is always there: the action's own cluster and namespace.
pub const LOCAL_TARGET: &str = "local";

const MAX_SYSTEM_PAUSE: Duration = Duration::from_mins(5);

/// The administrator's bounds, the same for every action.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub max_system_failures: i32,
    pub system_failure_backoff: Duration,
    /// For an action that sets none of its own.
    pub max_relaunches: i32,
    pub max_relaunches_ceiling: i32,
    pub outage_tolerance: Duration,
    pub queue_timeout: Duration,
    /// These three are for plain actions that set none of their own.
    pub default_timeout: Option<Duration>,
    pub ttl_after_success: Option<Duration>,
    pub ttl_after_failure: Option<Duration>,
    /// Spans are sent, so tasks are told theirs.
    pub has_traces: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            // Pauses of 10, 30 and 90 s outlast an outage of two minutes.
            max_system_failures: 3,
            system_failure_backoff: Duration::from_secs(10),
            max_relaunches: 20,
            max_relaunches_ceiling: 1000,
            outage_tolerance: Duration::from_mins(15),
            queue_timeout: Duration::from_hours(24),
            default_timeout: None,
            ttl_after_success: None,
            ttl_after_failure: None,
            has_traces: false,
        }
    }
}

impl Policy {
    /// The limit for an action that has `asked` for this one. Asking never gives less than not asking would.
    pub fn relaunch_limit(&self, asked: Option<i32>) -> i32 {
        let ceiling = self.max_relaunches_ceiling.max(self.max_relaunches);
        asked.map_or(self.max_relaunches, |asked| asked.min(ceiling))
    }

    /// The pause after this many consecutive failures. Jitter only lengthens it, by under a tenth.
    pub(crate) fn system_pause(&self, failures: i32, seed: u64) -> Duration {
        let first = self.system_failure_backoff;
        let pause = Backoff {
            first,
            factor: 3.0,
            cap: MAX_SYSTEM_PAUSE.max(first),
        }
        .nth(failures);
        pause.saturating_add(pause / 1000 * u32::try_from(seed % 100).unwrap_or(0))
    }
}

/// One of the targets that an action will try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetChoice {
    pub name: String,
    /// How long a workload may be unschedulable there before the next target is tried.
    pub unschedulable_after: Option<Duration>,
}

/// Pauses that grow by a factor, up to a cap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backoff {
    pub first: Duration,
    pub factor: f64,
    pub cap: Duration,
}

impl Backoff {
    /// Doubles each time, up to an hour. A first delay above an hour stays as it is.
    pub fn doubling(first: Duration) -> Self {
        Self {
            first,
            factor: 2.0,
            cap: first.max(Duration::from_hours(1)),
        }
    }

    /// The delay before retry `nth`, counting from 1.
    pub(crate) fn nth(self, nth: i32) -> Duration {
        let growth = self.factor.max(1.0).powi(nth.max(1) - 1).min(f64::MAX);
        Duration::try_from_secs_f64(self.first.as_secs_f64() * growth)
            .map_or(self.cap, |pause| pause.min(self.cap))
    }
}

/// Whatever its `retryBackoff`, a task that keeps failing must not keep the cluster busy creating Pods. The
/// first three retries are free, and then the least pause doubles from a second to half a minute.
pub(crate) fn least_retry_pause(retry: i32) -> Duration {
    let least = Backoff {
        first: Duration::from_secs(1),
        factor: 2.0,
        cap: Duration::from_secs(30),
    };
    if retry > 3 {
        least.nth(retry - 3)
    } else {
        Duration::ZERO
    }
}

/// `start + length`, or the latest possible time if that overflows.
pub fn after(start: Timestamp, length: Duration) -> Timestamp {
    start.checked_add(length).unwrap_or(Timestamp::MAX)
}
