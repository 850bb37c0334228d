//! While a busy API server keeps us waiting, the operator's thread takes its events in batches, as a network card
//! coalesces interrupts.
//!
//! A burst brings a reply or a watch event about once a millisecond, and a thread that wakes for each finds its CPU's
//! caches cold every time. Meanwhile our requests stand in the server's queue, so a pause that is shorter than that
//! queue leaves it no idle time. `docs/performance.md` has the figures.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use taskaction_cluster::ResponseTime;
use tokio::runtime::Builder;

/// How long the load is measured for, each time.
const WINDOW: Duration = Duration::from_millis(500);
/// A thread that works for less of its time has too few events to gather, and never pauses.
const LEAST_LOAD: f64 = 0.03;
/// Under load, the thread wakes this many times while one request is answered.
const WAKES_PER_RESPONSE: u32 = 2;
/// The most that an event or a timer is delayed.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub fn install(runtime: &mut Builder, response_time: ResponseTime) {
    let pace = Arc::new(Mutex::new(Pace::new(Instant::now())));
    let on_waking = pace.clone();
    runtime
        .on_thread_park(move || {
            let pause = pace.lock().pause(Instant::now(), response_time.average());
            thread::sleep(pause);
        })
        .on_thread_unpark(move || on_waking.lock().woke_at = Instant::now());
}

struct Pace {
    woke_at: Instant,
    window_began: Instant,
    worked: Duration,
    is_under_load: bool,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self {
            woke_at: now,
            window_began: now,
            worked: Duration::ZERO,
            is_under_load: false,
        }
    }

    /// The thread has run out of work. Returns how long it lets events gather before it looks for more.
    fn pause(&mut self, now: Instant, response_time: Duration) -> Duration {
        let awake = now - self.woke_at;
        self.worked += awake;
        let lasted = now - self.window_began;
        if lasted >= WINDOW {
            self.is_under_load = self.worked.div_duration_f64(lasted) >= LEAST_LOAD;
            (self.window_began, self.worked) = (now, Duration::ZERO);
        }
        if !self.is_under_load {
            return Duration::ZERO;
        }
        (response_time / WAKES_PER_RESPONSE)
            .min(LONGEST_PAUSE)
            .saturating_sub(awake)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last pause, after the thread has worked so long at such intervals for two seconds. All are in milliseconds.
    fn last_pause(pace: &mut Pace, work: u64, interval: u64, response_time: u64) -> u128 {
        let rounds = 2000 / interval;
        let [work, interval, response_time] = [work, interval, response_time].map(Duration::from_millis);
        let mut pause = Duration::ZERO;
        for _ in 0..rounds {
            pace.woke_at += interval;
            pause = pace.pause(pace.woke_at + work, response_time);
        }
        pause.as_millis()
    }

    #[test]
    fn it_pauses_only_under_load_and_for_a_share_of_the_response_time() {
        for (case, work, interval, response_time, pause) in [
            ("a task now and then, on a slow server", 1, 100, 150, 0),
            ("a burst on a quick server", 1, 2, 3, 0),
            ("a burst on a busy server", 2, 30, 60, 28),
            ("a burst on an overloaded server", 2, 50, 150, 48),
            ("the operator is what is slow", 50, 50, 150, 0),
        ] {
            let mut pace = Pace::new(Instant::now());
            assert_eq!(
                last_pause(&mut pace, work, interval, response_time),
                pause,
                "{case}"
            );
        }
    }

    #[test]
    fn the_first_task_after_a_burst_is_not_delayed() {
        let mut pace = Pace::new(Instant::now());
        assert_eq!(last_pause(&mut pace, 2, 30, 60), 28);
        assert_eq!(last_pause(&mut pace, 1, 2000, 60), 0);
    }
}
