//! What one reconcile of an action leaves for the next. A new leader starts without it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use taskaction_lifecycle::Memory;
use tokio::time::Instant;

const LONGEST_RETRY: Duration = Duration::from_secs(30);
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(LONGEST_RETRY)
    .with_jitter()
    .with_max_times(16);

#[derive(Default, PartialEq)]
pub struct CarryOver {
    pub memory: Memory,
    /// Cleanup was left for a low-priority requeue.
    pub is_postponed: bool,
    /// The action is another executor's.
    pub is_left_alone: bool,
    /// How many consecutive reconciles have ended in an error.
    pub errors: usize,
    /// The API server has sent `Retry-After`, so no request is made for the action before this.
    paused_until: Option<Instant>,
}

impl CarryOver {
    pub fn pause_for(&mut self, retry_after: Option<Duration>) {
        self.paused_until = self
            .paused_until
            .max(retry_after.map(|pause| Instant::now() + pause));
    }

    pub fn pause_left(&mut self) -> Option<Duration> {
        self.paused_until.take_if(|until| *until <= Instant::now());
        self.paused_until.map(|until| until - Instant::now())
    }

    /// Returns the delay before the next try.
    pub fn count_error(&mut self) -> Duration {
        let delay = RETRY.build().nth(self.errors).unwrap_or(LONGEST_RETRY);
        self.errors = self.errors.saturating_add(1);
        delay
    }
}
