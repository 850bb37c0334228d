//! What a Pod's status means for its task.

use std::{fmt::Write, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::ContainerStateTerminated, apimachinery::pkg::apis::meta::v1::Time, jiff::SignedDuration,
};
use taskaction_api::{Timestamp, reason};
use taskaction_lifecycle::{Cause, Failure, Outcome, State, code};

use super::{
    StartGrace,
    wire::{ContainerStatus, Pod},
};
use crate::{
    Container,
    driver::{EventProbe, View},
};

/// The `activeDeadlineSeconds` that stops a Pod: the lowest that the server takes.
pub const STOP_DEADLINE: i64 = 1;

#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct PodView {
    pub state: State,
    pub stopped: bool,
    /// It has stopped, or will without our help.
    pub winding_down: bool,
    containers: Arc<[Container]>,
    pub has_logs: bool,
    pub node: Option<String>,
    /// The container whose OOM kill ended the task, and the memory that it had.
    pub out_of_memory: Option<Box<(String, String)>>,
    deleting: bool,
    /// Present while the Pod may be waiting for a volume.
    pub mounts: Option<EventProbe>,
}

impl View for PodView {
    fn needs_abort(&self) -> bool {
        !self.winding_down && !self.deleting
    }

    fn stopped(&self) -> bool {
        self.stopped
    }

    fn containers(&self) -> Arc<[Container]> {
        self.containers.clone()
    }

    /// What happened first stands. A Pod that we saw being killed shows no trace of that once it
    /// has exited 0, and one that we saw end cannot be lost after all.
    fn inherit(&mut self, earlier: &Self) {
        let first_stands = match (&earlier.state, &self.state) {
            (State::Ended { .. }, _) => true,
            (State::Lost { at: Some(lost), .. }, State::Ended { at, .. }) => at >= lost,
            _ => false,
        };
        if first_stands {
            self.state = earlier.state.clone();
        }
        if let (Some(probe), Some(earlier)) = (&mut self.mounts, &earlier.mounts) {
            *probe = earlier.clone();
        }
    }
}

impl PodView {
    pub fn new(pod: &Pod, grace: StartGrace) -> Self {
        let state = state(pod, grace);
        let statuses = &pod.status.container_statuses;
        // The phase lags behind the containers, and the kubelet itself stops native sidecars.
        let all_exited = !statuses.is_empty() && statuses.iter().all(|status| status.exit().is_some());
        let init_runs =
            pod.status.init_container_statuses.iter().any(|status| status.state.running.is_some());
        let has_logs = pod.statuses().any(|status| status.state.running.is_some() || status.exit().is_some());
        let never_placed =
            pod.metadata.deletion_timestamp.is_some() && pod.spec.node_name.is_none() && !has_logs;
        let may_lack_a_volume = matches!(state, State::Initializing { .. })
            && !has_logs
            && pod.condition("PodReadyToStartContainers", "True").is_none();
        Self {
            state,
            stopped: pod.is_over() || (all_exited && !init_runs) || never_placed,
            winding_down: pod.is_over()
                || all_exited
                || pod.spec.active_deadline_seconds == Some(STOP_DEADLINE),
            has_logs,
            containers: containers(pod),
            node: pod.spec.node_name.clone(),
            out_of_memory: out_of_memory(pod).map(Box::new),
            deleting: pod.metadata.deletion_timestamp.is_some(),
            mounts: may_lack_a_volume.then(EventProbe::default),
        }
    }
}

fn containers(pod: &Pod) -> Arc<[Container]> {
    let describe = |(index, status): (usize, &ContainerStatus)| {
        let (running, exit) = (status.state.running.as_ref(), status.exit());
        Container {
            name: status.name.clone(),
            id: status.id.clone(),
            is_init: index < pod.status.init_container_statuses.len(),
            started_at: time(
                running.and_then(|it| it.started_at.as_ref()).or(exit.and_then(|it| it.started_at.as_ref())),
            ),
            finished_at: time(exit.and_then(|it| it.finished_at.as_ref())),
        }
    };
    pod.statuses().enumerate().map(describe).collect()
}

fn state(pod: &Pod, grace: StartGrace) -> State {
    let deciding = deciding_exit(pod);
    let exited_at = deciding.and_then(|(_, exit)| time(exit.finished_at.as_ref()));
    if let Some(lost) = disruption(pod, exited_at) {
        return lost;
    }
    let created_at = time(pod.metadata.creation_timestamp.as_ref()).unwrap_or_default();
    if let Some(overrun) = overrun(pod, exited_at) {
        return overrun;
    }
    if let Some((container, exit)) = deciding {
        return State::Ended {
            started_at: time(exit.started_at.as_ref()),
            at: exited_at.unwrap_or(created_at),
            exit_code: Some(exit.exit_code),
            outcome: outcome(pod, container, exit),
        };
    }
    let running_since =
        pod.primary().and_then(|primary| primary.state.running.as_ref()).map(|state| &state.started_at);
    match (pod.status.phase.as_str(), running_since) {
        ("Succeeded", _) => State::ended(created_at, Outcome::Succeeded),
        ("Failed", _) => {
            let why = explained(&pod.status.reason, &pod.status.message);
            let message = format!("Pod {} failed before its task ended: {why}", pod.metadata.name);
            State::Lost { at: None, cause: Cause::NODE_FAILURE, message }
        }
        (_, Some(since)) => State::Running { since: time(since.as_ref()).unwrap_or(created_at) },
        ("Running", _) if pod.primary().is_none() => State::Running { since: created_at },
        _ => pod.statuses().find_map(|status| blocked(status, grace)).unwrap_or_else(|| starting(pod)),
    }
}

fn out_of_memory(pod: &Pod) -> Option<(String, String)> {
    let (name, _) = deciding_exit(pod).filter(|(_, exit)| exit.reason.as_deref() == Some("OOMKilled"))?;
    let resources = &pod.container(name)?.resources;
    Some((name.to_owned(), resources.limits.get("memory").or(resources.requests.get("memory"))?.clone()))
}

/// The primary container's exit, or that of an init container which kept it from starting.
fn deciding_exit(pod: &Pod) -> Option<(&str, &ContainerStateTerminated)> {
    let is_sidecar = |status: &ContainerStatus| {
        pod.container(&status.name)
            .is_some_and(|container| container.restart_policy.as_deref() == Some("Always"))
    };
    let failed_init = pod.status.init_container_statuses.iter().filter(|status| !is_sidecar(status));
    let failed_init = failed_init.filter(|status| status.exit().is_some_and(|exit| exit.exit_code != 0));
    pod.primary()
        .into_iter()
        .chain(failed_init)
        .find_map(|status| Some((status.name.as_str(), status.exit()?)))
}

/// A killed container can exit 0, so the exit code counts only if it came before the disruption.
fn disruption(pod: &Pod, exited_at: Option<Timestamp>) -> Option<State> {
    let lost = |at, cause, what: &str| State::Lost {
        at,
        cause,
        message: format!("Pod {} {what}", pod.metadata.name),
    };
    if let Some(condition) = pod.condition("DisruptionTarget", "True") {
        let at = time(condition.last_transition_time.as_ref());
        let reason = condition.reason.as_deref().unwrap_or_default();
        let cause = match reason {
            "PreemptionByScheduler" => Cause::PREEMPTED,
            "DeletionByPodGC" | "DeletionByTaintManager" => Cause::NODE_FAILURE,
            _ => Cause::EVICTED,
        };
        let why = explained(reason, condition.message.as_deref().unwrap_or_default());
        let exited_first = exited_at.zip(at).is_some_and(|(exit, at)| exit < at);
        return (!exited_first).then(|| lost(at, cause, &format!("was disrupted: {why}")));
    }
    if pod.status.reason == "Evicted" {
        return Some(lost(None, Cause::EVICTED, &format!("was evicted: {}", pod.status.message)));
    }
    let grace = SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds);
    let requested = time(pod.metadata.deletion_timestamp.as_ref())?.checked_sub(grace).ok()?;
    let killed = exited_at.map_or(!pod.is_over(), |exit| exit > requested);
    killed.then(|| lost(Some(requested), Cause::DELETED, "was deleted before its task ended"))
}

/// The Pod's own `activeDeadlineSeconds` stopped it.
fn overrun(pod: &Pod, exited_at: Option<Timestamp>) -> Option<State> {
    let seconds = pod.spec.active_deadline_seconds.filter(|_| pod.status.reason == "DeadlineExceeded")?;
    let at = time(pod.status.start_time.as_ref())?.checked_add(SignedDuration::from_secs(seconds)).ok()?;
    // Our own stop sets a deadline in the past, and says nothing of an exit that preceded it.
    if exited_at.is_some_and(|exit| exit < at || seconds == STOP_DEADLINE) {
        return None;
    }
    let message = format!("still running after the Pod's activeDeadlineSeconds of {seconds}");
    let outcome = Outcome::Failed(Failure::task(code::TIMEOUT, message).with_reason(reason::TIMED_OUT));
    Some(State::ended(at, outcome))
}

fn outcome(pod: &Pod, container: &str, exit: &ContainerStateTerminated) -> Outcome {
    let (code, what) = match (exit.reason.as_deref(), exit.exit_code) {
        (Some("OOMKilled"), _) => {
            match pod.container(container).and_then(|spec| spec.resources.limits.get("memory")) {
                Some(limit) => ("OOMKilled", format!("was killed for exceeding its memory limit of {limit}")),
                None => (
                    "OOMKilled",
                    "was killed when its node ran out of memory; it has no memory limit".to_owned(),
                ),
            }
        }
        (_, 0) => return Outcome::Succeeded,
        (Some("StartError" | "ContainerCannotRun"), _) => ("StartError", "could not start".to_owned()),
        (_, code) => ("NonZeroExit", format!("exited with code {code}")),
    };
    let mut message = format!("container {container} {what}");
    if let Some(last_words) = exit.message.as_deref().map(str::trim).filter(|words| !words.is_empty()) {
        let _ = write!(message, ": {last_words}");
    }
    Outcome::Failed(Failure::task(code, message))
}

fn blocked(container: &ContainerStatus, grace: StartGrace) -> Option<State> {
    let waiting = container.state.waiting.as_ref()?;
    let (cause, grace, retryable) = match waiting.reason.as_deref()? {
        "InvalidImageName" => (Cause::INVALID_IMAGE_NAME, Duration::ZERO, false),
        "CreateContainerConfigError" => (Cause::MISSING_CONFIG, grace.missing_config, false),
        "CreateContainerError" => (Cause::CREATE_CONTAINER, grace.image_pull, true),
        // The kubelet alternates between these, which must not restart the grace period.
        "ErrImagePull"
        | "ImagePullBackOff"
        | "ErrImageNeverPull"
        | "ImageInspectError"
        | "RegistryUnavailable" => (Cause::IMAGE_PULL, grace.image_pull, true),
        _ => return None,
    };
    let message = format!(
        "container {} cannot start: {}",
        container.name,
        waiting.message.as_deref().unwrap_or(cause.0)
    );
    Some(State::Blocked { cause, message, grace, retryable })
}

fn starting(pod: &Pod) -> State {
    let name = &pod.metadata.name;
    if let Some(condition) = pod.condition("PodScheduled", "False") {
        let message =
            format!("Pod {name} cannot be scheduled: {}", condition.message.as_deref().unwrap_or_default());
        State::Queued { cause: Some(Cause::UNSCHEDULABLE), message }
    } else if pod.statuses().next().is_some() {
        State::Initializing { message: format!("Pod {name} is starting") }
    } else {
        State::Queued { cause: None, message: format!("Pod {name} was created") }
    }
}

fn explained(reason: &str, message: &str) -> String {
    match (reason, message) {
        ("", "") => "no reason was given".to_owned(),
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{reason}: {message}"),
    }
}

/// A runtime gives the epoch as the start of a container that never started.
fn time(time: Option<&Time>) -> Option<Timestamp> {
    time.map(|time| time.0).filter(|time| *time > Timestamp::UNIX_EPOCH)
}
