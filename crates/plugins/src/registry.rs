use std::sync::Arc;

use taskaction_cluster::{Key, Trouble};
use taskaction_lifecycle::{Cause, Fault, Verdict, code};

use crate::{
    Plugin, Site, Work, Workload,
    pod::{PodPlugin, StartGrace},
    resource::{AllowedKind, ResourcePlugin},
    sleep::SleepPlugin,
};

/// What a plugin is made from. It lasts for one term of leadership, and so do the plugins.
pub struct Environment {
    /// One for each target.
    pub sites: Vec<Arc<Site>>,
    pub start_grace: StartGrace,
    pub allowed_kinds: Vec<AllowedKind>,
}

/// The plugins, in the order in which they are offered work.
#[derive(Clone)]
pub struct Registry(Vec<Arc<dyn Plugin>>);

impl Registry {
    pub fn built_in(environment: &Environment) -> Self {
        Self(vec![
            Arc::new(PodPlugin::start(environment)),
            Arc::new(ResourcePlugin::start(environment)),
            Arc::new(SleepPlugin),
        ])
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
        let no_plugin =
            || Fault::new(Verdict::Invalid, Cause(code::PLUGIN_NOT_FOUND), "no plugin accepts this work");
        self.iter().find(|plugin| plugin.accepts(work)).ok_or_else(no_plugin)
    }

    /// Whether every plugin has learnt what exists on a target, or has failed to.
    pub fn is_settled(&self, target: &str) -> bool {
        self.iter().all(|plugin| plugin.is_settled(target))
    }

    pub fn trouble(&self, target: &str) -> Option<Trouble> {
        self.iter().find_map(|plugin| plugin.trouble(target))
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Plugin> {
        self.0.iter().map(AsRef::as_ref)
    }
}
