//! Why a Pod's task has not started yet. Some of that shows in its status, and some only in its Events.

use std::time::Duration;

use k8s_openapi::api::core::v1::ContainerStateTerminated;
use taskaction_lifecycle::{Cause, State};

use super::{
    StartGrace,
    exit::{describe, last_words},
    wire::{ContainerStatus, Pod},
};
use crate::events::EventSummary;

/// The state, and for [`State::Initializing`] what the Pod is busy with.
pub type StateAndStep = (State, Option<Cause>);

/// Only `queueTimeout` ends the wait.
const NO_GRACE_LIMIT: Duration = Duration::MAX;

const VOLUME_EVENTS: [&str; 3] = ["FailedMount", "FailedAttachVolume", "FailedMapVolume"];
const SETUP_EVENTS: [&str; 4] = [
    "FailedCreatePodSandBox",
    "NetworkNotReady",
    "FailedCreatePodContainer",
    "FailedPrepareDynamicResources",
];
const CLAIM_EVENT: &str = "FailedResourceClaimCreation";
/// Each of these shows that an earlier problem or image pull is over.
const PROGRESS_EVENTS: [&str; 7] = [
    "SuccessfulAttachVolume",
    "Pulling",
    "Pulled",
    "Failed",
    "BackOff",
    "Created",
    "Started",
];

/// Words with which the kubelet says that it could not ask the API server for a Secret or ConfigMap.
const FETCH_FAILURES: [&str; 8] = [
    "failed to sync",
    "not registered",
    "no relationship found between node",
    "dial tcp",
    "context deadline exceeded",
    "connection reset",
    "the server is currently unable",
    "etcdserver:",
];

pub fn progress(pod: &Pod, grace: StartGrace) -> StateAndStep {
    let name = &pod.metadata.name;
    let running_init = pod
        .status
        .init_container_statuses
        .iter()
        .rfind(|status| status.state.running.is_some());
    let state = if let Some(blocked) = blocked(pod, grace) {
        blocked
    } else if let Some(status) = running_init {
        let what = if pod.is_sidecar(&status.name) {
            "starting"
        } else {
            "running"
        };
        let message = format!(
            "Pod {name} is starting: its {} is {what}",
            describe(pod, &status.name)
        );
        return (State::Initializing { message }, Some(Cause::InitContainer));
    } else if pod.statuses().next().is_some() && pod.condition("PodScheduled", "False").is_none() {
        State::Initializing {
            message: format!("Pod {name} is starting"),
        }
    } else {
        unscheduled(pod)
    };
    (state, None)
}

fn unscheduled(pod: &Pod) -> State {
    let name = &pod.metadata.name;
    let gates: Vec<_> = pod
        .spec
        .scheduling_gates
        .iter()
        .map(|gate| gate.name.as_str())
        .collect();
    // Once the gates are gone, their condition stays until the scheduler has looked at the Pod.
    let refusal = pod
        .condition("PodScheduled", "False")
        .filter(|it| it.reason.as_deref() != Some("SchedulingGated"));
    let (cause, message) = match refusal {
        _ if !gates.is_empty() => (
            Some(Cause::Gated),
            format!("Pod {name} is held by its schedulingGates: {}", gates.join(", ")),
        ),
        Some(refusal) => (
            Some(Cause::Unschedulable),
            format!(
                "Pod {name} cannot be scheduled: {}",
                refusal.message.as_deref().unwrap_or_default()
            ),
        ),
        None => (None, format!("Pod {name} was created")),
    };
    State::Queued { cause, message }
}

/// A [`State::Blocked`] for the first container that the kubelet cannot start.
pub fn blocked(pod: &Pod, grace: StartGrace) -> Option<State> {
    pod.statuses()
        .find_map(|status| blocked_container(pod, status, grace))
}

/// While the primary container runs, another that cannot start fails nothing. Once it has exited, the Pod's end depends
/// on those that it awaits.
pub fn blocked_after_the_primary(pod: &Pod, grace: StartGrace) -> Option<State> {
    pod.final_exit(pod.primary()?)?;
    pod.awaited()
        .find_map(|status| blocked_container(pod, status, grace))
}

fn blocked_container(pod: &Pod, status: &ContainerStatus, grace: StartGrace) -> Option<State> {
    // Between its restarts a sidecar shows by turns as terminated, as backing off, and as running until its startup probe.
    let last_exit = status
        .state
        .terminated
        .as_ref()
        .or(status.last_state.terminated.as_ref());
    let is_starting_sidecar =
        pod.is_sidecar(&status.name) && pod.status.phase == "Pending" && status.started != Some(true);
    if let Some(exit) = last_exit.filter(|exit| exit.exit_code != 0 && is_starting_sidecar) {
        return Some(State::Blocked {
            cause: Cause::CrashLoopBackOff,
            message: format!(
                "{} cannot start: {}",
                describe(pod, &status.name),
                keeps_exiting(exit)
            ),
            grace: NO_GRACE_LIMIT,
            retryable: true,
        });
    }
    let waiting = status.state.waiting.as_ref()?;
    let mut why = waiting.message.clone().or(waiting.reason.clone())?;
    let (cause, grace, retryable) = match waiting.reason.as_deref()? {
        "InvalidImageName" => (Cause::InvalidImageName, Duration::ZERO, false),
        "CreateContainerConfigError" if FETCH_FAILURES.iter().any(|words| why.contains(words)) => {
            (Cause::ConfigUnavailable, grace.missing_config, false)
        }
        "CreateContainerConfigError" => (Cause::CreateContainerConfigError, grace.missing_config, false),
        "CreateContainerError" | "PreCreateHookError" | "PreStartHookError" | "RunContainerError" => {
            (Cause::CreateContainerError, grace.image_pull, true)
        }
        // The kubelet alternates between these, which must not restart the grace period.
        "ErrImagePull"
        | "ImagePullBackOff"
        | "ErrImageNeverPull"
        | "ImageInspectError"
        | "RegistryUnavailable"
        | "SignatureValidationFailed" => (Cause::ImagePullBackOff, grace.image_pull, true),
        "CrashLoopBackOff" => {
            if let Some(exit) = &status.last_state.terminated {
                why = keeps_exiting(exit);
            }
            (Cause::CrashLoopBackOff, NO_GRACE_LIMIT, true)
        }
        _ => return None,
    };
    Some(State::Blocked {
        cause,
        message: format!("{} cannot start: {why}", describe(pod, &status.name)),
        grace,
        retryable,
    })
}

fn keeps_exiting(exit: &ContainerStateTerminated) -> String {
    format!(
        "it keeps exiting, last with code {}{}",
        exit.exit_code,
        last_words(exit)
    )
}

/// Whether an Event with this reason tells how the start of a Pod is going.
pub fn is_about_the_start(reason: &str) -> bool {
    reason == CLAIM_EVENT
        || VOLUME_EVENTS.contains(&reason)
        || SETUP_EVENTS.contains(&reason)
        || PROGRESS_EVENTS.contains(&reason)
}

/// `progress`, corrected by the latest Event that [`is_about_the_start`]. Only the latest counts, because
/// nothing marks an earlier problem as solved.
pub fn with_event(
    progress: StateAndStep,
    event: &EventSummary,
    has_sandbox: bool,
    grace: StartGrace,
) -> StateAndStep {
    let blocked = |cause, grace| {
        (
            State::Blocked {
                cause,
                message: event.message.clone(),
                grace,
                retryable: false,
            },
            None,
        )
    };
    match (progress, event.reason.as_str()) {
        // The waiting reason stays as it is during the next pull, which may be slow and still succeed.
        (
            (
                State::Blocked {
                    cause: cause @ Cause::ImagePullBackOff,
                    message,
                    retryable,
                    ..
                },
                _,
            ),
            "Pulling",
        ) => (
            State::Blocked {
                cause,
                message,
                grace: NO_GRACE_LIMIT,
                retryable,
            },
            None,
        ),
        ((State::Initializing { message }, _), "Pulling") => {
            let container = event.container.as_deref().unwrap_or_default();
            (
                State::Initializing {
                    message: format!("{message}: container {container}: {}", event.message),
                },
                Some(Cause::PullingImage),
            )
        }
        ((State::Initializing { .. }, _), reason) if !has_sandbox && VOLUME_EVENTS.contains(&reason) => {
            // Any other volume, such as a disk that is still attaching, may only be slow.
            let is_missing = [": secret \"", ": configmap \"", "non-existent "]
                .iter()
                .any(|sign| event.message.contains(sign));
            blocked(
                Cause::FailedMount,
                if is_missing {
                    grace.missing_config
                } else {
                    NO_GRACE_LIMIT
                },
            )
        }
        ((State::Initializing { .. }, _), reason) if !has_sandbox && SETUP_EVENTS.contains(&reason) => {
            blocked(Cause::PodSetup, NO_GRACE_LIMIT)
        }
        // The scheduler says nothing of a Pod until it has its claims.
        ((State::Queued { cause: None, .. }, _), CLAIM_EVENT) => {
            let is_missing = event.message.ends_with("not found");
            blocked(
                Cause::FailedResourceClaim,
                if is_missing {
                    grace.missing_config
                } else {
                    NO_GRACE_LIMIT
                },
            )
        }
        (progress, _) => progress,
    }
}
