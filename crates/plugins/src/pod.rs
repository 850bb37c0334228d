//! Runs a task as one Pod for each attempt.

mod memory;
mod mounts;
mod template;
#[cfg(test)]
mod tests;
mod view;
mod wire;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ApiResource;
use serde_json::{Value, json};
use taskaction_cluster::{Collection, Key, Trouble};
use taskaction_lifecycle::{Fault, Outcome, Report, Run, Stage, State};

use self::view::PodView;
pub use self::{memory::MemoryGrowth, template::Template};
use crate::{
    Environment, Place, Plugin, Site, Task, Work, Workload,
    driver::{Driver, Sighting},
    fault,
    site::no_such_target,
};

/// Names the container whose exit decides the outcome. Without it, the first does.
pub const PRIMARY_ANNOTATION: &str = "primary_container_name";

/// Where a task's Pod comes from.
#[async_trait]
pub trait PodSource: Send + Sync {
    /// The Pod for a run, as JSON. Of its metadata only labels and annotations are used.
    async fn pod(&self, run: &Run, place: &Place) -> Result<Value, Fault>;

    /// The same Pod, as far as it can be known without changing anything, and without a cluster if
    /// there is no `place`. What had to be left out is added to `skipped`.
    async fn preview(
        &self,
        run: &Run,
        place: Option<&Place>,
        skipped: &mut Vec<String>,
    ) -> Result<Value, Fault>;
}

/// How long a Pod that cannot start is given for its cause to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StartGrace {
    /// A Secret or ConfigMap is missing.
    pub missing_config: Duration,
    /// The image will not pull, or the runtime cannot create the container.
    pub image_pull: Duration,
}

impl Default for StartGrace {
    fn default() -> Self {
        Self { missing_config: Duration::from_mins(1), image_pull: Duration::from_mins(3) }
    }
}

pub(crate) struct PodPlugin {
    /// By target.
    drivers: HashMap<String, Driver<PodView>>,
    grace: StartGrace,
}

impl PodPlugin {
    pub fn start(environment: &Environment) -> Self {
        let grace = environment.start_grace;
        let view = move |pod: &_| PodView::new(&wire::Pod::read(pod), grace);
        let start = |site: &Arc<Site>| (site.target.name.clone(), Driver::start(site.clone(), kind(), view));
        Self { drivers: environment.sites.iter().map(start).collect(), grace }
    }

    fn driver(&self, run: &Run) -> Result<&Driver<PodView>, Fault> {
        self.drivers.get(&run.target).ok_or_else(|| no_such_target(&run.target))
    }

    async fn report(&self, task: &Task, run: &Run, pod: Sighting<PodView>) -> Result<Report, Fault> {
        let (site, view) = (&self.driver(run)?.site, &pod.object.view);
        let mut report = Report {
            state: view.state.clone(),
            stopped: view.stopped,
            winding_down: view.winding_down,
            recheck_after: pod.recheck_after,
        };
        if let (State::Ended { outcome: Outcome::Failed(failure), .. }, Some((container, had))) =
            (&mut report.state, view.out_of_memory.as_deref())
        {
            let more = task.memory_growth.as_ref().and_then(|growth| growth.after(had));
            failure.needs_memory = more.map(|size| (container.clone(), size));
        }
        match run.stage {
            Stage::Stopping { overdue: true } if !view.stopped => {
                report.stopped = node_is_fenced(site, view.node.as_deref()).await?;
            }
            Stage::Launched => mounts::explain(site, &pod, self.grace, &mut report).await,
            _ => {}
        }
        Ok(report)
    }
}

#[async_trait]
impl Plugin for PodPlugin {
    fn name(&self) -> &'static str {
        "pod"
    }

    fn accepts(&self, work: &Work) -> bool {
        matches!(work, Work::Pod(_))
    }

    fn precheck(&self, task: &Task, run: &Run) -> Result<(), Fault> {
        self.driver(run)?.precheck(task, run)
    }

    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault> {
        let Work::Pod(source) = task.work.clone() else { return Err(Fault::invalid_spec("not a Pod")) };
        let pod = self
            .driver(run)?
            .launch(task, run, async |place| {
                let mut pod = source.pod(run, &place).await?;
                memory::raise(&mut pod, &run.raised_memory);
                Ok(pod)
            })
            .await?;
        self.report(task, run, pod).await
    }

    async fn handle(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        match self.driver(run)?.find(task, run).await? {
            Some(pod) => self.report(task, run, pod).await.map(Some),
            None => Ok(None),
        }
    }

    fn workloads(&self, action: &Key) -> Vec<Workload> {
        self.drivers.values().flat_map(|driver| driver.workloads(action)).collect()
    }

    /// A deadline stops a Pod as a delete would, but keeps its logs.
    async fn abort(&self, workload: &Workload) -> Result<(), Fault> {
        let driver = self.driver(&workload.run)?;
        if driver.cache.get(&workload.key).is_some_and(|pod| pod.value.view.has_logs) {
            let deadline =
                json!({"op": "add", "path": "/spec/activeDeadlineSeconds", "value": view::STOP_DEADLINE});
            driver.patch(workload, vec![deadline]).await
        } else {
            driver.delete(workload, "Background").await
        }
    }

    async fn finalize(&self, workload: &Workload) -> Result<(), Fault> {
        self.driver(&workload.run)?.release(workload).await
    }

    async fn remove(&self, workload: &Workload) -> Result<(), Fault> {
        self.driver(&workload.run)?.delete(workload, "Background").await
    }

    fn is_settled(&self, target: &str) -> bool {
        self.drivers.get(target).is_none_or(|driver| driver.cache.is_settled())
    }

    fn trouble(&self, target: &str) -> Option<Trouble> {
        self.drivers.get(target)?.cache.trouble()
    }
}

pub(crate) fn kind() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}

/// Whether an administrator has vouched that nothing runs on the node.
async fn node_is_fenced(site: &Site, node: Option<&str>) -> Result<bool, Fault> {
    let Some(node) = node else { return Ok(false) };
    let nodes = Collection::of::<Node>(site.client.clone());
    let Some(node) = nodes.get(&Key::new("", node)).await.map_err(|error| fault(&error))? else {
        return Ok(true);
    };
    let taints = node.parse::<Node>().ok().and_then(|node| node.spec?.taints).unwrap_or_default();
    Ok(taints.iter().any(|taint| taint.key == "node.kubernetes.io/out-of-service"))
}
