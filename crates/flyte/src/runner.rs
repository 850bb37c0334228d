//! Chooses what runs a Flyte task.

use std::{sync::Arc, time::Duration};

use taskaction_api::TaskActionStatus;
use taskaction_lifecycle::Fault;
use taskaction_plugin::Work;

use crate::{
    action::SLEEP_TYPE,
    connector::{Connectors, routes::no_connector},
    engine::{self, Engine},
    task::FlyteTask,
};

/// Plugins of Flyte's that we lack.
const UNSUPPORTED: [&str; 2] = ["tensorflow", "mpi"];
/// The task types of the SDK's own connectors.
const FOR_CONNECTORS: [&str; 4] = [
    "connector-service",
    "bigquery_query_job_task",
    "snowflake",
    "databricks",
];

/// What runs a task.
#[derive(Clone, Copy)]
pub enum Runner {
    Pod,
    Sleep,
    Engine(&'static Engine),
    Connector,
}

/// A task with what runs it. This is the work that Flyte's plugin accepts.
pub struct RoutedTask {
    pub task: Arc<FlyteTask>,
    pub runner: Runner,
}

impl RoutedTask {
    /// A connector may list a type that the config does not name. Work that is under way stays where it is.
    pub fn new(task: FlyteTask, status: &TaskActionStatus, connectors: Option<&Connectors>) -> Self {
        let last = status.attempt_history.last();
        let has_job = status.creating.is_some() || last.is_some_and(|record| record.handle.is_some());
        let has_pod = last.is_some_and(|record| record.uid.is_some());
        let is_listed = task.settings.plugin_for(&task.task_type) != "pod"
            && connectors.is_some_and(|connectors| connectors.routes.is_listed(&task));
        let runner = match Runner::by_config(&task) {
            _ if has_job => Runner::Connector,
            Runner::Pod if is_listed && !has_pod => Runner::Connector,
            Runner::Connector if has_pod => Runner::Pod,
            runner => runner,
        };
        Self {
            task: Arc::new(task),
            runner,
        }
    }

    /// A task that is meant for another engine would do harm, or nothing, as a plain Pod.
    pub fn check_type(&self) -> Result<(), Fault> {
        let FlyteTask {
            settings, task_type, ..
        } = self.task.as_ref();
        if UNSUPPORTED.contains(&settings.plugin_for(task_type)) {
            return Err(Fault::plugin_not_found(format!(
                "task type \"{task_type}\" needs a plugin of Flyte's that this operator does not have"
            )));
        }
        if matches!(self.runner, Runner::Connector) && !settings.files.plugins.connectors.has_endpoints() {
            return Err(no_connector(&self.task));
        }
        Ok(())
    }

    /// The work that it hands on to another plugin. The length of a sleep is in storage, and is left at zero.
    pub fn inner_work(&self) -> Work {
        match self.runner {
            Runner::Pod => Work::Pod(self.task.clone()),
            Runner::Sleep => Work::Sleep(Duration::ZERO),
            Runner::Engine(engine) => engine.work(self.task.clone()),
            Runner::Connector => Work::Custom(self.task.clone()),
        }
    }
}

impl Runner {
    pub fn by_config(
        FlyteTask {
            settings,
            task_type,
            template,
            ..
        }: &FlyteTask,
    ) -> Self {
        let plugin = settings.plugin_for(task_type);
        let connectors = &settings.files.plugins.connectors;
        let is_assigned = connectors
            .supported_task_types
            .iter()
            .chain(connectors.connector_for_task_types.keys())
            .any(|it| it == task_type);
        // Nothing else could run a task that has neither a container nor a Pod.
        let has_no_pod = template.target.is_none() && task_type != "sidecar" && connectors.has_endpoints();
        match engine::named(plugin) {
            _ if task_type == SLEEP_TYPE => Self::Sleep,
            Some(engine) => Self::Engine(engine),
            None if plugin != "pod" && (FOR_CONNECTORS.contains(&plugin) || is_assigned || has_no_pod) => {
                Self::Connector
            }
            None => Self::Pod,
        }
    }
}
