//! Kills that leave no trace in a Pod's status, and show only in its Events.
//!
//! A container that fails a probe or its postStart hook has only an exit code, which can be 0. A Pod that
//! exceeds its own storage limit loses the reason `Evicted` if its containers then exit 0.

use taskaction_lifecycle::{Failure, Outcome, State};

use super::{ending::storage_failure, wire::Pod};
use crate::events::EventSummary;

/// The reasons of the Events that tell of one.
pub const REASONS: [&str; 4] = ["Evicted", "FailedPostStartHook", "Killing", "Unhealthy"];

/// Whether the Pod's spec allows such a kill of this container. Only then are its Events listed.
pub fn is_possible(pod: &Pod, container: &str) -> bool {
    let has_probe = pod.container(container).is_some_and(|spec| {
        spec.liveness_probe.is_some() || spec.startup_probe.is_some() || spec.lifecycle.post_start.is_some()
    });
    // A volume in memory cannot grow past its limit.
    let mut volumes = pod
        .spec
        .volumes
        .iter()
        .filter_map(|volume| volume.empty_dir.as_ref());
    let has_storage_limit = volumes
        .any(|it| it.size_limit.is_some() && it.medium.as_deref() != Some("Memory"))
        || pod
            .spec
            .containers
            .iter()
            .chain(&pod.spec.init_containers)
            .any(|it| it.resources.limits.contains_key("ephemeral-storage"));
    has_probe || (has_storage_limit && pod.status.phase != "Failed")
}

/// The state of a Pod whose `containers` have exited, given the Pod's Events.
pub fn apply(mut state: State, containers: &[String], events: &[EventSummary]) -> State {
    let eviction = events
        .iter()
        .filter(|event| event.reason == "Evicted")
        .find_map(|event| storage_failure(&event.object, &event.message));
    if let (State::Ended { outcome, .. }, Some(failure)) = (
        &mut state,
        eviction.or_else(|| containers.iter().find_map(|name| failed_check(name, events))),
    ) {
        *outcome = Outcome::Failed(failure);
    }
    state
}

fn failed_check(container: &str, events: &[EventSummary]) -> Option<Failure> {
    let with_reason = |reason| {
        events
            .iter()
            .rev()
            .filter(move |it| it.reason == reason && it.container.as_deref() == Some(container))
    };
    if with_reason("FailedPostStartHook").next().is_some() {
        return Some(Failure::task(
            "PostStartHookFailed",
            format!("container {container} was killed because its postStart hook failed"),
        ));
    }
    // The Event of the kill names the probe only if another container goes on running.
    with_reason("Killing").next()?;
    let probe = with_reason("Unhealthy")
        .find(|it| it.message.starts_with("Liveness") || it.message.starts_with("Startup"))?;
    Some(Failure::task(
        "ProbeFailed",
        format!(
            "container {container} was killed: {}",
            probe.message.trim_end_matches([':', ' ', '\n'])
        ),
    ))
}
