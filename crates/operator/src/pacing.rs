//! Limits how often the operator's thread wakes up, as a network card moderates its interrupts.
//!
//! In a burst, replies and watch events arrive one by one. Waking for each costs a third of the operator's CPU, because
//! it finds the processor's caches cold. So under load it takes them in batches. A task that comes alone is not delayed.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::runtime::Handle;

/// The time between two wake-ups under load. A busy API server takes far longer for a request.
const INTERVAL: Duration = Duration::from_millis(8);
/// After a quiet time, this many wake-ups need no pause.
const ALLOWANCE: u32 = 32;

/// For tokio to call when it has nothing to do, and is about to wait for its sockets and timers.
pub fn before_waiting() -> impl Fn() + Send + Sync {
    let bucket = Mutex::new(TokenBucket {
        full_at: Instant::now(),
    });
    let waits_at_last_pause = AtomicU64::new(0);
    move || {
        // If another thread brings work during a pause, tokio skips its wait. A second pause would then starve the sockets.
        let waits = Handle::current().metrics().worker_park_count(0);
        if waits_at_last_pause.swap(waits, Ordering::Relaxed) != waits {
            thread::sleep(bucket.lock().take(Instant::now()));
        }
    }
}

/// It has a token for each wake-up.
struct TokenBucket {
    full_at: Instant,
}

impl TokenBucket {
    /// Returns how long to wait for the token.
    fn take(&mut self, now: Instant) -> Duration {
        self.full_at = self.full_at.max(now) + INTERVAL;
        (self.full_at - now).saturating_sub(INTERVAL * ALLOWANCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_load_is_paced() {
        let mut now = Instant::now();
        let mut bucket = TokenBucket { full_at: now };
        for _ in 0..2 {
            for wake_up in 0..100 {
                let pause = bucket.take(now);
                assert_eq!(pause, INTERVAL * u32::from(wake_up >= ALLOWANCE), "{wake_up}");
                now += pause;
            }
            now += INTERVAL * ALLOWANCE;
        }
    }
}
