//! Lets actions that have another target skip a namespace in which launches keep failing.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use taskaction_lifecycle::{Cause, Fault, Verdict};
use tokio::time::Instant;

/// After this many launches in a row have failed, the namespace is tried once in each [`REST`].
const STRIKES: u32 = 3;
const REST: Duration = Duration::from_secs(10);

/// By namespace: failed launches in a row, the last of them, and when it was tried.
#[derive(Default)]
pub struct Strikes(Mutex<HashMap<String, (u32, Fault, Instant)>>);

impl Strikes {
    /// The last failure, if launches keep failing here and this is not the one to probe.
    pub fn last_if_resting(&self, namespace: &str) -> Option<Fault> {
        let mut strikes = self.0.lock();
        let (_, last, tried_at) = strikes.get_mut(namespace).filter(|(count, ..)| *count >= STRIKES)?;
        if tried_at.elapsed() < REST {
            return Some(last.clone());
        }
        *tried_at = Instant::now();
        None
    }

    pub fn note_launch(&self, namespace: &str, failure: Option<&Fault>) {
        // A missing service account or a name in use is one action's trouble, not the target's.
        let is_the_targets = |fault: &&Fault| {
            fault.verdict == Verdict::System
                && ![Cause::SERVICE_ACCOUNT, Cause::NAME_TAKEN].contains(&fault.cause)
        };
        let mut strikes = self.0.lock();
        let earlier = strikes.remove(namespace).map_or(0, |(count, ..)| count);
        if let Some(fault) = failure.filter(is_the_targets) {
            strikes.insert(namespace.to_owned(), (earlier.saturating_add(1), fault.clone(), Instant::now()));
        }
    }
}
