use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::api::{ApiResource, ListParams};
use parking_lot::Mutex;
use serde_json::json;
use taskaction_api::Timestamp;
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{ApiError, Cause, Fault, Report, Run, Stage, State, judge};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    AllowedKind, Resource,
    view::{ResourceView, STOPPING_ANNOTATION},
};
use crate::{
    Environment, Plugin, Site, Task, Work, Workload,
    driver::{Driver, Sighting},
    marks,
    site::no_such_target,
};

type SharedDriver = Arc<Driver<ResourceView>>;

pub struct ResourcePlugin {
    sites: Vec<Arc<Site>>,
    allowed: Vec<AllowedKind>,
    drivers: Arc<Drivers>,
    _searches: Vec<AbortOnDropHandle<()>>,
}

/// By target and kind, each from its first use.
#[derive(Default)]
struct Drivers(Mutex<HashMap<(String, ApiResource), SharedDriver>>);

impl Drivers {
    fn get(&self, site: &Arc<Site>, kind: ApiResource) -> SharedDriver {
        let view = |object: &taskaction_cluster::RawObject| {
            ResourceView::new(&object.parse().unwrap_or_default(), Timestamp::now())
        };
        let mut drivers = self.0.lock();
        let driver = drivers.entry((site.target.name.clone(), kind.clone()));
        driver.or_insert_with(|| Arc::new(Driver::start(site.clone(), kind, view))).clone()
    }

    fn of(&self, workload: &Workload) -> Option<SharedDriver> {
        let has_it = |driver: &&SharedDriver| {
            driver.cache.get(&workload.key).is_some_and(|it| it.value.marks.uid == workload.uid)
        };
        self.0.lock().values().find(has_it).cloned()
    }

    /// What an earlier term left may be owed a release, though no action asks for its kind again.
    async fn search(self: Arc<Self>, site: Arc<Site>, kind: ApiResource, namespace: String) {
        let params =
            ListParams::default().labels(&marks::selector(&site.target, &site.common.installation)).limit(1);
        loop {
            match Collection::new(site.client.clone(), kind.clone()).list(&namespace, &params).await {
                Ok(found) if !found.is_empty() => return drop(self.get(&site, kind)),
                Ok(_) => return,
                Err(kube::Error::Api(refusal)) if matches!(refusal.code, 403 | 404) => return,
                Err(_) => sleep(Duration::from_secs(10)).await,
            }
        }
    }
}

impl ResourcePlugin {
    pub fn start(environment: &Environment) -> Self {
        let (drivers, mut searches) = (Arc::<Drivers>::default(), Vec::new());
        for site in &environment.sites {
            let namespaces = &site.scope.namespaces;
            for namespace in namespaces.iter().cloned().chain(namespaces.is_empty().then(String::new)) {
                let search = |kind: &AllowedKind| {
                    drivers.clone().search(site.clone(), kind.to_resource(), namespace.clone())
                };
                searches.extend(
                    environment
                        .allowed_kinds
                        .iter()
                        .map(search)
                        .map(tokio::spawn)
                        .map(AbortOnDropHandle::new),
                );
            }
        }
        Self {
            sites: environment.sites.clone(),
            allowed: environment.allowed_kinds.clone(),
            drivers,
            _searches: searches,
        }
    }

    fn driver<'a>(&self, task: &'a Task, run: &Run) -> Result<(SharedDriver, &'a Resource), Fault> {
        let Work::Resource(resource) = &task.work else { return Err(Fault::invalid_spec("not a resource")) };
        let site = self
            .sites
            .iter()
            .find(|site| site.target.name == run.target)
            .ok_or_else(|| no_such_target(&run.target))?;
        Ok((self.drivers.get(site, resource.kind_among(&self.allowed)?), resource))
    }
}

#[async_trait]
impl Plugin for ResourcePlugin {
    fn name(&self) -> &'static str {
        "resource"
    }

    fn accepts(&self, work: &Work) -> bool {
        matches!(work, Work::Resource(_))
    }

    fn precheck(&self, task: &Task, run: &Run) -> Result<(), Fault> {
        self.driver(task, run)?.0.precheck(task, run)
    }

    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault> {
        let (driver, resource) = self.driver(task, run)?;
        let object = resource.build()?;
        match driver.launch(task, run, async |_| Ok(object)).await {
            Ok(object) => Ok(report(&driver, run, &object).await),
            Err(fault) if fault.cause == Cause::NOT_FOUND && !fault.message.starts_with("namespaces") => {
                let message = format!(
                    "the cluster has no namespaced kind {} {}: is its CRD installed?",
                    resource.api_version, resource.kind
                );
                Err(Fault { message, ..fault })
            }
            Err(fault) => Err(fault),
        }
    }

    async fn handle(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        let driver = match self.driver(task, run) {
            // The launch will say why it cannot be.
            Err(_) if run.stage == Stage::Unlaunched => return Ok(None),
            found => found?.0,
        };
        let Some(object) = driver.find(task, run).await? else { return Ok(None) };
        Ok(Some(report(&driver, run, &object).await))
    }

    fn workloads(&self, action: &Key) -> Vec<Workload> {
        self.drivers.0.lock().values().flat_map(|driver| driver.workloads(action)).collect()
    }

    async fn abort(&self, workload: &Workload) -> Result<(), Fault> {
        let Some(driver) = self.drivers.of(workload) else { return Ok(()) };
        driver.delete(workload, "Foreground").await?;
        let path = format!("/metadata/annotations/{}", STOPPING_ANNOTATION.replace('/', "~1"));
        driver.patch(workload, vec![json!({"op": "add", "path": path, "value": "true"})]).await
    }

    async fn finalize(&self, workload: &Workload) -> Result<(), Fault> {
        let Some(driver) = self.drivers.of(workload) else { return Ok(()) };
        driver.release(workload).await
    }

    async fn remove(&self, workload: &Workload) -> Result<(), Fault> {
        let Some(driver) = self.drivers.of(workload) else { return Ok(()) };
        driver.delete(workload, "Foreground").await
    }
}

/// An object is accepted even if its Pods are refused, and says so only in Events.
async fn report(driver: &Driver<ResourceView>, run: &Run, object: &Sighting<ResourceView>) -> Report {
    let view = &object.object.view;
    let mut report = Report {
        state: view.state.clone(),
        stopped: view.stopped,
        winding_down: view.stopped,
        recheck_after: object.recheck_after,
    };
    let Some((probe, idle_since)) =
        view.idle.as_ref().filter(|_| !matches!(run.stage, Stage::Stopping { .. }))
    else {
        return report;
    };
    let latest = probe.latest(&driver.site, object, "FailedCreate", &mut report).await;
    // Events have whole seconds, and may come just before the status that they explain.
    let Some((_, words)) = latest.filter(|(at, _)| at.as_second() + 2 >= idle_since.as_second()) else {
        return report;
    };
    Report {
        state: State::Refused(judge(&ApiError::from_words(&words), &driver.site.common.rules)),
        ..report
    }
}
