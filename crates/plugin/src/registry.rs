//! The plugins.

use std::sync::Arc;

use taskaction_lifecycle::Fault;
use taskaction_targets::TargetClient;

use crate::{Plugin, Watches, Work};

/// What plugins are built from. They are built once, also on a standby, and only the leader calls them. Until then
/// these clients can only list and watch.
pub struct Environment {
    /// A client for each target.
    pub sites: Vec<Arc<TargetClient>>,
}

/// The plugins, in the order in which they are offered work.
#[derive(Clone, Default)]
pub struct Registry(Vec<Arc<dyn Plugin>>);

impl Registry {
    /// Offers work to `plugin` before those that are already there.
    pub fn add(&mut self, plugin: Arc<dyn Plugin>) {
        self.0.insert(0, plugin);
    }

    pub fn plugin_for(&self, work: &Work) -> Result<&dyn Plugin, Fault> {
        let found = self.iter().find(|plugin| plugin.accepts(work));
        found.ok_or_else(|| Fault::plugin_not_found("no plugin accepts this work"))
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Plugin> {
        self.0.iter().map(AsRef::as_ref)
    }

    pub fn watches(&self) -> impl Iterator<Item = &dyn Watches> {
        self.0.iter().filter_map(|plugin| plugin.watches())
    }
}
