//! `plugins.k8s`: what Flyte adds to every Pod.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{
    Affinity, NodeSelectorRequirement, PodDNSConfig, PodSecurityContext, PodTemplate, SecurityContext,
    Toleration,
};
use serde::Deserialize;

use super::{Span, Store};

type Strings = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct K8s {
    pub default_labels: Strings,
    pub default_annotations: Option<Strings>,
    pub default_env_vars: Strings,
    pub default_env_vars_from_env: Strings,
    pub default_env_from_secrets: Vec<String>,
    pub default_env_from_configmaps: Vec<String>,
    pub default_cpus: Option<String>,
    pub default_memory: Option<String>,
    pub default_tolerations: Vec<Toleration>,
    pub default_node_selector: Strings,
    pub default_affinity: Option<Affinity>,
    pub default_pod_security_context: Option<PodSecurityContext>,
    pub default_security_context: Option<SecurityContext>,
    pub default_pod_dns_config: Option<PodDNSConfig>,
    pub default_pod_template_name: String,
    pub scheduler_name: Option<String>,
    pub image_pull_policy: Option<String>,
    pub enable_host_networking_pod: Option<bool>,
    pub resource_tolerations: BTreeMap<String, Vec<Toleration>>,
    pub add_tolerations_for_extended_resources: Vec<String>,
    pub interruptible_tolerations: Vec<Toleration>,
    pub interruptible_node_selector: Strings,
    pub interruptible_node_selector_requirement: Option<NodeSelectorRequirement>,
    pub non_interruptible_node_selector_requirement: Option<NodeSelectorRequirement>,
    pub gpu_resource_name: Option<String>,
    pub gpu_device_node_label: Option<String>,
    pub gpu_partition_size_node_label: Option<String>,
    pub gpu_unpartitioned_node_selector_requirement: Option<NodeSelectorRequirement>,
    pub gpu_unpartitioned_toleration: Option<Toleration>,
    pub accelerator_devices: Strings,
    pub accelerator_device_classes: BTreeMap<String, DeviceClass>,
    pub co_pilot: Copilot,
    pub image_pull_backoff_grace_period: Option<Span>,
    pub create_container_config_error_grace_period: Option<Span>,
    pub pod_pending_timeout: Span,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct DeviceClass {
    pub resource_name: Option<String>,
    pub device_node_label: Option<String>,
    pub partition_size_node_label: Option<String>,
    pub unpartitioned_node_selector_requirement: Option<NodeSelectorRequirement>,
    pub unpartitioned_toleration: Option<Toleration>,
    pub pod_template: Option<PodTemplate>,
}

#[derive(Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Copilot {
    pub name: String,
    pub image: String,
    pub cpu: String,
    pub memory: String,
    pub timeout: Span,
    pub default_input_path: String,
    pub default_output_path: String,
    pub input_vol_name: String,
    pub output_vol_name: String,
    pub storage_config_secret_name: String,
    pub storage_config_override: Option<Store>,
}

impl Default for Copilot {
    fn default() -> Self {
        Self {
            name: "flyte-copilot-".to_owned(),
            image: "cr.flyte.org/flyteorg/flyte-binary-v2:latest".to_owned(),
            cpu: "500m".to_owned(),
            memory: "128Mi".to_owned(),
            timeout: Span(Duration::from_hours(1)),
            default_input_path: "/var/flyte/inputs".to_owned(),
            default_output_path: "/var/flyte/outputs".to_owned(),
            input_vol_name: "flyte-inputs".to_owned(),
            output_vol_name: "flyte-outputs".to_owned(),
            storage_config_secret_name: String::new(),
            storage_config_override: None,
        }
    }
}
