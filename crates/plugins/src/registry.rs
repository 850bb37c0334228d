//! The plugins of one controller.

use std::sync::Arc;

use taskaction_cluster::{Key, WatchError};
use taskaction_lifecycle::{Cause, Fault, Verdict, code};

use crate::{
    Plugin, TargetClient, Work, Workload, kubernetes::KubernetesPlugin, pod::StartGrace,
    resource::AllowedKind, sleep::SleepPlugin,
};

/// What plugins are built from. It and they are built again each time this replica becomes the leader.
pub struct Environment {
    /// A client for each target.
    pub sites: Vec<Arc<TargetClient>>,
    pub start_grace: StartGrace,
    pub allowed_kinds: Vec<AllowedKind>,
}

/// The plugins, in the order in which they are offered work.
#[derive(Clone)]
pub struct Registry(Vec<Arc<dyn Plugin>>);

impl Registry {
    pub fn built_in(environment: &Environment) -> Self {
        let [pods, resources] = KubernetesPlugin::pair(environment);
        Self(vec![Arc::new(pods), Arc::new(resources), Arc::new(SleepPlugin)])
    }

    /// Offers work to `plugin` before those that are already there.
    pub fn add(&mut self, plugin: Arc<dyn Plugin>) {
        self.0.insert(0, plugin);
    }

    pub fn workloads(&self, action: &Key) -> Vec<(&dyn Plugin, Workload)> {
        self.iter()
            .flat_map(|plugin| plugin.workloads(action).into_iter().map(move |workload| (plugin, workload)))
            .collect()
    }

    pub fn plugin_for(&self, work: &Work) -> Result<&dyn Plugin, Fault> {
        let no_plugin = || {
            Fault::new(Verdict::Invalid, Cause::Code(code::PLUGIN_NOT_FOUND), "no plugin accepts this work")
        };
        self.iter().find(|plugin| plugin.accepts(work)).ok_or_else(no_plugin)
    }

    /// Whether every plugin's first list of a target has ended, in success or in an error.
    pub fn is_synced(&self, target: &str) -> bool {
        self.iter().all(|plugin| plugin.is_synced(target))
    }

    /// Waits until [`Self::is_synced`].
    pub async fn synced(&self, target: &str) {
        for plugin in &self.0 {
            plugin.synced(target).await;
        }
    }

    pub fn watch_error(&self, target: &str) -> Option<WatchError> {
        self.iter().find_map(|plugin| plugin.watch_error(target))
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Plugin> {
        self.0.iter().map(AsRef::as_ref)
    }
}
