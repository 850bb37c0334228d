//! A target while the operator is connected to it.

mod line;
mod strikes;
mod waitlist;

use std::{sync::Arc, time::Duration};

use kube::Client;
use taskaction_cluster::{CacheOptions, Connection, Fence, Key, Outage};
use taskaction_lifecycle::{Cause, Fault, Rule, Verdict};

use self::{strikes::Strikes, waitlist::Waitlist};
use crate::Target;

/// Asks for an action to be reconciled.
pub type Waker = Arc<dyn Fn(&Key) + Send + Sync>;

/// Where one workload is about to be created.
pub struct Place {
    pub namespace: String,
    pub client: Client,
}

/// What all sites of one term share.
#[derive(Clone)]
pub struct Common {
    /// Tells our workloads from those of another cluster's operator on the same target.
    pub installation: String,
    /// The namespaces whose actions we serve, and how to watch.
    pub scope: CacheOptions,
    pub rules: Arc<[Rule]>,
    pub fence: Option<Fence>,
    pub wake: Waker,
}

pub struct Site {
    pub target: Target,
    pub client: Client,
    pub common: Common,
    /// The namespaces to watch there.
    pub scope: CacheOptions,
    pub(crate) waitlist: Waitlist,
    pub(crate) strikes: Strikes,
    connection: Connection,
}

impl Site {
    pub fn start(target: Target, connection: Connection, common: Common) -> Self {
        let fence = common.fence.clone();
        let client =
            if target.is_remote { connection.guarded_client(fence) } else { connection.client(fence) };
        let namespaces = match (&target.namespace, &target.allowed_namespaces) {
            (Some(shared), _) => vec![shared.clone()],
            (None, Some(allowed)) if allowed.iter().any(|name| common.serves(name)) => {
                allowed.iter().filter(|name| common.serves(name)).cloned().collect()
            }
            (None, _) => common.scope.namespaces.clone(),
        };
        let scope = CacheOptions { namespaces, ..common.scope.clone() };
        let _span = tracing::info_span!(parent: None, "watch", target = target.name).entered();
        let waitlist = Waitlist::start(client.clone(), &scope, common.wake.clone());
        Self { target, client, common, scope, waitlist, connection, strikes: Strikes::default() }
    }

    /// Why a request to another cluster would be a waste of time now.
    pub fn outage(&self) -> Option<Fault> {
        Some(match self.target.is_remote.then(|| self.connection.outage())?? {
            Outage::Down(why) => Fault::system(Cause::UNREACHABLE, why),
            stalled @ Outage::Stalled => Fault {
                retry_after: Some(Duration::from_secs(1)),
                ..Fault::new(Verdict::Wait, Cause::THROTTLED, stalled.to_string())
            },
        })
    }
}

impl Common {
    pub fn serves(&self, namespace: &str) -> bool {
        self.scope.namespaces.is_empty() || self.scope.namespaces.iter().any(|served| served == namespace)
    }
}

/// An action's status can name a target that has since been taken out of the settings.
pub(crate) fn no_such_target(name: &str) -> Fault {
    Fault::system(Cause::UNREACHABLE, format!("the operator's settings have no target named \"{name}\""))
}
