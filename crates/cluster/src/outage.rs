//! Notices that a cluster does not answer, so that requests do not pile up on it.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::CircuitBreaker;

/// A cluster counts as stalled once a request has waited this long and no other has been answered.
const STALL: Duration = Duration::from_millis(1500);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// Why no request should be sent to a cluster now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    /// No request has failed yet, so the cluster may only be slow.
    #[error("the cluster has not answered an earlier request yet")]
    Stalled,
    /// The last request got no answer, for this reason.
    #[error("{0}")]
    Down(String),
}

pub struct OutageDetector(Mutex<Requests>);

struct Requests {
    /// When each request in flight began, oldest first.
    in_flight: BTreeMap<u64, Instant>,
    next_id: u64,
    answered_at: Option<Instant>,
    breaker: CircuitBreaker<String>,
}

/// One request in flight. Dropping it says nothing about the cluster.
pub struct InFlight<'a> {
    detector: &'a OutageDetector,
    id: u64,
}

impl Default for OutageDetector {
    fn default() -> Self {
        let breaker = CircuitBreaker::new(1, PROBE_INTERVAL);
        Self(Mutex::new(Requests {
            in_flight: BTreeMap::new(),
            next_id: 0,
            answered_at: None,
            breaker,
        }))
    }
}

impl OutageDetector {
    pub fn outage(&self) -> Option<Outage> {
        let requests = self.0.lock();
        let unanswered = requests
            .in_flight
            .values()
            .find(|began| requests.answered_at.is_none_or(|answer| answer < **began));
        let is_stalled = unanswered.is_some_and(|began| began.elapsed() > STALL);
        requests
            .breaker
            .error()
            .cloned()
            .map(Outage::Down)
            .or(is_stalled.then_some(Outage::Stalled))
    }

    /// Whether the caller should send a request now, to find out if the outage is over.
    pub fn claim_probe(&self) -> bool {
        self.0.lock().breaker.claim_probe()
    }

    pub fn begin(&self) -> InFlight<'_> {
        let mut requests = self.0.lock();
        requests.next_id += 1;
        let id = requests.next_id;
        requests.in_flight.insert(id, Instant::now());
        InFlight { detector: self, id }
    }
}

impl InFlight<'_> {
    /// The server sent a response. An error status counts too.
    pub fn answered(self) {
        let mut requests = self.detector.0.lock();
        requests.answered_at = Some(Instant::now());
        requests.breaker.record_success();
    }

    pub fn unanswered(self, why: String) {
        let mut requests = self.detector.0.lock();
        // A request that was sent during an outage may time out after the cluster has come back.
        let began = requests.in_flight.get(&self.id);
        if began
            .zip(requests.answered_at)
            .is_none_or(|(began, answer)| answer <= *began)
        {
            requests.breaker.record_failure(why);
        }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.detector.0.lock().in_flight.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_cluster_is_stalled_then_down_and_any_answer_ends_that() {
        let detector = OutageDetector::default();
        let first = detector.begin();
        let second = detector.begin();
        assert_eq!(detector.outage(), None);
        advance(STALL * 2).await;
        assert_eq!(detector.outage(), Some(Outage::Stalled));
        first.unanswered("timeout".to_owned());
        assert_eq!(detector.outage(), Some(Outage::Down("timeout".to_owned())));
        detector.begin().answered();
        second.unanswered("a timeout from before the recovery".to_owned());
        assert_eq!(detector.outage(), None);
    }
}
