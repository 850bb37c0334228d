//! The ways in which a Pod is over for its task.
//!
//! A killed container can exit with any code, 0 included. So whatever shows that the Pod was killed is
//! looked at before the exit is.

use k8s_openapi::jiff::SignedDuration;
use taskaction_api::reason;
use taskaction_lifecycle::{Cause, Failure, Fault, Outcome, State, Verdict, code};

use super::{
    exit::Exit,
    wire::{Pod, time},
};
use crate::kinds::STOP_DEADLINE;

/// The reasons for which a kubelet rejects a Pod because of its spec, and not for want of room.
const LASTING_REJECTIONS: [&str; 7] = [
    "AppArmor",
    "InitContainerRestartPolicyForbidden",
    "PodLevelResourcesNotSupported",
    "PodOSNotSupported",
    "PodOSSelectorNodeLabelDoesNotMatch",
    "SupplementalGroupsPolicyNotSupported",
    "SysctlForbidden",
];

/// The kubelet evicts a Pod that exceeds its own storage limits with the same reason as one that it evicts
/// under node pressure. Only these words tell them apart.
const OWN_STORAGE_LIMITS: [&str; 3] = [
    "Usage of EmptyDir volume",
    "Pod ephemeral local storage usage exceeds",
    "exceeded its local ephemeral storage limit",
];

/// The reasons for which Kueue stops a Pod that has done nothing wrong. Any other, such as running for longer
/// than its queue allows, could recur for ever, and so counts as an eviction.
const BACK_IN_THE_QUEUE: [&str; 3] = [
    "WorkloadEvictedDueToPreempted",
    "WorkloadEvictedDueToClusterQueueStopped",
    "WorkloadEvictedDueToLocalQueueStopped",
];

/// `None` while the task may still run.
pub fn state(pod: &Pod, exit: Option<Exit<'_>>) -> Option<State> {
    by_the_kubelet(pod)
        .or_else(|| by_a_delete(pod, exit.is_some() || pod.status.phase == "Succeeded"))
        .or_else(|| by_its_deadline(pod, exit))
        .or_else(|| exit.map(Exit::to_state))
        .or_else(|| by_its_phase(pod))
}

/// The kubelet evicted, pre-empted or rejected the Pod, or stopped it because the node was shutting down.
fn by_the_kubelet(pod: &Pod) -> Option<State> {
    let name = &pod.metadata.name;
    let reason = pod.status.reason.as_str();
    let message = pod.status.message.trim();
    let condition = pod
        .condition("DisruptionTarget", "True")
        .filter(|it| it.reason.as_deref() == Some("TerminationByKubelet"));
    // If the containers exit 0, the phase becomes Succeeded and the reason is dropped. The condition stays.
    let message = condition
        .and_then(|it| it.message.as_deref())
        .filter(|_| message.is_empty())
        .unwrap_or(message);
    let (cause, what) = match reason {
        "Evicted" if let Some(failure) = storage_failure(name, message) => {
            let exited_at = pod
                .primary()
                .and_then(|primary| time(primary.exit()?.finished_at.as_ref()));
            return Some(State::ended(
                exited_at.unwrap_or(pod.created_at()),
                Outcome::Failed(failure),
            ));
        }
        _ if LASTING_REJECTIONS.contains(&reason) => {
            let message = format!("the kubelet rejected Pod {name} ({reason}): {message}");
            return Some(State::Refused(Fault::new(
                Verdict::Denied,
                Cause::Kubelet,
                message,
            )));
        }
        "Preempting" => (Cause::Preempted, "was pre-empted"),
        "Terminated" | "NodeShutdown" | "Shutdown" => (Cause::NodeFailure, "was stopped with its node"),
        _ if reason != "Evicted" && condition.is_none() => return None,
        _ if message.contains("preempted") => (Cause::Preempted, "was pre-empted"),
        _ if message.contains("node shutdown") => (Cause::NodeFailure, "was stopped with its node"),
        _ => (Cause::Evicted, "was evicted"),
    };
    Some(lost(pod, cause, &format!("{what}: {}", explained("", message))))
}

/// The task's own failure, if this message of an eviction is about the Pod's own storage limits.
pub fn storage_failure(pod: &str, message: &str) -> Option<Failure> {
    OWN_STORAGE_LIMITS
        .iter()
        .any(|words| message.contains(words))
        .then(|| {
            Failure::task(
                "StorageLimitExceeded",
                format!("Pod {pod} exceeded its own storage limit: {}", message.trim()),
            )
        })
}

/// The Pod was deleted before its task ended. Evictions through the API, the scheduler's pre-emption and
/// the cleanup after a dead node all add the condition `DisruptionTarget`, and then delete the Pod.
fn by_a_delete(pod: &Pod, has_exited: bool) -> Option<State> {
    let condition = pod.condition("DisruptionTarget", "True");
    let by_kueue = pod.condition("TerminationTarget", "True");
    let was_killed = match (pod.metadata.deletion_timestamp.is_some(), has_exited) {
        // A delete raises the generation, so the status shows whether the kubelet knew of it.
        (true, true) if let Some(observed) = pod.status.observed_generation => {
            observed >= pod.metadata.generation
        }
        (true, _) => condition.or(by_kueue).is_some() || !pod.is_over(),
        // The delete may never come: the condition is then taken back.
        (false, _) => condition.is_some() && pod.is_over() && !has_exited,
    };
    if let Some(by_kueue) = by_kueue.filter(|_| was_killed) {
        let [reason, message] =
            [&by_kueue.reason, &by_kueue.message].map(|it| it.as_deref().unwrap_or_default());
        let cause = if BACK_IN_THE_QUEUE.contains(&reason) {
            Cause::Requeued
        } else {
            Cause::Evicted
        };
        return Some(lost(
            pod,
            cause,
            &format!("was stopped by Kueue: {}", explained(reason, message)),
        ));
    }
    let Some(condition) = condition.filter(|_| was_killed) else {
        return was_killed.then(|| lost(pod, Cause::Deleted, "was deleted before its task ended"));
    };
    let reason = condition.reason.as_deref().unwrap_or_default();
    let cause = match reason {
        "PreemptionByScheduler" => Cause::Preempted,
        "DeletionByPodGC" | "DeletionByTaintManager" => Cause::NodeFailure,
        _ => Cause::Evicted,
    };
    Some(lost(
        pod,
        cause,
        &format!(
            "was disrupted: {}",
            explained(reason, condition.message.as_deref().unwrap_or_default())
        ),
    ))
}

/// The Pod's own `activeDeadlineSeconds` stopped it. Both times here are from the node's clock.
fn by_its_deadline(pod: &Pod, exit: Option<Exit<'_>>) -> Option<State> {
    let seconds = pod
        .spec
        .active_deadline_seconds
        .filter(|_| pod.status.reason == "DeadlineExceeded")?;
    let at = time(pod.status.start_time.as_ref())?
        .checked_add(SignedDuration::from_secs(seconds))
        .ok()?;
    // Our own stop patches in a deadline in the past, which says nothing of an exit that preceded it.
    let is_our_stop = seconds == STOP_DEADLINE && pod.metadata.generation != 1;
    if exit
        .and_then(Exit::finished_at)
        .is_some_and(|exited_at| exited_at < at || is_our_stop)
    {
        return None;
    }
    let message = format!("still running after the Pod's activeDeadlineSeconds of {seconds}");
    let outcome = Outcome::Failed(Failure::task(code::TIMEOUT, message).with_reason(reason::TIMED_OUT));
    Some(State::ended(at, outcome))
}

/// The phase is final though no container has an exit, as when a node had no room for the Pod.
fn by_its_phase(pod: &Pod) -> Option<State> {
    match pod.status.phase.as_str() {
        "Succeeded" => Some(State::ended(pod.created_at(), Outcome::Succeeded)),
        "Failed" => {
            let why = explained(&pod.status.reason, &pod.status.message);
            Some(lost(
                pod,
                Cause::NodeFailure,
                &format!("failed before its task ended: {why}"),
            ))
        }
        _ => None,
    }
}

fn lost(pod: &Pod, cause: Cause, what: &str) -> State {
    let at = pod
        .condition("DisruptionTarget", "True")
        .and_then(|it| time(it.last_transition_time.as_ref()));
    State::Lost {
        at,
        cause,
        message: format!("Pod {} {what}", pod.metadata.name),
    }
}

fn explained(reason: &str, message: &str) -> String {
    match (reason, message) {
        ("", "") => "no reason was given".to_owned(),
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{reason}: {message}"),
    }
}
