//! Names from earlier releases, kept so that code written against them still compiles.

// Enums are re-exported, because their variants cannot be imported through a type alias.
#[deprecated(note = "renamed to `WatchErrorKind`")]
pub use crate::WatchErrorKind as TroubleKind;
use crate::{Cache, Cached, WatchError};

#[deprecated(note = "renamed to `WatchError`")]
pub type Trouble = WatchError;

impl<T: Cached> Cache<T> {
    #[deprecated(note = "renamed to `is_synced`")]
    pub fn is_settled(&self) -> bool {
        self.is_synced()
    }

    #[deprecated(note = "renamed to `watch_error`")]
    pub fn trouble(&self) -> Option<WatchError> {
        self.watch_error()
    }

    #[deprecated(note = "renamed to `watch_error_in`")]
    pub fn trouble_in(&self, namespace: &str) -> Option<WatchError> {
        self.watch_error_in(namespace)
    }
}
