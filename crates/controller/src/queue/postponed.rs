//! The keys that wait for the queue to be idle, oldest first.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use taskaction_cluster::Key;
use tokio::time::Instant;

/// After this long a key is served even if there is other work.
pub const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Postponed {
    deadlines: VecDeque<(Instant, Key)>,
    keys: HashSet<Key>,
}

impl Postponed {
    /// A key that is already waiting keeps its place.
    pub fn push(&mut self, key: &Key, now: Instant) {
        if self.keys.insert(key.clone()) {
            self.deadlines.push_back((now + LONGEST_WAIT, key.clone()));
        }
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.keys.contains(key)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.front().map(|(deadline, _)| *deadline)
    }

    pub fn pop(&mut self) -> Option<Key> {
        let (_, key) = self.deadlines.pop_front()?;
        self.keys.remove(&key);
        Some(key)
    }

    pub fn pop_overdue(&mut self, now: Instant) -> Option<Key> {
        if self.next_deadline()? <= now {
            self.pop()
        } else {
            None
        }
    }
}
