//! Tracks whether a watch is working.
//!
//! From a stream of events, a quiet collection and a dead connection look the same. The signs of life
//! therefore come from the HTTP responses themselves: see `interceptor`.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

/// A cache is still trusted while its watch has failed for less than this, as in an API server's restart.
const GRACE: Duration = Duration::from_secs(15);

/// Why a watch is not working.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchError {
    pub message: String,
    pub kind: WatchErrorKind,
    /// How long the watch has been failing.
    pub lasted: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchErrorKind {
    /// The credentials are missing or unusable.
    Kubeconfig,
    Unreachable,
    Unauthorized,
    Forbidden,
    /// The server has no such kind of object.
    NotFound,
    /// The server answers 429.
    Throttled,
    ServerError,
    /// The server accepted the watch, but sends nothing and does not close it at its timeout.
    Silent,
}

pub struct WatchHealth {
    silence_limit: Duration,
    state: Mutex<Signs>,
    /// Signalled when a list ends, and when the watch fails or recovers.
    changes: watch::Sender<()>,
}

struct Signs {
    listed: bool,
    /// The resource version of the last event or, if that is later, the one from which the watch began.
    position: String,
    behind_since: Option<Instant>,
    heard_at: Instant,
    failing: Option<(Instant, String, WatchErrorKind)>,
}

impl WatchHealth {
    pub fn new(watch_timeout: Duration, changes: watch::Sender<()>) -> Self {
        let state = Mutex::new(Signs {
            listed: false,
            position: String::new(),
            behind_since: None,
            heard_at: Instant::now(),
            failing: None,
        });
        // The server ends each watch at its timeout. Allow for one watch to be replaced.
        Self {
            silence_limit: watch_timeout * 2 + Duration::from_secs(5),
            state,
            changes,
        }
    }

    /// A list is under way. While it makes progress, a cache that is still trusted stays so.
    pub fn listing(&self) {
        if self.is_broken() {
            return;
        }
        let mut state = self.state.lock();
        state.heard_at = Instant::now();
        if let Some((since, ..)) = &mut state.failing {
            *since = Instant::now();
        }
    }

    /// A list that `began` at this time has ended.
    pub fn listed(&self, began: Instant) {
        self.state.lock().listed = true;
        self.caught_up_with(began);
    }

    pub fn is_listed(&self) -> bool {
        self.state.lock().listed
    }

    pub fn position(&self) -> String {
        self.state.lock().position.clone()
    }

    pub fn set_position(&self, version: &str) {
        version.clone_into(&mut self.state.lock().position);
    }

    pub fn fall_behind(&self) {
        self.state.lock().behind_since = Some(Instant::now());
        self.changes.send_replace(());
    }

    pub fn behind_since(&self) -> Option<Instant> {
        self.state.lock().behind_since
    }

    /// The cache shows everything that had happened by `time`.
    pub fn caught_up_with(&self, time: Instant) {
        self.state.lock().behind_since.take_if(|since| *since <= time);
        self.changes.send_replace(());
    }

    /// Returns whether the message differs from that of the last failure.
    pub fn failed(&self, message: String, kind: WatchErrorKind) -> bool {
        let mut state = self.state.lock();
        let (since, last, _) = state
            .failing
            .take()
            .unwrap_or((Instant::now(), String::new(), kind));
        let is_new = last != message;
        state.failing = Some((since, message, kind));
        drop(state);
        self.changes.send_replace(());
        is_new
    }

    pub fn recovered(&self) {
        let mut state = self.state.lock();
        if state.failing.take().is_some() {
            state.heard_at = Instant::now();
            drop(state);
            self.changes.send_replace(());
        }
    }

    pub fn heard(&self) {
        let last_heard_at = std::mem::replace(&mut self.state.lock().heard_at, Instant::now());
        if last_heard_at.elapsed() >= self.silence_limit {
            self.changes.send_replace(());
        }
    }

    pub fn has_failed(&self) -> bool {
        self.state.lock().failing.is_some()
    }

    pub fn error(&self) -> Option<WatchError> {
        let state = self.state.lock();
        if let Some((since, message, kind)) = &state.failing {
            return Some(WatchError {
                message: message.clone(),
                kind: *kind,
                lasted: since.elapsed(),
            });
        }
        let lasted = state.heard_at.elapsed().checked_sub(self.silence_limit)?;
        let message = "the watch has gone silent".to_owned();
        Some(WatchError {
            message,
            kind: WatchErrorKind::Silent,
            lasted,
        })
    }

    /// Whether the cache can be trusted: it has been listed, is not behind, and the watch works or has only just failed.
    pub fn is_current(&self) -> bool {
        !self.is_broken() && self.is_listed() && self.behind_since().is_none()
    }

    pub fn is_broken(&self) -> bool {
        Instant::now() >= self.broken_at()
    }

    /// When the watch counts as broken, unless it shows a sign of life first.
    pub fn broken_at(&self) -> Instant {
        let state = self.state.lock();
        state
            .failing
            .as_ref()
            .map_or(state.heard_at + self.silence_limit, |(since, ..)| *since + GRACE)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_list_is_no_silence_but_restores_no_trust() {
        let health = WatchHealth::new(Duration::from_mins(1), watch::Sender::new(()));
        for _ in 0..60 {
            advance(Duration::from_secs(10)).await;
            health.listing();
        }
        assert_eq!(health.error(), None);
        health.listed(Instant::now());
        assert!(health.is_current());

        advance(Duration::from_mins(3)).await;
        health.listing();
        assert_eq!(health.error().map(|it| it.kind), Some(WatchErrorKind::Silent));
    }
}
