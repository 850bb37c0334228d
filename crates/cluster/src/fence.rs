//! What keeps a replica that has lost its Lease from making requests.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Lets requests start only until a time that its holder keeps moving.
#[derive(Clone)]
pub struct Fence(Arc<Mutex<Instant>>);

impl Fence {
    pub(crate) fn closed() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) fn open_until(&self, deadline: Instant) {
        *self.0.lock() = deadline;
    }

    pub(crate) fn deadline(&self) -> Instant {
        *self.0.lock()
    }
}
