//! What one reconcile of an action leaves for the next. A new leader starts without it.

use std::{collections::HashMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use taskaction_cluster::Key;
use taskaction_lifecycle::reconcile::ReconcileState;
use tokio::time::Instant;

use super::store::PendingStatus;

const LONGEST_RETRY: Duration = Duration::from_secs(30);
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(LONGEST_RETRY)
    .with_jitter()
    .with_max_times(16);

/// Only an action whose state differs from the default has an entry.
#[derive(Default)]
pub struct States(Mutex<HashMap<Key, State>>);

#[derive(Default)]
pub struct State {
    pub lifecycle: ReconcileState,
    pub pending: Option<Box<PendingStatus>>,
    /// Cleanup was left for a low-priority requeue.
    pub has_postponed_cleanup: bool,
    /// How many consecutive reconciles have ended in an error.
    pub errors: usize,
    /// The API server has asked for a pause, so no request is made for the action before this.
    held_until: Option<Instant>,
}

impl States {
    pub fn take(&self, action: &Key) -> State {
        self.0.lock().remove(action).unwrap_or_default()
    }

    pub fn keep(&self, action: &Key, state: State) {
        let State { lifecycle, pending, has_postponed_cleanup, errors, held_until } = &state;
        if *lifecycle != ReconcileState::default()
            || pending.is_some()
            || *has_postponed_cleanup
            || *errors > 0
            || held_until.is_some()
        {
            self.0.lock().insert(action.clone(), state);
        }
    }
}

impl State {
    pub fn hold_for(&mut self, retry_after: Option<Duration>) {
        self.held_until = self.held_until.max(retry_after.map(|pause| Instant::now() + pause));
    }

    /// What is left of the pause that the API server asked for.
    pub fn hold_left(&mut self) -> Option<Duration> {
        self.held_until.take_if(|until| *until <= Instant::now());
        self.held_until.map(|until| until - Instant::now())
    }

    /// Returns the delay before the next try.
    pub fn count_error(&mut self) -> Duration {
        let delay = RETRY.build().nth(self.errors).unwrap_or(LONGEST_RETRY);
        self.errors = self.errors.saturating_add(1);
        delay
    }
}
