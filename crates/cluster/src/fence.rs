//! Stops a replica that does not hold the Lease, or may have lost it, from making requests.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A deadline after which a client only lists and watches. Each renewal of the Lease extends it.
#[derive(Clone)]
pub struct Fence(Arc<Mutex<Instant>>);

impl Fence {
    pub fn is_open(&self) -> bool {
        Instant::now() < self.deadline()
    }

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
