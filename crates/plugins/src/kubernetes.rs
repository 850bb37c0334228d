//! The plugin for every workload that is a Kubernetes object.
//!
//! | Module | Job |
//! | --- | --- |
//! | `drivers` | A cache for each target and kind |
//! | `entry` | What those caches keep |
//! | `driver` | Finds a run's object, and creates it exactly once |
//! | `observe` | Reports on an object |
//! | `members` | The member Pods of an object other than a Pod |
//! | `events` | Reads what shows only in Events |
//! | `cleanup` | Stops objects, and removes our finalizer |

mod cleanup;
mod driver;
mod drivers;
mod entry;
mod events;
mod members;
mod observe;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use taskaction_cluster::{Cached, Key, WatchError};
use taskaction_lifecycle::{Fault, Observed, Report, Run, Stage};

use self::{driver::Driver, drivers::Drivers, members::Members};
pub use self::{
    events::{EventProbe, EventSummary},
    members::MemberMemory,
};
use crate::{
    Environment, LiveWork, Plugin, RunContext, Task, Work, Workload, ownership::Role, pod::PodView,
    resource::AllowedKind, target_client::no_such_target,
};

pub struct KubernetesPlugin {
    /// Whether it takes `spec.resource`, rather than Pods.
    runs_resources: bool,
    allowed: Vec<AllowedKind>,
    /// By the name of the target.
    targets: Arc<HashMap<String, Arc<Drivers>>>,
}

impl KubernetesPlugin {
    /// The plugins `pod` and `resource`. They share their caches, and differ in their label in metrics.
    pub fn pair(environment: &Environment) -> [Self; 2] {
        let start = |client: &Arc<crate::TargetClient>| {
            (
                client.target.name.clone(),
                Drivers::start(client.clone(), environment.start_grace, &environment.allowed_kinds),
            )
        };
        let targets = Arc::new(environment.sites.iter().map(start).collect::<HashMap<_, _>>());
        [false, true].map(|runs_resources| Self {
            runs_resources,
            allowed: environment.allowed_kinds.clone(),
            targets: targets.clone(),
        })
    }

    fn target(&self, name: &str) -> Result<&Drivers, Fault> {
        self.targets.get(name).map(AsRef::as_ref).ok_or_else(|| no_such_target(name))
    }

    fn driver_to_launch(&self, task: &Task, run: &Run) -> Result<Arc<Driver>, Fault> {
        let drivers = self.target(&run.target)?;
        match &task.work {
            Work::Resource(resource) => Ok(drivers.of_kind(resource.kind_among(&self.allowed)?)),
            _ => Ok(drivers.pods.clone()),
        }
    }

    /// `None` if the workload is gone.
    fn driver_of(&self, workload: &Workload) -> Option<(&Drivers, Arc<Driver>)> {
        let drivers = self.targets.get(&workload.run.target)?;
        let has_it = |driver: &Arc<Driver>| {
            driver.cache.get(&workload.key).is_some_and(|it| it.value.ownership.uid == workload.uid)
        };
        Some((drivers, drivers.all().into_iter().find(has_it)?))
    }
}

#[async_trait]
impl Plugin for KubernetesPlugin {
    fn name(&self) -> &'static str {
        if self.runs_resources { "resource" } else { "pod" }
    }

    fn accepts(&self, work: &Work) -> bool {
        matches!((work, self.runs_resources), (Work::Pod(_), false) | (Work::Resource(_), true))
    }

    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault> {
        Ok(self.start(RunContext::new(task, run, None)).await?.report)
    }

    async fn handle(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        Ok(self.observe(RunContext::new(task, run, None)).await?.map(|observed| observed.report))
    }

    async fn start(&self, context: RunContext<'_>) -> Result<Observed, Fault> {
        let found = self.driver_to_launch(context.task, context.run)?.launch(context).await?;
        observe::object(self.target(&context.run.target)?, context, &found).await
    }

    async fn observe(&self, context: RunContext<'_>) -> Result<Option<Observed>, Fault> {
        let RunContext { task, run, .. } = context;
        let drivers = self.target(&run.target)?;
        let driver = match (self.driver_to_launch(task, run), &task.work) {
            (Ok(driver), _) => driver,
            // Its kind has been taken out of `allowedKinds` since it was launched.
            (Err(_), Work::Resource(resource)) if run.stage != Stage::Unlaunched => {
                drivers.discover(resource).await?
            }
            // The launch will report the same fault.
            (Err(_), _) => return Ok(None),
        };
        match driver.find(context).await? {
            Some(found) => observe::object(drivers, context, &found).await.map(Some),
            None => Ok(observe::remaining_pods(drivers, context)),
        }
    }

    fn precheck(&self, task: &Task, run: &Run) -> Result<(), Fault> {
        self.driver_to_launch(task, run)?.precheck(task, run)
    }

    async fn adopt(&self, task: &Task) -> Result<(), Fault> {
        let drivers: Vec<_> = self.targets.values().flat_map(|drivers| drivers.all()).collect();
        for driver in drivers {
            driver.adopt(task).await?;
        }
        Ok(())
    }

    fn workloads(&self, action: &Key) -> Vec<Workload> {
        let mut workloads = Vec::new();
        for drivers in self.targets.values() {
            let own = drivers
                .all()
                .into_iter()
                .filter(|driver| Arc::ptr_eq(driver, &drivers.pods) != self.runs_resources);
            workloads.extend(own.flat_map(|driver| cleanup::workloads(drivers, &driver, action)));
        }
        workloads
    }

    fn live_work(&self, action: &Key) -> Option<LiveWork> {
        let entries = self
            .targets
            .values()
            .flat_map(|drivers| drivers.all())
            .flat_map(|driver| driver.cache.owned_by(action));
        let entries: Vec<_> = entries
            .map(|(_, entry)| entry)
            .filter(|entry| entry.ownership.role() != Some(&Role::Copy))
            .collect();
        // Member Pods can outlast their workload.
        let is_live = entries.iter().any(|entry| entry.as_pod().is_some_and(|pod| !pod.stopped))
            || self
                .workloads(action)
                .iter()
                .any(|workload| !workload.stopped && !workload.action_uid.is_empty());
        is_live.then(|| LiveWork {
            concurrency_key: entries
                .iter()
                .find_map(|entry| entry.ownership.concurrency_key.as_deref().map(str::to_owned)),
        })
    }

    fn forget(&self, action: &Key) {
        self.targets.values().for_each(|drivers| drivers.client.admission_queue.forget(action));
    }

    fn member_pods(&self, workload: &Workload) -> Vec<Workload> {
        let Some((drivers, driver)) = self.driver_of(workload) else { return Vec::new() };
        let action = driver.cache.get(&workload.key).and_then(|found| found.value.owner().cloned());
        let members = action
            .map(|action| Members::cached(drivers, &action, &workload.key.name, &workload.action_uid))
            .unwrap_or_default();
        let describe = |(name, uid, pod): (&str, &str, &PodView)| Workload {
            key: Key::new(&workload.key.namespace, name),
            uid: uid.to_owned(),
            containers: pod.containers.clone(),
            stopped: pod.stopped,
            ..workload.clone()
        };
        members.iter().map(describe).collect()
    }

    fn status_fields(&self, workload: &Workload) -> Vec<(&'static str, String)> {
        let found = self.driver_of(workload).and_then(|(_, driver)| driver.cache.get(&workload.key));
        match found.as_ref().map(|found| &found.value.view) {
            Some(entry::View::Object(object)) => object.status_fields.to_vec(),
            _ => Vec::new(),
        }
    }

    fn is_ready(&self, workload: &Workload) -> bool {
        let found = self.driver_of(workload).and_then(|(_, driver)| driver.cache.get(&workload.key));
        found.is_some_and(|found| found.value.as_pod().is_some_and(|pod| pod.is_ready))
    }

    async fn abort(&self, workload: &Workload) -> Result<(), Fault> {
        let Some((drivers, driver)) = self.driver_of(workload) else { return Ok(()) };
        cleanup::stop(drivers, &driver, workload).await
    }

    fn abort_again_in(&self, workload: &Workload) -> Option<Duration> {
        cleanup::patience_left(&self.driver_of(workload)?.1.cache.get(&workload.key)?.value)
    }

    async fn finalize(&self, workload: &Workload) -> Result<(), Fault> {
        let Some((_, driver)) = self.driver_of(workload) else { return Ok(()) };
        cleanup::release(&driver, workload).await
    }

    async fn remove(&self, workload: &Workload) -> Result<(), Fault> {
        let Some((_, driver)) = self.driver_of(workload) else { return Ok(()) };
        cleanup::delete(&driver, workload).await
    }

    fn is_synced(&self, target: &str) -> bool {
        self.targets.get(target).is_none_or(|drivers| drivers.is_synced())
    }

    async fn synced(&self, target: &str) {
        if let Some(drivers) = self.targets.get(target) {
            drivers.synced().await;
        }
    }

    fn watch_error(&self, target: &str) -> Option<WatchError> {
        self.targets.get(target)?.pods.cache.watch_error()
    }
}
