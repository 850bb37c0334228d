//! What is stopped, released and deleted, and when an action needs a finalizer.

use std::time::Duration;

use taskaction_api::WORKLOADS_FINALIZER;

use super::case::{Case, crashed, evicted};
use crate::{
    Cleanup, DeletionPolicy, Effect, Limits, Observation, Origin, Outcome, Report, Run, Snapshot, State,
    TargetChoice, Workload, current_run, decide, stop::StopProgress,
};

impl Case {
    fn snapshot(&self, workloads: &[Workload]) -> Snapshot {
        Snapshot {
            now: self.now,
            action: Some(self.action.clone()),
            status: Some(self.status.clone()),
            workloads: workloads.to_vec(),
            ..Snapshot::default()
        }
    }

    fn live_workload(&self, deletion_policy: DeletionPolicy) -> Workload {
        Workload {
            uid: "pod".to_owned(),
            origin: Origin::Launched {
                action_uid: self.action.uid.clone(),
                deletion_policy,
            },
            run: current_run(&self.action, &self.status, &self.policy, self.now),
            needs_abort: true,
            needs_finalize: true,
            ..Workload::default()
        }
    }
}

fn steps(snapshot: &Snapshot) -> String {
    let Some(Effect::CleanUp(due)) = decide(snapshot).effects.into_iter().next() else {
        return String::new();
    };
    let Cleanup {
        stop,
        release,
        remove,
        ..
    } = due[0].1;
    let steps = [(stop, "stop"), (release, "release"), (remove, "remove")];
    steps
        .into_iter()
        .filter_map(|(is_due, step)| is_due.then_some(step))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_workload_is_released_only_once_status_has_left_it() {
    let mut case = Case::running(Limits::default());
    let first = [case.live_workload(DeletionPolicy::Collected)];
    assert_eq!(steps(&case.snapshot(&first)), "");
    case.see(evicted());
    assert_eq!(steps(&case.snapshot(&first)), "stop");
    case.observe(Observation::Absent);
    assert_eq!(steps(&case.snapshot(&first)), "stop release");
}

#[test]
fn a_copy_or_an_object_with_another_uid_than_the_recorded_one_is_only_released() {
    for policy in [DeletionPolicy::Collected, DeletionPolicy::Ours] {
        let mut case = Case::running(Limits::default());
        let impostor = case.live_workload(policy);
        let copy = Workload {
            origin: Origin::Copied,
            run: Run::default(),
            ..impostor.clone()
        };
        case.status.attempt_history[0].uid = Some("the one that we created".to_owned());
        case.observe(Observation::Seen(Report {
            stopped: false,
            ..Report::new(State::ended(case.now, crashed()))
        }));
        assert_eq!(
            [impostor, copy].map(|workload| steps(&case.snapshot(&[workload]))),
            ["release"; 2]
        );
    }
}

#[test]
fn a_workload_without_an_action_is_cleaned_up_by_its_deletion_policy_after_a_live_read() {
    for (policy, expected) in [
        (DeletionPolicy::Collected, "stop release"),
        (DeletionPolicy::Ours, "release remove"),
        (DeletionPolicy::Disowned, "release"),
    ] {
        let cached = Snapshot {
            workloads: vec![Case::default().live_workload(policy)],
            ..Snapshot::default()
        };
        assert_eq!(decide(&cached).effects, [Effect::ReadAction]);
        assert_eq!(
            steps(&Snapshot {
                is_live: true,
                ..cached
            }),
            expected
        );
    }
}

#[test]
fn one_plan_stores_an_end_and_then_stops_its_workload_and_the_actions_that_it_started() {
    let case = Case::running(Limits::default());
    let mut snapshot = case.snapshot(&[case.live_workload(DeletionPolicy::Collected)]);
    snapshot.begin();
    snapshot.answer(
        Observation::Seen(Report::new(State::ended(case.now, crashed()))),
        case.now,
    );
    let effects = decide(&snapshot).effects;
    let [
        Effect::WriteStatus(write),
        Effect::CleanUp(due),
        Effect::DeleteChildren,
        Effect::FollowUp { .. },
    ] = &effects[..]
    else {
        panic!("{effects:?}")
    };
    assert_eq!(write.status.reason(), "PermanentFailure");
    assert_eq!(
        due,
        &[(
            0,
            Cleanup {
                set_suspended: None,
                stop: true,
                release: true,
                remove: false
            }
        )]
    );
}

#[test]
fn a_finished_action_is_deleted_after_its_ttl() {
    let mut case = Case::limited(Limits {
        ttl: Some(Duration::from_mins(1)),
        ..Limits::default()
    });
    case.end(Outcome::Succeeded);
    let finished = decide(&case.snapshot(&[]));
    assert!(!finished.effects.contains(&Effect::DeleteAction));
    assert_eq!(finished.wake_in, Some(Duration::from_secs(61)));
    case.pass(61);
    assert!(
        decide(&case.snapshot(&[]))
            .effects
            .contains(&Effect::DeleteAction)
    );
}

#[test]
fn stopping_escalates_from_asking_to_deleting() {
    for (progress, step) in [
        (StopProgress::Live { can_ask: true }, true),
        (StopProgress::Live { can_ask: false }, true),
        (StopProgress::Stopping { is_overdue: false }, false),
        (StopProgress::Stopping { is_overdue: true }, true),
        (StopProgress::Stopped, false),
    ] {
        assert_eq!(progress.needs_request(), step);
    }
}

#[test]
fn only_an_action_that_may_launch_elsewhere_gets_a_finalizer_and_before_anything_else() {
    for (target, is_needed) in [("local", false), ("east", true)] {
        let mut case = Case::default();
        case.action.targets = vec![TargetChoice {
            name: target.to_owned(),
            unschedulable_after: None,
        }];
        let mut snapshot = Snapshot {
            targets_elsewhere: [("east".to_owned(), true)].into(),
            ..case.snapshot(&[])
        };
        snapshot.begin();
        assert_eq!(
            decide(&snapshot).effects == [Effect::AddFinalizers(vec![WORKLOADS_FINALIZER])],
            is_needed
        );
    }
}

#[test]
fn a_deleted_action_waits_for_workloads_elsewhere_for_a_minute() {
    let mut case = Case::running(Limits::default());
    case.action.deleted_at = Some(case.now);
    case.action.finalizers = vec![WORKLOADS_FINALIZER.to_owned()];
    case.status.target = Some("east".to_owned());
    for (seconds, is_watched, waits) in [(0, true, false), (59, false, true), (1, false, false)] {
        case.pass(seconds);
        let snapshot = Snapshot {
            targets_elsewhere: [("east".to_owned(), is_watched)].into(),
            ..case.snapshot(&[])
        };
        let effects = decide(&snapshot).effects;
        assert!(
            matches!(effects[..], [Effect::FollowUp { awaits_workloads, .. }] if awaits_workloads == waits),
            "{effects:?}"
        );
    }
}
