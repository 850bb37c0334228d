//! What a Pod's status means for its task.

use std::{fmt::Write, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::ContainerStateTerminated, apimachinery::pkg::apis::meta::v1::Time, jiff::SignedDuration,
};
use taskaction_api::{Timestamp, reason};
use taskaction_cluster::RawObject;
use taskaction_lifecycle::{Cause, Failure, Outcome, State, code};
use tokio::time::Instant;

use super::{
    MemoryGrowth, StartGrace,
    wire::{ContainerStatus, Pod},
};
use crate::{Container, kinds::STOP_DEADLINE, kubernetes::EventProbe};

/// What the cache keeps of a Pod, whether it is a workload or a member of one.
pub struct PodView {
    state: State,
    /// None of its containers is running or can start.
    pub stopped: bool,
    /// If it is stopping without being deleted: when its termination grace period ends.
    pub stops_by: Option<Instant>,
    pub containers: Arc<[Container]>,
    /// Its primary container has started.
    pub has_run: bool,
    pub has_logs: bool,
    pub node: Option<String>,
    pub created_at: Timestamp,
    /// The latest failure of a container that the kubelet restarts.
    last_crash: Option<Box<State>>,
    /// The container that was OOM-killed, and the memory that it had.
    out_of_memory: Option<Box<(String, String)>>,
    /// Present while the Pod may be waiting for a volume, which only its Events would show.
    pub mounts: Option<EventProbe>,
}

impl PodView {
    pub fn read(object: &RawObject, grace: StartGrace) -> Self {
        Self::new(&Pod::read(object), grace)
    }

    pub fn new(pod: &Pod, grace: StartGrace) -> Self {
        let state = state(pod, grace);
        let statuses = &pod.status.container_statuses;
        // The phase lags behind the containers. The kubelet stops native sidecars by itself.
        let all_exited = !statuses.is_empty()
            && statuses.iter().all(|status| status.exit().is_some())
            && !pod.may_restart();
        let init_runs =
            pod.status.init_container_statuses.iter().any(|status| status.state.running.is_some());
        let has_started = |status: &ContainerStatus| {
            status.state.running.is_some()
                || status.exit().is_some()
                || status.last_state.terminated.is_some()
        };
        let has_logs = pod.statuses().any(has_started);
        let never_scheduled =
            pod.metadata.deletion_timestamp.is_some() && pod.spec.node_name.is_none() && !has_logs;
        let may_lack_a_volume = matches!(state, State::Initializing { .. })
            && !has_logs
            && pod.condition("PodReadyToStartContainers", "True").is_none();
        let is_stopping = all_exited || pod.spec.active_deadline_seconds == Some(STOP_DEADLINE);
        let termination_grace =
            Duration::from_secs(pod.spec.termination_grace_period_seconds.min(u32::MAX.into()));
        let crash = last_crash(pod);
        Self {
            state,
            stopped: pod.is_over() || (all_exited && !init_runs) || never_scheduled,
            stops_by: is_stopping.then(|| Instant::now() + termination_grace),
            has_run: pod.primary().is_some_and(has_started),
            has_logs,
            containers: containers(pod),
            node: pod.spec.node_name.clone(),
            created_at: time(pod.metadata.creation_timestamp.as_ref()).unwrap_or_default(),
            last_crash: crash.map(|(container, exit)| Box::new(ended(pod, container, exit))),
            out_of_memory: deciding_exit(pod)
                .or(crash)
                .and_then(|(name, exit)| out_of_memory(pod, name, exit))
                .map(Box::new),
            mounts: may_lack_a_volume.then(EventProbe::default),
        }
    }

    /// Its state. After an OOM kill, the failure also says how much memory the next attempt should get.
    pub fn state(&self, growth: Option<&MemoryGrowth>) -> State {
        self.with_memory_request(self.state.clone(), growth)
    }

    pub fn last_crash(&self, growth: Option<&MemoryGrowth>) -> Option<State> {
        self.last_crash.clone().map(|crash| self.with_memory_request(*crash, growth))
    }

    fn with_memory_request(&self, mut state: State, growth: Option<&MemoryGrowth>) -> State {
        if let (State::Ended { outcome: Outcome::Failed(failure), .. }, Some((container, had))) =
            (&mut state, self.out_of_memory.as_deref())
        {
            failure.needs_memory =
                growth.and_then(|growth| growth.after(had)).map(|size| (container.clone(), size));
        }
        state
    }

    /// What we saw first stands. A Pod that was being killed may show no trace of that once it has exited
    /// 0, and a Pod that had ended is not lost when it is deleted later.
    pub fn inherit(&mut self, earlier: &Self) {
        let first_stands = match (&earlier.state, &self.state) {
            (State::Ended { .. }, _) => true,
            (State::Lost { at: Some(lost), .. }, State::Ended { at, .. }) => at >= lost,
            _ => false,
        };
        if first_stands {
            self.state = earlier.state.clone();
        }
        self.stops_by = self.stops_by.and(earlier.stops_by).or(self.stops_by);
        if let (Some(probe), Some(earlier)) = (&mut self.mounts, &earlier.mounts) {
            *probe = earlier.clone();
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
        return ended(pod, container, exit);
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

fn ended(pod: &Pod, container: &str, exit: &ContainerStateTerminated) -> State {
    State::Ended {
        started_at: time(exit.started_at.as_ref()),
        at: time(exit.finished_at.as_ref().or(pod.metadata.creation_timestamp.as_ref())).unwrap_or_default(),
        exit_code: Some(exit.exit_code),
        outcome: outcome(pod, container, exit),
    }
}

fn last_crash(pod: &Pod) -> Option<(&str, &ContainerStateTerminated)> {
    let mut restarted = pod.statuses().filter(|status| pod.may_restart() && !pod.is_sidecar(&status.name));
    restarted.find_map(|status| {
        // A container that is stopped because its Pod is being deleted has not crashed.
        let current = status.exit().filter(|_| pod.metadata.deletion_timestamp.is_none());
        let exit = current.or(status.last_state.terminated.as_ref())?;
        (exit.exit_code != 0).then_some((status.name.as_str(), exit))
    })
}

fn out_of_memory(pod: &Pod, name: &str, exit: &ContainerStateTerminated) -> Option<(String, String)> {
    exit.reason.as_deref().filter(|reason| *reason == "OOMKilled")?;
    let resources = &pod.container(name)?.resources;
    Some((name.to_owned(), resources.limits.get("memory").or(resources.requests.get("memory"))?.clone()))
}

/// The primary container's exit, or that of an init container which kept it from starting.
fn deciding_exit(pod: &Pod) -> Option<(&str, &ContainerStateTerminated)> {
    let failed_init =
        pod.status.init_container_statuses.iter().filter(|status| !pod.is_sidecar(&status.name));
    let failed_init = failed_init.filter(|status| status.exit().is_some_and(|exit| exit.exit_code != 0));
    pod.primary()
        .into_iter()
        .chain(failed_init)
        .find_map(|status| Some((status.name.as_str(), pod.final_exit(status)?)))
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
