//! The keys of Flyte's config that are honoured.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    Connectors, K8s, Logs, Span, Store,
    engines::{Dask, Ray, Spark},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Files {
    pub executor: Executor,
    pub storage: Store,
    pub plugins: Plugins,
    pub webhook: Webhook,
    pub tasks: Tasks,
    pub logger: Logger,
    pub actions: Actions,
    pub runs: Runs,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Actions {
    pub kubernetes: ActionsCluster,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ActionsCluster {
    pub namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Runs {
    pub storage_prefix: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Executor {
    pub cluster: String,
    pub leader_elect: bool,
    pub default_k8s_service_account: String,
    pub requeue_duration: Span,
    pub max_system_failures: u16,
    pub events_service_url: Option<String>,
    pub cache_service_url: Option<String>,
    pub gc: Collection,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Collection {
    pub interval: Option<Span>,
    pub max_ttl: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plugins {
    pub k8s: K8s,
    pub logs: Logs,
    pub dask: Dask,
    pub ray: Ray,
    pub spark: Spark,
    pub catalog_cache: CatalogCache,
    #[serde(rename = "connector-service")]
    pub connectors: Connectors,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CatalogCache {
    pub max_cache_age: Span,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Webhook {
    pub secret_env_var_prefix: Option<String>,
    pub secret_manager_type: Option<String>,
    pub secret_manager_types: Vec<String>,
    pub embedded_secret_manager_config: EmbeddedSecrets,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EmbeddedSecrets {
    pub r#type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Tasks {
    pub task_plugins: TaskPlugins,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct TaskPlugins {
    pub default_for_task_types: BTreeMap<String, String>,
}

/// Its level is passed on to copilot.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Logger {
    pub level: Option<u8>,
}
