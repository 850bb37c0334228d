//! The parts of a controller that depend on settings, and can be replaced while it runs.

use std::sync::Arc;

use futures::{FutureExt, future::join_all};
use taskaction_cluster::{Key, WatchError};
use taskaction_lifecycle::admission::LiveWork;
use taskaction_plugin::{Registry, Watches};
use taskaction_sinks::Sink;
use taskaction_translate::Translators;
use tokio::task::unconstrained;

/// A reconcile keeps those with which it began.
pub struct Handlers {
    pub translators: Translators,
    pub plugins: Registry,
    pub sinks: Vec<Arc<dyn Sink>>,
}

impl Handlers {
    /// Waits until the translators have learnt what they need.
    pub(crate) async fn prepared(&self) {
        join_all(self.translators.all.iter().map(|translator| translator.synced())).await;
    }

    /// Whether every plugin has listed a target, and its watches work.
    pub(crate) fn is_watched(&self, target: &str) -> bool {
        let is_synced =
            |watches: &dyn Watches| unconstrained(watches.synced(target)).now_or_never().is_some();
        self.plugins.watches().all(is_synced) && self.watch_error(target).is_none()
    }

    pub(crate) fn watch_error(&self, target: &str) -> Option<WatchError> {
        self.plugins
            .watches()
            .find_map(|watches| watches.watch_error(target))
    }

    pub(crate) fn is_current(&self, target: &str, namespace: &str) -> bool {
        self.plugins
            .watches()
            .all(|watches| watches.is_current(target, namespace))
    }

    pub(crate) fn live_work(&self, action: &Key) -> Vec<LiveWork> {
        self.plugins
            .watches()
            .flat_map(|watches| watches.live_work(action))
            .collect()
    }
}
