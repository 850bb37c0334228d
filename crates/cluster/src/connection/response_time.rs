//! How long requests have taken lately.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

/// A slower response counts as this, so that one request behind a slow webhook does not outweigh all others.
const LONGEST: Duration = Duration::from_millis(150);
/// The average is mostly that of this many responses.
const MEMORY: u32 = 16;

/// A moving average. Its clones share it.
#[derive(Clone, Default)]
pub struct ResponseTime(Arc<Mutex<Duration>>);

impl ResponseTime {
    pub fn average(&self) -> Duration {
        *self.0.lock()
    }

    pub(super) fn add(&self, sample: Duration) {
        let mut average = self.0.lock();
        *average = (*average * (MEMORY - 1) + sample.min(LONGEST)) / MEMORY;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_server_and_not_one_slow_response() {
        let time = ResponseTime::default();
        let after = |count, milliseconds| {
            (0..count).for_each(|_| time.add(Duration::from_millis(milliseconds)));
            time.average().as_millis()
        };
        assert_eq!([after(100, 80), after(100, 3), after(1, 30_000)], [79, 3, 12]);
    }
}
