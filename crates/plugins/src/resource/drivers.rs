//! A driver for each target and kind, from the kind's first use there.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use kube::api::{ApiResource, ListParams};
use parking_lot::Mutex;
use taskaction_api::Timestamp;
use taskaction_cluster::{Collection, Key, RawObject};
use taskaction_lifecycle::Fault;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{AllowedKind, view::ResourceView};
use crate::{Site, Workload, driver::Driver, marks, site::no_such_target};

const SEARCH_PAUSE: Duration = Duration::from_secs(10);
const LIST_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub type SharedDriver = Arc<Driver<ResourceView>>;

/// By target.
pub struct Drivers(HashMap<String, (Arc<Kinds>, Vec<Search>)>);

/// The kinds in use at one site.
struct Kinds {
    site: Arc<Site>,
    drivers: Mutex<HashMap<ApiResource, SharedDriver>>,
}

/// What an earlier term left may be owed a release, though no action asks for its kind again.
struct Search {
    /// Set once what was left is in a cache, or could not be listed.
    settled: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Drivers {
    pub fn start(sites: &[Arc<Site>], allowed: &[AllowedKind]) -> Self {
        let start = |site: &Arc<Site>| {
            let kinds = Arc::new(Kinds { site: site.clone(), drivers: Mutex::default() });
            let (namespaces, mut searches) = (&site.scope.namespaces, Vec::new());
            for namespace in namespaces.iter().cloned().chain(namespaces.is_empty().then(String::new)) {
                for kind in allowed {
                    let settled = Arc::<AtomicBool>::default();
                    let search = kinds.clone().search(kind.to_resource(), namespace.clone(), settled.clone());
                    searches.push(Search { settled, _task: AbortOnDropHandle::new(tokio::spawn(search)) });
                }
            }
            (site.target.name.clone(), (kinds, searches))
        };
        Self(sites.iter().map(start).collect())
    }

    pub fn get(&self, target: &str, kind: ApiResource) -> Result<SharedDriver, Fault> {
        let (kinds, _) = self.0.get(target).ok_or_else(|| no_such_target(target))?;
        Ok(kinds.driver(kind))
    }

    /// `None` if the workload is gone.
    pub fn of(&self, workload: &Workload) -> Option<SharedDriver> {
        let has_it = |driver: &&SharedDriver| {
            driver.cache.get(&workload.key).is_some_and(|it| it.value.marks.uid == workload.uid)
        };
        let (kinds, _) = self.0.get(&workload.run.target)?;
        kinds.drivers.lock().values().find(has_it).cloned()
    }

    pub fn workloads(&self, action: &Key) -> Vec<Workload> {
        let mut workloads = Vec::new();
        for (kinds, _) in self.0.values() {
            workloads.extend(kinds.drivers.lock().values().flat_map(|driver| driver.workloads(action)));
        }
        workloads
    }

    pub fn is_settled(&self, target: &str) -> bool {
        self.0
            .get(target)
            .is_none_or(|(_, searches)| searches.iter().all(|search| search.settled.load(Ordering::Relaxed)))
    }
}

impl Kinds {
    fn driver(&self, kind: ApiResource) -> SharedDriver {
        let view =
            |object: &RawObject| ResourceView::new(&object.parse().unwrap_or_default(), Timestamp::now());
        let start = |kind: &ApiResource| Arc::new(Driver::start(self.site.clone(), kind.clone(), view));
        self.drivers.lock().entry(kind).or_insert_with_key(start).clone()
    }

    async fn search(self: Arc<Self>, kind: ApiResource, namespace: String, settled: Arc<AtomicBool>) {
        let site = &self.site;
        let params =
            ListParams::default().labels(&marks::selector(&site.target, &site.common.installation)).limit(1);
        let objects = Collection::new(site.client.clone(), kind.clone());
        let is_in_use = loop {
            match objects.list(&namespace, &params).await {
                Ok(found) => break !found.is_empty(),
                Err(kube::Error::Api(refusal)) if matches!(refusal.code, 403 | 404) => break false,
                Err(_) => settled.store(true, Ordering::Relaxed),
            }
            sleep(SEARCH_PAUSE).await;
        };
        if is_in_use {
            let driver = self.driver(kind);
            while !driver.cache.is_settled() {
                sleep(LIST_CHECK_INTERVAL).await;
            }
        }
        settled.store(true, Ordering::Relaxed);
    }
}
