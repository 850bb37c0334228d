//! Replays what a real kubelet wrote. The scenarios in `on_a_node::kubelet` capture these files, and
//! `tests/interop/test_kueue.py` those with what Kueue 0.19.2 wrote. `rebooted` and `rejected-later-*` are
//! from `kubectl get --watch`, under the faults of `on_many_nodes::kubelets`. `stranded` and
//! `exit-told-after-reboot` are from the history that the soak on real nodes keeps.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use taskaction_lifecycle::State;

use super::summarize;
use crate::{
    events::EventSummary,
    pod::{StartGrace, starting::is_about_the_start, view::PodView},
};

const CASES: &[(&str, &str)] = &[
    ("broken-helper", "succeeded"),
    ("crashing-sidecar", "blocked CrashLoopBackOff"),
    ("deadline", "failed Timeout"),
    ("deleted-then-exited", "lost Deleted"),
    ("exit-told-after-reboot", "succeeded"),
    ("exited-then-deleted", "succeeded"),
    ("full-container", "failed StorageLimitExceeded"),
    ("full-volume", "failed StorageLimitExceeded"),
    ("gated", "queued Gated"),
    ("init-failed", "failed NonZeroExit"),
    ("init-oom", "failed OOMKilled"),
    ("kueue-gated", "queued Gated"),
    ("kueue-preempted", "lost Requeued"),
    ("late-secret", "initializing PullingImage"),
    ("liveness", "failed ProbeFailed"),
    ("no-host-path", "blocked FailedMount"),
    ("no-room", "lost NodeFailure"),
    ("no-sandbox", "blocked PodSetup"),
    ("no-scheduler", "queued"),
    ("other-node", "lost NodeFailure"),
    ("other-os", "refused Kubelet"),
    ("pod-oom", "failed OOMKilled"),
    ("post-start", "failed PostStartHookFailed"),
    ("preempted-exit-143", "lost Preempted"),
    ("preempted-exit-zero", "lost Preempted"),
    ("rebooted", "lost NodeFailure"),
    ("rejected-later-exit-143", "lost NodeFailure"),
    ("rejected-later-exit-zero", "lost NodeFailure"),
    ("rejected-later-on-1.30", "lost NodeFailure"),
    ("second-pull", "blocked ImagePullBackOff"),
    ("slow-init", "initializing InitContainer"),
    ("slow-sidecar", "initializing InitContainer"),
    ("startup", "failed ProbeFailed"),
    ("stranded", "lost NodeFailure"),
    ("sysctl", "refused Kubelet"),
];

/// The verdict on one version, and whether it ends the workload.
fn evaluate(pod: &Value, events: &[EventSummary]) -> (String, bool) {
    let view = PodView::new(
        &serde_json::from_value(pod.clone()).unwrap(),
        StartGrace::default(),
    );
    let latest = events
        .iter()
        .rfind(|event| view.start_events.is_some() && is_about_the_start(&event.reason));
    let suspects = &view.details().may_have_been_killed;
    let (state, step) = if matches!(view.state(None), State::Ended { .. }) && !suspects.is_empty() {
        (
            crate::pod::silent_kill::apply(view.state(None), suspects, events),
            None,
        )
    } else {
        view.progress(None, latest, StartGrace::default())
    };
    let summary = format!("{} {}", summarize(&state), step.map_or("", |step| step.name()));
    (
        summary.trim().to_owned(),
        matches!(
            state,
            State::Ended { .. } | State::Lost { .. } | State::Refused(_)
        ),
    )
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/pod/tests/captured")
}

/// Each version is judged by itself, as it is by an operator that starts at that moment.
fn judge_each_version(name: &str) -> Vec<(String, bool)> {
    let text = fs::read_to_string(folder().join(format!("{name}.jsonl"))).unwrap();
    let objects = text
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (pods, events): (Vec<_>, Vec<_>) = objects.partition(|object| object["kind"] == "Pod");
    let events = events
        .into_iter()
        .filter_map(|event| EventSummary::of(serde_json::from_value(event).unwrap()));
    let events = EventSummary::in_order(events.collect());
    pods.iter().map(|pod| evaluate(pod, &events)).collect()
}

#[test]
fn the_last_version_gets_the_verdict_and_no_earlier_one_gets_another_end() {
    assert_eq!(fs::read_dir(folder()).unwrap().count(), CASES.len());
    for (name, expected) in CASES {
        let verdicts = judge_each_version(name);
        assert_eq!(verdicts.last().unwrap().0, *expected, "{name}");
        assert!(
            verdicts
                .iter()
                .all(|(verdict, is_an_end)| !is_an_end || verdict == expected),
            "{name}: {verdicts:?}"
        );
    }
}

/// The kubelet shows it as terminated and as backing off by turns.
#[test]
fn a_crashing_sidecar_stays_blocked_between_its_restarts() {
    let mut verdicts = judge_each_version("crashing-sidecar");
    verdicts.dedup();
    assert_eq!(
        verdicts
            .iter()
            .filter(|(verdict, _)| verdict.starts_with("blocked"))
            .count(),
        1,
        "{verdicts:?}"
    );
}
