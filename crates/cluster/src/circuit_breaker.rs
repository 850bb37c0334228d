//! Stops calling something that keeps failing, apart from an occasional probe.

use std::time::Duration;

use tokio::time::Instant;

/// Opens after `threshold` consecutive failures, and closes at the first success.
pub struct CircuitBreaker<E> {
    threshold: u32,
    probe_interval: Duration,
    consecutive_failures: u32,
    last_error: Option<E>,
    last_tried_at: Option<Instant>,
}

impl<E> CircuitBreaker<E> {
    pub fn new(threshold: u32, probe_interval: Duration) -> Self {
        Self {
            threshold,
            probe_interval,
            consecutive_failures: 0,
            last_error: None,
            last_tried_at: None,
        }
    }

    pub fn record_success(&mut self) {
        self.consecutive_failures = 0;
        self.last_error = None;
    }

    pub fn record_failure(&mut self, error: E) {
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        self.last_error = Some(error);
        self.last_tried_at = Some(Instant::now());
    }

    /// The last error, if the breaker is open.
    pub fn error(&self) -> Option<&E> {
        self.last_error
            .as_ref()
            .filter(|_| self.consecutive_failures >= self.threshold)
    }

    /// True for one caller in each probe interval. That caller should try despite the open breaker.
    pub fn claim_probe(&mut self) -> bool {
        let is_due = self
            .last_tried_at
            .is_none_or(|last| last.elapsed() >= self.probe_interval);
        if is_due {
            self.last_tried_at = Some(Instant::now());
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn opens_at_the_threshold_lets_one_probe_through_and_closes_on_success() {
        let interval = Duration::from_secs(10);
        let mut breaker = CircuitBreaker::new(2, interval);
        breaker.record_failure("first");
        assert_eq!(breaker.error(), None);
        breaker.record_failure("second");
        assert_eq!((breaker.claim_probe(), breaker.error()), (false, Some(&"second")));
        tokio::time::advance(interval).await;
        assert_eq!([breaker.claim_probe(), breaker.claim_probe()], [true, false]);
        breaker.record_success();
        breaker.record_failure("third");
        assert_eq!(breaker.error(), None);
    }
}
