//! The ways in which a Pod is over for its task.
//!
//! A killed container can exit with any code, 0 included. So whatever shows that the Pod was killed is
//! looked at before the exit is.

use k8s_openapi::jiff::SignedDuration;
use taskaction_api::{Timestamp, reason};
use taskaction_lifecycle::{Cause, Failure, Fault, Outcome, State, Verdict, code};

use super::{
    exit::Exit,
    wire::{Pod, is_invented, time},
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

/// How much earlier than its eviction a Pod must have exited, by two clocks, for us to believe that order.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// `None` while the task may still run.
pub fn state(pod: &Pod, exit: Option<Exit<'_>>) -> Option<State> {
    by_a_restarted_kubelet(pod, exit)
        .or_else(|| by_the_kubelet(pod))
        .or_else(|| by_a_delete(pod, exit))
        .or_else(|| by_its_deadline(pod, exit))
        .or_else(|| exit.map(Exit::to_state))
        .or_else(|| by_its_phase(pod))
        .or_else(|| {
            let what =
                "cannot start: its node lost its sandbox, as in a reboot, and makes no second one for it";
            is_stranded(pod).then(|| lost(pod, Cause::NodeFailure, what))
        })
}

/// Under `restartPolicy: Never` a kubelet does not replace the sandbox of a Pod that has had any container. Nor does it
/// fail one that has yet to start, so that stays `Pending` for ever.
pub fn is_stranded(pod: &Pod) -> bool {
    pod.status.phase == "Pending"
        && pod.spec.restart_policy.as_deref() == Some("Never")
        && pod.metadata.deletion_timestamp.is_none()
        && pod.condition("PodReadyToStartContainers", "False").is_some()
        && pod.statuses().any(|status| !status.id.is_empty())
        // After a restart a kubelet reports exits first, and the phase that follows from them later.
        && pod.status.container_statuses.iter().any(|status| !status.has_started())
        && pod.statuses().all(|status| status.state.running.is_none())
}

/// Whether the exit is known to be the task's own: the kubelet had not been told to stop the Pod.
pub fn exited_unasked(pod: &Pod, exit: Exit<'_>) -> bool {
    !has_met_our_deadline(pod)
        && (pod.metadata.deletion_timestamp.is_none() || exited_before_the_delete(pod, exit))
}

/// Whether this version shows that the containers, which have all exited, did so before their kubelet knew of any delete.
/// The version with the final phase may no longer show that.
pub fn has_exited_undisturbed(pod: &Pod) -> bool {
    let started_at = pod
        .statuses()
        .filter_map(|status| time(status.exit()?.started_at.as_ref()))
        .max();
    pod.metadata.deletion_timestamp.is_none() || is_unaware_of_the_delete(pod, started_at)
}

/// The end of a Pod that seems to be lost to a delete, if an earlier version [`has_exited_undisturbed`].
pub fn apart_from_the_delete(pod: &Pod, exit: Exit<'_>) -> Option<State> {
    (!has_met_our_deadline(pod)).then(|| by_its_deadline(pod, Some(exit)).unwrap_or_else(|| exit.to_state()))
}

fn has_met_our_deadline(pod: &Pod) -> bool {
    pod.spec.active_deadline_seconds == Some(STOP_DEADLINE)
        && (pod.status.reason == "DeadlineExceeded"
            || !pod.is_over()
            || pod.status.observed_generation >= Some(pod.metadata.generation))
}

/// A delete raises the generation, so the status shows whether the kubelet knew of it.
fn is_unaware_of_the_delete(pod: &Pod, started_at: Option<Timestamp>) -> bool {
    // A node that returns may start a Pod from old news, and learn of its eviction in the same moment.
    let started_late = pod
        .since("DisruptionTarget", "True")
        .is_some_and(|at| started_at > Some(at));
    !started_late
        && pod
            .status
            .observed_generation
            .is_some_and(|seen| seen < pod.metadata.generation)
}

fn exited_before_the_delete(pod: &Pod, exit: Exit<'_>) -> bool {
    // The observed generation is missing before Kubernetes 1.34, and a kubelet that restarts overwrites it.
    let by_time = || {
        let evicted_at = pod.since("DisruptionTarget", "True")?;
        // A node cannot take up a Pod before it is bound, so this shows a clock that is behind.
        let lag = pod
            .since("PodScheduled", "True")?
            .duration_since(time(pod.status.start_time.as_ref())?);
        let was_deleted_earlier = time(pod.metadata.deletion_timestamp.as_ref())? < evicted_at;
        let lead = evicted_at.duration_since(exit.finished_at()?);
        Some(!was_deleted_earlier && lead > lag.max(SignedDuration::ZERO) + CLOCK_MARGIN)
    };
    is_unaware_of_the_delete(pod, exit.started_at()) || by_time() == Some(true)
}

/// A kubelet that starts admits its running Pods again, and kills those that it rejects. It gives a reason only if
/// they then exit with an error. But it also wipes their status, so their first conditions are younger than their exit.
fn by_a_restarted_kubelet(pod: &Pod, exit: Option<Exit<'_>>) -> Option<State> {
    let exit = exit?;
    let rewritten_at = pod
        .since("Initialized", "True")
        .min(pod.since("PodScheduled", "True"));
    let was_wiped =
        exit.started_at().is_some() && rewritten_at > exit.started_at() && rewritten_at >= exit.finished_at();
    let has_reason = pod.status.message.starts_with("Pod was rejected");
    (was_wiped || has_reason).then(|| {
        let why = explained(&pod.status.reason, &pod.status.message);
        lost(
            pod,
            Cause::NodeFailure,
            &format!("was killed by a kubelet that restarted and no longer admits it: {why}"),
        )
    })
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
pub fn by_a_delete(pod: &Pod, exit: Option<Exit<'_>>) -> Option<State> {
    let has_exited = exit.is_some() || pod.status.phase == "Succeeded";
    let condition = pod.condition("DisruptionTarget", "True");
    let by_kueue = pod.condition("TerminationTarget", "True");
    let was_killed = match (pod.metadata.deletion_timestamp.is_some(), has_exited) {
        (true, true) if exit.is_some_and(|exit| exited_before_the_delete(pod, exit)) => false,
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
            let is_forgotten = pod
                .statuses()
                .any(|it| it.state.terminated.as_ref().is_some_and(is_invented));
            let why = match pod.status.reason.as_str() {
                "" if is_forgotten => "its node has lost its containers, as in a reboot".to_owned(),
                reason => explained(reason, &pod.status.message),
            };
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
    let deleted_at = || {
        let grace = SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds);
        time(pod.metadata.deletion_timestamp.as_ref())?
            .checked_sub(grace)
            .ok()
    };
    let exited_at = || time(pod.primary()?.state.terminated.as_ref()?.finished_at.as_ref());
    let at = pod
        .since("DisruptionTarget", "True")
        .or_else(|| deleted_at().into_iter().chain(exited_at()).min());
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
