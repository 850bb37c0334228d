//! What is stopped and released, and when an action needs a finalizer.

use super::action::{Action, crashed, evicted};
use crate::{
    Cleanup, DeletionPolicy, Limits, Observation, Report, Run, State, current_run,
    reconcile::{ActionView, Elsewhere, WorkloadView, cleanup_due, needs_live_read},
    stop::{StopProgress, StopStep},
};

impl Action {
    fn view(&self) -> ActionView<'_> {
        let (subject, policy, status) = (&self.subject, &self.policy, Some(&self.status));
        ActionView { subject, policy, status, deleted_at: None, is_orphaning: false }
    }

    fn current_run(&self) -> Run {
        current_run(&self.subject, &self.status, &self.policy, self.now)
    }
}

fn live(run: &Run, deletion_policy: DeletionPolicy) -> WorkloadView<'_> {
    WorkloadView {
        uid: "pod",
        action_uid: "",
        run,
        stopped: false,
        needs_abort: true,
        needs_finalize: true,
        deletion_policy,
    }
}

fn steps(Cleanup { stop, release, remove }: Cleanup) -> String {
    let steps = [(stop, "stop"), (release, "release"), (remove, "remove")];
    steps.into_iter().filter_map(|(is_due, step)| is_due.then_some(step)).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_workload_is_released_only_once_status_has_left_it() {
    let mut action = Action::running(Limits::default());
    let first = action.current_run();
    let due = |action: &Action| {
        steps(cleanup_due(Some(&action.view()), &live(&first, DeletionPolicy::Collected), action.now))
    };
    assert_eq!(due(&action), "");
    action.see(evicted());
    assert_eq!(due(&action), "stop");
    action.observe(Observation::Absent);
    assert_eq!(due(&action), "stop release");
}

#[test]
fn an_object_with_another_uid_than_the_recorded_one_is_never_stopped() {
    let mut action = Action::running(Limits::default());
    let run = action.current_run();
    action.status.attempt_history[0].uid = Some("the one that we created".to_owned());
    action.observe(Observation::Seen(Report {
        stopped: false,
        ..Report::new(State::ended(action.now, crashed()))
    }));
    assert_eq!(
        steps(cleanup_due(Some(&action.view()), &live(&run, DeletionPolicy::Collected), action.now)),
        "release"
    );
}

#[test]
fn a_workload_without_an_action_is_cleaned_up_by_its_deletion_policy_after_a_live_read() {
    let action = Action::default();
    for (policy, expected) in [
        (DeletionPolicy::Collected, "stop release"),
        (DeletionPolicy::Ours, "release remove"),
        (DeletionPolicy::Disowned, "release"),
    ] {
        let run = action.current_run();
        assert_eq!(steps(cleanup_due(None, &live(&run, policy), action.now)), expected);
        assert!(needs_live_read(None, &live(&run, policy)));
    }
}

#[test]
fn stopping_escalates_from_asking_to_deleting() {
    for (progress, step) in [
        (StopProgress::Live { can_ask: true }, Some(StopStep::Ask)),
        (StopProgress::Live { can_ask: false }, Some(StopStep::Delete)),
        (StopProgress::Asked { is_overdue: false }, None),
        (StopProgress::Asked { is_overdue: true }, Some(StopStep::Delete)),
        (StopProgress::Deleting, None),
        (StopProgress::Stopped, None),
    ] {
        assert_eq!(progress.next_step(), step);
    }
}

#[test]
fn a_deleted_action_waits_for_workloads_elsewhere_for_a_minute() {
    let mut action = Action::running(Limits::default());
    let (deleted_at, anywhere) = (Some(action.now), Elsewhere { may_launch: true, may_have_workloads: true });
    assert!(!action.view().needs_workloads_finalizer(Elsewhere::default(), action.now));
    for (seconds, is_needed) in [(59, true), (1, false)] {
        action.pass(seconds);
        assert_eq!(
            ActionView { deleted_at, ..action.view() }.needs_workloads_finalizer(anywhere, action.now),
            is_needed
        );
    }
}
