//! The plugin for every workload that is a Kubernetes object.
//!
//! | Module | Job |
//! | --- | --- |
//! | `drivers` | A cache for each target and kind |
//! | `entry` | What those caches keep |
//! | `driver` | Finds a run's object, and creates it exactly once |
//! | `observe` | Reports on an object |
//! | `members` | The member Pods of an object other than a Pod |
//! | `departures` | The last versions of those that are gone in a moment |
//! | `refusals` | Finds out why such an object gets no Pods |
//! | `cleanup` | Stops and suspends objects, and removes our finalizer |

mod cleanup;
mod departures;
mod driver;
mod drivers;
mod entry;
mod members;
mod observe;
mod refusals;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use taskaction_cluster::{Key, WatchError, WatchErrorKind};
use taskaction_lifecycle::{Cause, Fault, Report, Run, Stage, Workload, admission::LiveWork};
use taskaction_plugin::{Environment, Plugin, Task, Watches, Work};

pub(crate) use self::refusals::RefusalProbe;
use self::{driver::Driver, drivers::Drivers};
use crate::{AllowedKind, StartGrace, build};

pub struct KubernetesPlugin {
    /// Whether it takes `spec.resource`, rather than Pods.
    runs_resources: bool,
    allowed: Vec<AllowedKind>,
    /// By the name of the target.
    targets: BTreeMap<String, Arc<Drivers>>,
}

impl KubernetesPlugin {
    /// The plugins `pod` and `resource`. They share their caches, and differ in their label in metrics.
    pub fn pair(environment: &Environment, grace: StartGrace, allowed: &[AllowedKind]) -> [Self; 2] {
        let sites = environment.sites.iter();
        let targets: BTreeMap<_, _> = sites
            .map(|site| {
                (
                    site.target.name.clone(),
                    Drivers::start(site.clone(), grace, allowed),
                )
            })
            .collect();
        [false, true].map(|runs_resources| Self {
            runs_resources,
            allowed: allowed.to_vec(),
            targets: targets.clone(),
        })
    }

    /// An action's status can name a target that has since been taken out of the settings.
    fn target(&self, name: &str) -> Result<&Drivers, Fault> {
        self.targets.get(name).map(AsRef::as_ref).ok_or_else(|| {
            Fault::system(
                Cause::Unreachable,
                format!("the operator's settings have no target named \"{name}\""),
            )
        })
    }

    fn driver_to_launch(&self, task: &Task, run: &Run) -> Result<Arc<Driver>, Fault> {
        Ok(self
            .target(&run.target)?
            .of_kind(build::kind_of(&task.work, &self.allowed)?))
    }

    /// `None` if the workload is gone.
    fn driver_of(&self, workload: &Workload) -> Option<(&Drivers, Arc<Driver>)> {
        let drivers = self.targets.get(&workload.run.target)?;
        let has_it = |driver: &Arc<Driver>| {
            driver
                .cache
                .get(&workload.key)
                .is_some_and(|it| it.value.ownership.uid == workload.uid)
        };
        Some((drivers, drivers.all().into_iter().find(has_it)?))
    }

    fn all_drivers(&self) -> Vec<Arc<Driver>> {
        self.targets.values().flat_map(|drivers| drivers.all()).collect()
    }
}

#[async_trait]
impl Plugin for KubernetesPlugin {
    fn name(&self) -> &'static str {
        if self.runs_resources { "resource" } else { "pod" }
    }

    fn accepts(&self, work: &Work) -> bool {
        matches!(
            (work, self.runs_resources),
            (Work::Pod(_), false) | (Work::Resource(_), true)
        )
    }

    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault> {
        let driver = self.driver_to_launch(task, run)?;
        let found = driver.launch(task, run).await?;
        observe::object(self.target(&run.target)?, &driver, &task.action, run, &found).await
    }

    async fn observe(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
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
        match driver.find(&task.action, run).await? {
            Some(found) => observe::object(drivers, &driver, &task.action, run, &found)
                .await
                .map(Some),
            None => Ok(observe::remaining_pods(drivers, task, run)),
        }
    }

    fn precheck(&self, task: &Task, run: &Run) -> Result<(), Fault> {
        self.driver_to_launch(task, run)?.precheck(&task.action)
    }

    /// One of the pair answers for the caches that both share.
    fn watches(&self) -> Option<&dyn Watches> {
        (!self.runs_resources).then_some(self)
    }
}

#[async_trait]
impl Watches for KubernetesPlugin {
    fn workloads(&self, action: &Key) -> Vec<Workload> {
        self.targets
            .values()
            .flat_map(|drivers| cleanup::workloads(drivers, action))
            .collect()
    }

    async fn abort(&self, workload: &Workload) -> Result<(), Fault> {
        let Some((drivers, driver)) = self.driver_of(workload) else {
            return Ok(());
        };
        cleanup::stop(drivers, &driver, workload).await
    }

    async fn finalize(&self, workload: &Workload) -> Result<(), Fault> {
        let Some((_, driver)) = self.driver_of(workload) else {
            return Ok(());
        };
        cleanup::release(&driver, workload).await
    }

    async fn remove(&self, workload: &Workload) -> Result<(), Fault> {
        let Some((_, driver)) = self.driver_of(workload) else {
            return Ok(());
        };
        cleanup::delete(&driver, workload).await
    }

    async fn set_suspended(&self, workload: &Workload, is_suspended: bool) -> Result<(), Fault> {
        let Some((_, driver)) = self.driver_of(workload) else {
            return Ok(());
        };
        cleanup::set_suspended(&driver, workload, is_suspended).await
    }

    async fn synced(&self, target: &str) {
        if let Some(drivers) = self.targets.get(target) {
            drivers.synced().await;
        }
    }

    fn fall_behind(&self) {
        self.targets.values().for_each(Drivers::fall_behind);
    }

    async fn caught_up(&self, target: &str) {
        if let Some(drivers) = self.targets.get(target) {
            drivers.caught_up().await;
        }
    }

    /// An object has its rules in an annotation.
    fn needs_manifest(&self) -> bool {
        false
    }

    fn watch_error(&self, target: &str) -> Option<WatchError> {
        let drivers = self.targets.get(target)?;
        // Any tenant can name an allowed kind whose CRD is not installed.
        let mut others = drivers
            .all()
            .into_iter()
            .filter_map(|driver| driver.cache.watch_error());
        drivers
            .pods
            .cache
            .watch_error()
            .or(others.find(|error| error.kind != WatchErrorKind::NotFound))
    }

    fn is_current(&self, target: &str, namespace: &str) -> bool {
        self.targets
            .get(target)
            .is_none_or(|drivers| drivers.is_current(namespace))
    }

    fn live_work(&self, action: &Key) -> Vec<LiveWork> {
        self.targets
            .values()
            .flat_map(|drivers| cleanup::live_work(drivers, action))
            .collect()
    }

    async fn adopt(&self, task: &Task) -> Result<(), Fault> {
        for driver in self.all_drivers() {
            driver.adopt(task).await?;
        }
        Ok(())
    }
}
