//! The drivers of one target. Pods are always watched, and any other kind from its first use.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use kube::{
    api::{ApiResource, ListParams},
    core::GroupVersionKind,
};
use parking_lot::Mutex;
use taskaction_cluster::Collection;
use taskaction_lifecycle::Fault;
use taskaction_plugin::{Resource, TargetClient, fault};
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::driver::Driver;
use crate::{AllowedKind, StartGrace, ownership, pod};

const SEARCH_RETRY: Duration = Duration::from_secs(10);

pub struct Drivers {
    pub client: Arc<TargetClient>,
    pub pods: Arc<Driver>,
    pub grace: StartGrace,
    others: Mutex<HashMap<ApiResource, Arc<Driver>>>,
    /// For each search: true once its objects are in a cache, or could not be listed.
    searches: Vec<(watch::Receiver<bool>, AbortOnDropHandle<()>)>,
}

impl Drivers {
    pub fn start(client: Arc<TargetClient>, grace: StartGrace, allowed: &[AllowedKind]) -> Arc<Self> {
        Arc::new_cyclic(|this| {
            let namespaces = &client.scope.namespaces;
            let mut searches = Vec::new();
            for namespace in namespaces
                .iter()
                .cloned()
                .chain(namespaces.is_empty().then(String::new))
            {
                for kind in allowed {
                    let (done, is_done) = watch::channel(false);
                    let search = search(
                        this.clone(),
                        client.clone(),
                        kind.to_resource(),
                        namespace.clone(),
                        done,
                    );
                    searches.push((is_done, AbortOnDropHandle::new(tokio::spawn(search))));
                }
            }
            let pods = Arc::new(Driver::start(client.clone(), pod::kind(), grace));
            Self {
                client,
                pods,
                grace,
                others: Mutex::default(),
                searches,
            }
        })
    }

    pub fn of_kind(&self, kind: ApiResource) -> Arc<Driver> {
        if kind == pod::kind() {
            return self.pods.clone();
        }
        let start =
            |kind: &ApiResource| Arc::new(Driver::start(self.client.clone(), kind.clone(), self.grace));
        self.others.lock().entry(kind).or_insert_with_key(start).clone()
    }

    /// The driver for a kind that the settings no longer describe. The API server knows its plural.
    pub async fn discover(&self, resource: &Resource) -> Result<Arc<Driver>, Fault> {
        let is_it = |driver: &Arc<Driver>| {
            driver.resource.api_version == resource.api_version && driver.resource.kind == resource.kind
        };
        if let Some(driver) = self.all().into_iter().find(is_it) {
            return Ok(driver);
        }
        let version = resource.api_version.rsplit('/').next().unwrap_or_default();
        let kind = GroupVersionKind::gvk(resource.group(), version, &resource.kind);
        let (kind, _) = kube::discovery::pinned_kind(&self.client.client, &kind)
            .await
            .map_err(|error| fault(&error))?;
        Ok(self.of_kind(kind))
    }

    pub fn all(&self) -> Vec<Arc<Driver>> {
        self.others.lock().values().chain([&self.pods]).cloned().collect()
    }

    /// Whether the Pods of this namespace's actions are all in the cache. An empty `namespace` stands for all.
    pub fn is_current(&self, namespace: &str) -> bool {
        match self.client.target.namespace_for(namespace) {
            _ if namespace.is_empty() => self.pods.cache.is_current(""),
            Ok(there) => self.pods.cache.is_current(there),
            Err(_) => true,
        }
    }

    pub async fn synced(&self) {
        self.pods.cache.synced().await;
        for (is_done, _) in &self.searches {
            // An error means that the search has ended, which is as good.
            let _ = is_done.clone().wait_for(|is_done| *is_done).await;
        }
    }
}

/// Looks for objects of one kind that an earlier leader created. They may need cleanup even if no action
/// uses that kind again.
async fn search(
    drivers: Weak<Drivers>,
    client: Arc<TargetClient>,
    kind: ApiResource,
    namespace: String,
    done: watch::Sender<bool>,
) {
    let params =
        ListParams::default().labels(&ownership::selector(&client.target, &client.shared.installation));
    let objects = Collection::new(client.client.clone(), kind.clone());
    let is_in_use = loop {
        match objects.has_any(&namespace, &params).await {
            Ok(has_any) => break has_any,
            Err(kube::Error::Api(refusal)) if matches!(refusal.code, 403 | 404) => break false,
            Err(_) => drop(done.send_replace(true)),
        }
        sleep(SEARCH_RETRY).await;
    };
    if let Some(driver) = drivers
        .upgrade()
        .filter(|_| is_in_use)
        .map(|drivers| drivers.of_kind(kind))
    {
        driver.cache.synced().await;
    }
    done.send_replace(true);
}
