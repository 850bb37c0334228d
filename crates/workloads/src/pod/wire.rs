//! The few fields of a Pod that its state depends on. Not parsing the rest saves most of our CPU time.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        ContainerRestartRule, ContainerState, ContainerStateTerminated, EmptyDirVolumeSource, PodCondition,
        PodSchedulingGate,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use serde::{Deserialize, de::IgnoredAny};
use taskaction_api::{AWAITED_ANNOTATION, PRIMARY_ANNOTATION, Timestamp};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
    /// Another controller judges it, and goes by all its containers.
    #[serde(skip)]
    pub is_member: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub annotations: BTreeMap<String, String>,
    pub creation_timestamp: Option<Time>,
    /// When its grace period ends.
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: i64,
    pub generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
    pub active_deadline_seconds: Option<i64>,
    pub termination_grace_period_seconds: u64,
    pub restart_policy: Option<String>,
    pub resources: Resources,
    pub scheduling_gates: Vec<PodSchedulingGate>,
    pub resource_claims: Vec<IgnoredAny>,
    pub volumes: Vec<Volume>,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub ephemeral_containers: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub empty_dir: Option<EmptyDirVolumeSource>,
    pub ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub restart_policy: Option<String>,
    pub restart_policy_rules: Vec<ContainerRestartRule>,
    pub resources: Resources,
    pub liveness_probe: Option<IgnoredAny>,
    pub startup_probe: Option<IgnoredAny>,
    pub lifecycle: Lifecycle,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pub post_start: Option<IgnoredAny>,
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
    /// The generation that the kubelet knew when it wrote this status. Absent before Kubernetes 1.34.
    pub observed_generation: Option<i64>,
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
    #[serde(rename = "imageID")]
    pub image_id: String,
    pub ready: bool,
    /// It runs, and has passed its startup probe.
    pub started: Option<bool>,
    pub state: ContainerState,
    #[serde(rename = "lastState")]
    pub last_state: ContainerState,
}

impl Pod {
    pub fn primary_container(&self) -> Option<&Container> {
        let named = self.metadata.annotations.get(PRIMARY_ANNOTATION);
        let containers = &self.spec.containers;
        containers
            .iter()
            .find(|container| Some(&container.name) == named)
            .or(containers.first())
    }

    pub fn primary(&self) -> Option<&ContainerStatus> {
        let primary = self.primary_container()?;
        self.status
            .container_statuses
            .iter()
            .find(|status| status.name == primary.name)
    }

    /// The containers that must succeed: the primary one, and those that the Pod's annotation names.
    pub fn awaited(&self) -> impl Iterator<Item = &ContainerStatus> {
        let names = self
            .metadata
            .annotations
            .get(AWAITED_ANNOTATION)
            .map_or("", String::as_str);
        let primary = self.primary().map(|primary| &primary.name);
        let awaits_all = self.is_member && !self.metadata.annotations.contains_key(PRIMARY_ANNOTATION);
        self.status.container_statuses.iter().filter(move |status| {
            awaits_all || Some(&status.name) == primary || names.split(',').any(|name| name == status.name)
        })
    }

    pub fn created_at(&self) -> Timestamp {
        time(self.metadata.creation_timestamp.as_ref()).unwrap_or_default()
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.spec
            .containers
            .iter()
            .chain(&self.spec.init_containers)
            .find(|container| container.name == name)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status
            .init_container_statuses
            .iter()
            .chain(&self.status.container_statuses)
    }

    pub fn condition(&self, kind: &str, status: &str) -> Option<&PodCondition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.type_ == kind && condition.status == status)
    }

    /// When a condition last changed.
    pub fn since(&self, kind: &str, status: &str) -> Option<Timestamp> {
        time(self.condition(kind, status)?.last_transition_time.as_ref())
    }

    /// The control plane has marked it as not ready, while its kubelet last said that its containers were.
    pub fn is_out_of_reach(&self) -> bool {
        self.condition("Ready", "False")
            .is_some_and(|ready| ready.reason.is_none())
            && self.condition("ContainersReady", "True").is_some()
            && !self.is_over()
    }

    /// Whether it is a native sidecar, which the kubelet stops once the main containers have ended.
    pub fn is_sidecar(&self, name: &str) -> bool {
        self.spec
            .init_containers
            .iter()
            .any(|it| it.name == name && it.restart_policy.as_deref() == Some("Always"))
    }

    /// The container's exit, unless the kubelet will start it again.
    pub fn final_exit<'a>(&self, status: &'a ContainerStatus) -> Option<&'a ContainerStateTerminated> {
        let code = |exit: &ContainerStateTerminated| {
            if exit.exit_code == 0 && has_failed(exit) {
                137
            } else {
                exit.exit_code
            }
        };
        status
            .exit()
            .filter(|exit| self.is_over() || !self.restarts(&status.name, code(exit)))
    }

    fn restarts(&self, name: &str, exit_code: i32) -> bool {
        let Some(container) = self.container(name) else {
            return false;
        };
        let mut rules = container
            .restart_policy_rules
            .iter()
            .filter_map(|rule| rule.exit_codes.as_ref());
        let is_init = self.spec.init_containers.iter().any(|it| it.name == name);
        rules.any(|codes| {
            codes.values.iter().flatten().any(|code| *code == exit_code) == (codes.operator == "In")
        }) || match container
            .restart_policy
            .as_deref()
            .or(self.spec.restart_policy.as_deref())
        {
            Some("Always") => !is_init || exit_code != 0,
            Some("OnFailure") => exit_code != 0,
            _ => false,
        }
    }

    /// Whether any container but a sidecar can be restarted. Then only the phase proves that it has stopped.
    pub fn may_restart(&self) -> bool {
        let mut containers = self.spec.containers.iter().chain(&self.spec.init_containers);
        containers.any(|container| {
            let policy = container
                .restart_policy
                .as_deref()
                .or(self.spec.restart_policy.as_deref());
            !container.restart_policy_rules.is_empty()
                || (policy.is_some_and(|it| it != "Never") && !self.is_sidecar(&container.name))
        })
    }

    pub fn is_over(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }
}

impl ContainerStatus {
    pub fn has_started(&self) -> bool {
        self.state.running.is_some() || self.exit().is_some() || self.last_state.terminated.is_some()
    }

    /// How it ended. For a container that it has lost track of, the kubelet invents an exit, which is ignored.
    pub fn exit(&self) -> Option<&ContainerStateTerminated> {
        let exit = self.state.terminated.as_ref()?;
        (!is_invented(exit)).then_some(exit)
    }
}

pub fn is_invented(exit: &ContainerStateTerminated) -> bool {
    matches!(exit.reason.as_deref(), Some("ContainerStatusUnknown" | "Unknown"))
}

/// A container whose child process was OOM-killed can still exit 0. The kubelet counts that as a failure.
pub fn has_failed(exit: &ContainerStateTerminated) -> bool {
    exit.exit_code != 0 || is_out_of_memory(exit)
}

pub fn is_out_of_memory(exit: &ContainerStateTerminated) -> bool {
    exit.reason.as_deref() == Some("OOMKilled")
}

/// A runtime gives the epoch as the start of a container that never started.
pub fn time(time: Option<&Time>) -> Option<Timestamp> {
    time.map(|time| time.0)
        .filter(|time| *time > Timestamp::UNIX_EPOCH)
}
