use std::sync::Arc;

use kube::Client;
use taskaction_cluster::{CacheOptions, Key};
use taskaction_lifecycle::Rule;

use crate::driver::Waitlist;

/// Asks for an action to be reconciled.
pub type Waker = Arc<dyn Fn(&Key) + Send + Sync>;

/// Where one workload is about to be created.
pub struct Place {
    pub namespace: String,
    pub client: Client,
}

/// A place where workloads are created, and what all plugins share there.
pub struct Site {
    pub name: String,
    pub client: Client,
    /// Which namespaces to watch there, and how.
    pub scope: CacheOptions,
    pub rules: Arc<[Rule]>,
    pub wake: Waker,
    pub(crate) waitlist: Waitlist,
}

impl Site {
    pub fn start(name: String, client: Client, scope: CacheOptions, rules: Arc<[Rule]>, wake: Waker) -> Self {
        let waitlist = Waitlist::start(client.clone(), &scope, wake.clone());
        Self { name, client, scope, rules, wake, waitlist }
    }
}
