use async_trait::async_trait;
use serde_json::json;
use taskaction_cluster::Key;
use taskaction_lifecycle::{ApiError, Cause, Fault, Report, Run, Stage, State, judge};

use super::{
    AllowedKind, Resource,
    drivers::{Drivers, SharedDriver},
    view::{ResourceView, STOPPING_ANNOTATION},
};
use crate::{
    Environment, Plugin, Task, Work, Workload,
    driver::{Driver, Sighting},
};

pub struct ResourcePlugin {
    allowed: Vec<AllowedKind>,
    drivers: Drivers,
}

impl ResourcePlugin {
    pub fn start(environment: &Environment) -> Self {
        let allowed = environment.allowed_kinds.clone();
        Self { drivers: Drivers::start(&environment.sites, &allowed), allowed }
    }

    fn driver<'a>(&self, task: &'a Task, run: &Run) -> Result<(SharedDriver, &'a Resource), Fault> {
        let Work::Resource(resource) = &task.work else { return Err(Fault::invalid_spec("not a resource")) };
        Ok((self.drivers.get(&run.target, resource.kind_among(&self.allowed)?)?, resource))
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
        self.drivers.workloads(action)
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

    fn is_settled(&self, target: &str) -> bool {
        self.drivers.is_settled(target)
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
