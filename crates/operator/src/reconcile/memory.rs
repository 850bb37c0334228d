//! What one reconcile leaves for the next. Losing it costs time or a request, never a promise.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use taskaction_cluster::Key;

use super::store::Draft;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Most actions have no entry.
#[derive(Default)]
pub struct Memories(Mutex<HashMap<Key, Memory>>);

#[derive(Default)]
pub struct Memory {
    pub draft: Option<Box<Draft>>,
    /// A write failed, so the cache may be behind the server.
    pub doubt: bool,
    /// The stored target was chosen in this term, and nothing has been sent there since.
    pub untouched_target: bool,
    /// A release was left for when the queue is idle.
    pub postponed: bool,
    /// Reconciles in a row that ended in an error.
    pub errors: u32,
}

impl Memories {
    pub fn take(&self, action: &Key) -> Memory {
        self.0.lock().remove(action).unwrap_or_default()
    }

    pub fn keep(&self, action: &Key, memory: Memory) {
        let Memory { draft, doubt, untouched_target, postponed, errors } = &memory;
        if draft.is_some() || *doubt || *untouched_target || *postponed || *errors > 0 {
            self.0.lock().insert(action.clone(), memory);
        }
    }
}

impl Memory {
    /// Returns the pause before the next try.
    pub fn count_error(&mut self) -> Duration {
        let pause = LONGEST_RETRY.min(FIRST_RETRY * (1 << self.errors.min(16)));
        self.errors = self.errors.saturating_add(1);
        pause.mul_f64(1.0 + fastrand::f64() / 4.0)
    }
}
