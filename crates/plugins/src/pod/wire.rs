//! The few fields of a Pod that its state depends on. Skipping the rest is most of our speed.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ContainerState, ContainerStateTerminated, PodCondition},
    apimachinery::pkg::apis::meta::v1::Time,
};
use serde::Deserialize;
use taskaction_cluster::RawObject;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub annotations: BTreeMap<String, String>,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
    pub active_deadline_seconds: Option<i64>,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub restart_policy: Option<String>,
    pub resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub start_time: Option<Time>,
    pub conditions: Vec<PodCondition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerStatus {
    pub name: String,
    #[serde(rename = "containerID")]
    pub id: String,
    pub state: ContainerState,
}

impl Pod {
    /// The API server has validated these fields, so they parse.
    pub fn read(object: &RawObject) -> Self {
        object.parse().unwrap_or_default()
    }

    pub fn primary(&self) -> Option<&ContainerStatus> {
        let named = self.metadata.annotations.get(super::PRIMARY_ANNOTATION);
        let containers = &self.spec.containers;
        let primary =
            containers.iter().find(|container| Some(&container.name) == named).or(containers.first())?;
        self.status.container_statuses.iter().find(|status| status.name == primary.name)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.spec.containers.iter().chain(&self.spec.init_containers).find(|container| container.name == name)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    pub fn condition(&self, kind: &str, status: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.type_ == kind && condition.status == status)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }
}

impl ContainerStatus {
    /// How it ended, unless the kubelet only made that up for a container that it lost track of.
    pub fn exit(&self) -> Option<&ContainerStateTerminated> {
        let exit = self.state.terminated.as_ref()?;
        (!matches!(exit.reason.as_deref(), Some("ContainerStatusUnknown" | "Unknown"))).then_some(exit)
    }
}
