//! The order in which actions that wait are served.

use std::cmp::Reverse;

use taskaction_api::{TaskAction, Timestamp};

/// The least goes first: the highest priority, and then the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(Reverse<i32>, Timestamp);

impl Rank {
    pub fn new(priority: i32, created_at: Timestamp) -> Self {
        Self(Reverse(priority), created_at)
    }

    pub fn of(action: &TaskAction) -> Self {
        let created_at = action.metadata.creation_timestamp.as_ref();
        Self::new(
            action.spec.priority.unwrap_or(0),
            created_at.map(|time| time.0).unwrap_or_default(),
        )
    }

    pub fn priority(self) -> i32 {
        self.0.0
    }
}
