//! Our connection to one target, and what we know about launching there.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::Client;
use parking_lot::Mutex;
use taskaction_cluster::{CacheOptions, CircuitBreaker, Connection, Fence, Outage};
use taskaction_lifecycle::{Cause, Fault, Rule, Verdict};

use crate::{AdmissionQueue, Target, Waker};

/// After this many consecutive failed launches in a namespace, actions that have another target skip it.
const BREAKER_THRESHOLD: u32 = 3;
/// One of them still tries it this often, to find out whether it has recovered.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// What the clients of all targets have in common.
#[derive(Clone)]
pub struct Shared {
    /// Tells our workloads from those of another cluster's operator on the same target.
    pub installation: String,
    /// The namespaces whose actions we serve, and how to watch.
    pub scope: CacheOptions,
    pub rules: Arc<[Rule]>,
    pub fence: Option<Fence>,
    pub wake: Waker,
    pub admission: Arc<AdmissionQueue>,
}

pub struct TargetClient {
    pub target: Target,
    pub client: Client,
    pub shared: Shared,
    /// The namespaces to watch on this target.
    pub scope: CacheOptions,
    /// By namespace. Only a namespace whose last launch failed has one.
    breakers: Mutex<HashMap<String, CircuitBreaker<Fault>>>,
    connection: Option<Connection>,
}

impl TargetClient {
    pub fn start(target: Target, connection: &Connection, shared: Shared) -> Self {
        let fence = shared.fence.clone();
        let client = if target.is_remote {
            connection.guarded_client(fence)
        } else {
            connection.client(fence)
        };
        Self {
            connection: target.is_remote.then(|| connection.clone()),
            ..Self::with_client(target, client, shared)
        }
    }

    /// A target that is reached through any client, such as that of a test.
    pub fn with_client(target: Target, client: Client, shared: Shared) -> Self {
        let namespaces = match (&target.namespace, &target.allowed_namespaces) {
            (Some(shared), _) => vec![shared.clone()],
            (None, Some(allowed)) if allowed.iter().any(|name| shared.serves(name)) => allowed
                .iter()
                .filter(|name| shared.serves(name))
                .cloned()
                .collect(),
            (None, _) => shared.scope.namespaces.clone(),
        };
        let scope = CacheOptions {
            namespaces,
            ..shared.scope.clone()
        };
        let _span = tracing::info_span!(parent: None, "watch", target = target.name).entered();
        shared
            .admission
            .watch_quotas(&target.name, client.clone(), &scope);
        Self {
            target,
            client,
            shared,
            scope,
            connection: None,
            breakers: Mutex::default(),
        }
    }

    /// The last launch's fault, if launches keep failing in the namespace and no probe is due.
    pub fn open_breaker(&self, namespace: &str) -> Option<Fault> {
        let mut breakers = self.breakers.lock();
        let breaker = breakers.get_mut(namespace)?;
        breaker.error().cloned().filter(|_| !breaker.claim_probe())
    }

    pub fn record_launch(&self, namespace: &str, failure: Option<&Fault>) {
        // A missing service account or a name in use affects one action, not the whole namespace.
        let affects_everyone = |fault: &&Fault| {
            fault.verdict == Verdict::System
                && ![Cause::ServiceAccount, Cause::NameTaken].contains(&fault.cause)
        };
        let mut breakers = self.breakers.lock();
        match failure.filter(affects_everyone) {
            Some(fault) => {
                let new = || CircuitBreaker::new(BREAKER_THRESHOLD, PROBE_INTERVAL);
                breakers
                    .entry(namespace.to_owned())
                    .or_insert_with(new)
                    .record_failure(fault.clone());
            }
            None => drop(breakers.remove(namespace)),
        }
    }

    /// For a target in another cluster: why a request to it would fail now.
    pub fn outage(&self) -> Option<Fault> {
        Some(match self.connection.as_ref()?.outage()? {
            Outage::Down(why) => Fault::system(Cause::Unreachable, why),
            stalled @ Outage::Stalled => {
                Fault::wait(Cause::Throttled, Duration::from_secs(1), stalled.to_string())
            }
        })
    }
}

impl Shared {
    pub fn serves(&self, namespace: &str) -> bool {
        self.scope.namespaces.is_empty() || self.scope.namespaces.iter().any(|served| served == namespace)
    }
}
