//! The engines' sections under `plugins`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Container;
use serde::Deserialize;

use super::{LinkTemplate, Logs};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Dask {
    pub logs: Logs,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ray {
    pub service_type: Option<String>,
    pub submission_mode: Option<String>,
    pub service_account: Option<String>,
    /// Flyte has no such key, and always asks for an Ingress.
    pub enable_ingress: Option<bool>,
    pub include_dashboard: Option<bool>,
    pub dashboard_host: Option<String>,
    pub enable_usage_stats: bool,
    pub node_ip_address: String,
    pub defaults: RayDefaults,
    pub logs: Logs,
    pub logs_sidecar: Option<Container>,
    pub dashboard_url_template: Option<LinkTemplate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RayDefaults {
    pub head_node: RayNode,
    pub worker_node: RayNode,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RayNode {
    pub start_parameters: Option<BTreeMap<String, String>>,
    pub ip_address: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
#[expect(clippy::struct_field_names, reason = "Flyte's names for the keys")]
pub struct Spark {
    pub spark_config_default: BTreeMap<String, String>,
    pub spark_history_server_url: String,
    pub features: Vec<SparkFeature>,
    pub enable_pod_template: Option<bool>,
    pub logs: SparkLogs,
}

/// Settings that a task turns on with one key, `spark.flyte.<name>.enabled`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct SparkFeature {
    pub name: String,
    pub spark_config: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct SparkLogs {
    pub mixed: Logs,
    pub user: Logs,
    pub system: Logs,
    pub all_user: Logs,
}
