//! The state of a Job or another object, given its member Pods.

use std::time::Duration;

use taskaction_api::Timestamp;

use super::case::{crashed, evicted, queued};
use crate::{
    Cause, Failure, Fault, Outcome, Report, State, Verdict,
    members::{History, Member, Parent, combine},
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn parent(state: State) -> Parent {
    Parent {
        state,
        creates_no_pods: false,
        has_visible_pods: true,
        refusal: None,
        failed_pods: None,
    }
}

fn member(state: State) -> Member {
    let stopped = matches!(state, State::Ended { .. });
    let has_run = stopped || matches!(state, State::Running { .. });
    Member {
        name: "pod".to_owned(),
        state,
        stopped,
        has_run,
        looks_successful: false,
        start_step: None,
        is_primary: false,
        last_crash: None,
        result: None,
    }
}

fn running() -> State {
    State::Running { since: NOW }
}

fn cannot_pull() -> State {
    State::Blocked {
        cause: Cause::ImagePullBackOff,
        message: "no image".to_owned(),
        grace: Duration::ZERO,
        retryable: true,
    }
}

fn failed() -> State {
    State::ended(
        NOW,
        Outcome::Failed(Failure::task("WorkloadFailed", "Job a-0 failed.")),
    )
}

/// `earlier` are members that their controller has since deleted.
fn observe(parent: &Parent, earlier: &[Member], members: &[Member]) -> Report {
    let mut history = History::default();
    history.add(earlier, NOW);
    history.add(members, NOW);
    combine(parent, members, &history, NOW)
}

#[test]
fn an_outcome_never_proves_a_stop() {
    let exited = State::ended(NOW, crashed());
    for (creates_no_pods, pod, stopped) in [
        (true, running(), false),
        (false, exited.clone(), false),
        (true, exited, true),
    ] {
        let observed = observe(
            &Parent {
                creates_no_pods,
                ..parent(failed())
            },
            &[],
            &[member(pod)],
        );
        assert_eq!(observed.stopped, stopped);
    }
}

#[test]
fn a_member_that_cannot_start_blocks_the_workload_only_while_none_has_run() {
    let alone = observe(&parent(queued()), &[], &[member(cannot_pull())]);
    assert!(matches!(
        alone.state,
        State::Blocked {
            cause: Cause::ImagePullBackOff,
            ..
        }
    ));
    let later = observe(&parent(running()), &[member(running())], &[member(cannot_pull())]);
    assert_eq!(later.state, running());
    assert_eq!(
        later.obstacle,
        Some((Cause::ImagePullBackOff, "in Pod pod, no image".to_owned()))
    );
}

#[test]
fn a_failure_is_explained_by_a_member_even_after_it_is_deleted() {
    let state = observe(&parent(failed()), &[member(State::ended(NOW, crashed()))], &[]).state;
    let State::Ended {
        outcome: Outcome::Failed(failure),
        ..
    } = state
    else {
        panic!("{state:?}")
    };
    assert_eq!(failure.message, "Job a-0 failed; in Pod pod, exit 1");
    assert_eq!(
        (&*failure.code, failure.cause),
        ("WorkloadFailed", Some(Cause::Code("NonZeroExit")))
    );
}

#[test]
fn a_lost_member_makes_a_failure_a_loss_and_a_lost_primary_pod_makes_any_outcome_one() {
    let succeeded = State::ended(NOW, Outcome::Succeeded);
    for (outcome, is_primary, expected) in [
        (failed(), false, evicted()),
        (succeeded.clone(), false, succeeded.clone()),
        (succeeded, true, evicted()),
    ] {
        let observed = observe(
            &parent(outcome),
            &[Member {
                is_primary,
                ..member(evicted())
            }],
            &[],
        );
        assert_eq!(observed.state, expected);
    }
}

#[test]
fn only_a_denial_of_further_pods_ends_a_workload_whose_pods_run() {
    for (verdict, is_refused) in [
        (Verdict::Denied, true),
        (Verdict::Wait, false),
        (Verdict::System, false),
    ] {
        let job = Parent {
            refusal: Some(Fault::new(verdict, Cause::Quota, "no")),
            ..parent(running())
        };
        let observed = observe(&job, &[], &[member(running())]);
        assert_eq!(matches!(observed.state, State::Refused(_)), is_refused);
        assert_eq!(observed.obstacle.is_some(), !is_refused);
    }
}

#[test]
fn a_success_that_counts_a_killed_pod_is_a_loss() {
    let succeeded = State::ended(NOW, Outcome::Succeeded);
    for (failed_pods, expected) in [
        (Some(0), evicted()),
        (Some(1), succeeded.clone()),
        (None, succeeded.clone()),
    ] {
        let killed = Member {
            looks_successful: true,
            ..member(evicted())
        };
        let job = Parent {
            failed_pods,
            ..parent(succeeded.clone())
        };
        assert_eq!(observe(&job, &[killed], &[]).state, expected, "{failed_pods:?}");
    }
}

#[test]
fn a_kubelets_rejection_refuses_the_workload_only_while_no_member_has_run() {
    let rejected = State::Refused(Fault::new(Verdict::Denied, Cause::Kubelet, "forbidden sysctl"));
    assert_eq!(
        observe(&parent(failed()), &[member(rejected.clone())], &[]).state,
        rejected
    );
    assert_eq!(
        observe(&parent(running()), &[member(rejected)], &[member(running())]).state,
        running()
    );
}

#[test]
fn pods_that_succeed_before_their_controller_reports_a_start_do_not_send_it_back_to_the_queue() {
    let done = Member {
        looks_successful: true,
        ..member(State::ended(NOW, Outcome::Succeeded))
    };
    let unreported = parent(State::Queued {
        cause: None,
        message: String::new(),
    });
    assert!(matches!(
        observe(&unreported, &[], &[done]).state,
        State::Initializing { .. }
    ));
    assert!(matches!(
        observe(&unreported, &[], &[]).state,
        State::Queued { .. }
    ));
}

#[test]
fn an_object_that_fails_because_its_first_pod_was_denied_is_denied() {
    let after = |verdict, earlier: &[Member]| {
        let refusal = Some(Fault::new(verdict, Cause::Webhook, "no"));
        observe(
            &Parent {
                refusal,
                ..parent(failed())
            },
            earlier,
            &[],
        )
        .state
    };
    assert!(matches!(after(Verdict::Denied, &[]), State::Refused(_)));
    assert!(matches!(
        after(Verdict::Denied, &[member(running())]),
        State::Ended { .. }
    ));
    assert!(matches!(after(Verdict::Wait, &[]), State::Ended { .. }));
}
