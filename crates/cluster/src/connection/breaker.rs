//! Keeps requests from piling up on a cluster that does not answer.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A cluster that has answered nothing for this long, with a request waiting, gets no further one.
const STALL: Duration = Duration::from_millis(1500);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    /// It may only be slow.
    #[error("the cluster has not answered an earlier request yet")]
    Stalled,
    #[error("{0}")]
    Down(String),
}

#[derive(Default)]
pub struct Breaker(Mutex<State>);

#[derive(Default)]
struct State {
    /// When each request in flight began.
    waiting: BTreeMap<u64, Instant>,
    next_id: u64,
    answered_at: Option<Instant>,
    down: Option<String>,
    probed_at: Option<Instant>,
}

/// One request in flight.
pub struct Pending<'a> {
    breaker: &'a Breaker,
    id: u64,
}

impl Breaker {
    pub fn outage(&self) -> Option<Outage> {
        let state = self.0.lock();
        let unanswered =
            state.waiting.values().find(|began| state.answered_at.is_none_or(|answer| answer < **began));
        let is_stalled = unanswered.is_some_and(|began| began.elapsed() > STALL);
        state.down.clone().map(Outage::Down).or(is_stalled.then_some(Outage::Stalled))
    }

    /// Whether the caller should find out now if the outage is over.
    pub fn is_probe_due(&self) -> bool {
        let mut state = self.0.lock();
        let is_due = state.probed_at.is_none_or(|last| last.elapsed() > PROBE_INTERVAL);
        if is_due {
            state.probed_at = Some(Instant::now());
        }
        is_due
    }

    pub fn begin(&self) -> Pending<'_> {
        let mut state = self.0.lock();
        state.next_id += 1;
        let id = state.next_id;
        state.waiting.insert(id, Instant::now());
        Pending { breaker: self, id }
    }
}

impl Pending<'_> {
    /// `failure` is why no answer came. An error from the server is an answer.
    pub fn end(self, failure: Option<String>) {
        let mut state = self.breaker.0.lock();
        // The timeout of a request from before the cluster came back says nothing of it now.
        let is_outdated =
            state.waiting.get(&self.id).zip(state.answered_at).is_some_and(|(began, answer)| *began < answer);
        match failure {
            Some(_) if is_outdated => {}
            Some(why) => state.down = Some(why),
            None => (state.down, state.answered_at) = (None, Some(Instant::now())),
        }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.breaker.0.lock().waiting.remove(&self.id);
    }
}
