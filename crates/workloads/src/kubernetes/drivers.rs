//! The drivers of one target. Pods are always watched, and any other kind as soon as the target is known to have it.

use std::{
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
    others: Mutex<Vec<Arc<Driver>>>,
    allowed: Vec<ApiResource>,
    /// For each search: true once its objects are in a cache, or could not be listed.
    searches: Mutex<Vec<(watch::Receiver<bool>, AbortOnDropHandle<()>)>>,
}

impl Drivers {
    pub fn start(client: Arc<TargetClient>, grace: StartGrace, allowed: &[AllowedKind]) -> Arc<Self> {
        let this = Arc::new(Self {
            pods: Arc::new(Driver::start(client.clone(), pod::kind(), grace)),
            client,
            grace,
            others: Mutex::default(),
            allowed: allowed.iter().map(AllowedKind::to_resource).collect(),
            searches: Mutex::default(),
        });
        this.search_unwatched_kinds();
        this
    }

    pub fn of_kind(&self, kind: ApiResource) -> Arc<Driver> {
        if kind == self.pods.resource {
            return self.pods.clone();
        }
        let mut others = self.others.lock();
        let known = others.iter().find(|driver| driver.resource == kind).cloned();
        known.unwrap_or_else(|| {
            let driver = Arc::new(Driver::start(self.client.clone(), kind, self.grace));
            others.push(driver.clone());
            driver
        })
    }

    pub fn fall_behind(self: &Arc<Self>) {
        self.all().iter().for_each(|driver| driver.cache.fall_behind());
        // A CRD may have been installed, and used by the former leader.
        self.search_unwatched_kinds();
    }

    pub async fn caught_up(&self) {
        for driver in self.all() {
            driver.cache.caught_up().await;
        }
        self.synced().await;
    }

    fn search_unwatched_kinds(self: &Arc<Self>) {
        let watched = self.all();
        let namespaces = &self.client.scope.namespaces;
        let scopes = namespaces
            .iter()
            .cloned()
            .chain(namespaces.is_empty().then(String::new));
        let mut searches = Vec::new();
        for namespace in scopes {
            for kind in (self.allowed.iter()).filter(|kind| watched.iter().all(|it| it.resource != **kind)) {
                let (done, is_done) = watch::channel(false);
                let search = search(
                    Arc::downgrade(self),
                    self.client.clone(),
                    kind.clone(),
                    namespace.clone(),
                    done,
                );
                searches.push((is_done, AbortOnDropHandle::new(tokio::spawn(search))));
            }
        }
        *self.searches.lock() = searches;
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
        self.others.lock().iter().chain([&self.pods]).cloned().collect()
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
        let searches: Vec<_> = self
            .searches
            .lock()
            .iter()
            .map(|(is_done, _)| is_done.clone())
            .collect();
        for mut is_done in searches {
            // An error means that the search has ended, which is as good.
            let _ = is_done.wait_for(|is_done| *is_done).await;
        }
    }
}

/// Watches a kind if the target has it, and lets us list it. The objects of another leader may need cleanup even if no
/// action uses that kind again.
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
    let is_served = loop {
        match objects.has_any(&namespace, &params).await {
            Ok(_) => break true,
            Err(kube::Error::Api(refusal)) if matches!(refusal.code, 403 | 404) => break false,
            Err(_) => drop(done.send_replace(true)),
        }
        sleep(SEARCH_RETRY).await;
    };
    if let Some(driver) = drivers
        .upgrade()
        .filter(|_| is_served)
        .map(|drivers| drivers.of_kind(kind))
    {
        driver.cache.synced().await;
    }
    done.send_replace(true);
}
