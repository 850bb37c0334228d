//! The state of a Job or another object, given its member Pods.

mod tally;

use std::time::Duration;

use proptest::prelude::*;
use taskaction_api::Timestamp;

use super::case::queued;
use crate::{
    Cause, Failure, Fault, Outcome, Report, Run, State, Verdict,
    members::{Blame, Member, Needs, Parent, Primary, Reading, SuccessBasis, SuccessRule, Tally, combine},
};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1000 + second).unwrap()
}

fn running() -> State {
    State::Running { since: at(0) }
}

fn succeeded() -> State {
    State::ended(at(50), Outcome::Succeeded)
}

fn failed() -> State {
    State::ended(
        at(50),
        Outcome::Failed(Failure::task("WorkloadFailed", "Job a-0 failed.")),
    )
}

fn exited(code: i32, second: i64) -> State {
    let outcome = Outcome::Failed(Failure::task("NonZeroExit", format!("exit {code}")));
    State::Ended {
        started_at: None,
        at: at(second),
        exit_code: Some(code),
        outcome,
    }
}

fn lost(cause: Cause, second: i64) -> State {
    State::Lost {
        at: Some(at(second)),
        cause,
        message: "lost".to_owned(),
    }
}

fn cannot_pull() -> State {
    State::Blocked {
        cause: Cause::ImagePullBackOff,
        message: "no image".to_owned(),
        grace: Duration::ZERO,
        retryable: true,
    }
}

/// An object whose controller treats its Pods as a Job's does.
fn parent(state: State) -> Parent {
    let reading = Reading {
        runs_with_its_pods: true,
        keeps_its_pods: true,
        ..Reading::default()
    };
    Parent {
        state,
        creates_no_pods: false,
        has_visible_pods: true,
        refusal: None,
        reading,
    }
}

fn reading(state: State, edit: impl FnOnce(&mut Reading)) -> Parent {
    let mut parent = parent(state);
    edit(&mut parent.reading);
    parent
}

fn pod(name: &str, state: State) -> Member {
    Member {
        uid: name.to_owned(),
        created_at: at(0),
        ..Member::new(name, state)
    }
}

fn counted(edit: impl FnOnce(&mut Tally)) -> SuccessBasis {
    let mut tally = Tally {
        succeeded: 1,
        awaits_deleted_pods: true,
        ..Tally::default()
    };
    edit(&mut tally);
    SuccessBasis::Counts(Box::new(tally))
}

fn created(second: i64, member: Member) -> Member {
    Member {
        created_at: at(second),
        ..member
    }
}

/// Each of the `earlier` sets of Pods is seen while the object runs. Only what status would keep is carried on.
fn observe(parent: &Parent, earlier: &[&[Member]], members: &[Member]) -> Report {
    let mut run = Run {
        started_at: Some(at(0)),
        ..Run::default()
    };
    let before = Parent {
        state: running(),
        ..parent.clone()
    };
    for members in earlier {
        let report = combine(&before, members, &run, at(500));
        (run.members, run.pods_started) = (report.members, report.pods_started);
    }
    combine(parent, members, &run, at(500))
}

fn verdict(report: &Report) -> String {
    match &report.state {
        State::Lost { cause, .. } => format!("lost {cause}"),
        State::Ended {
            outcome: Outcome::Succeeded,
            ..
        } => "succeeded".to_owned(),
        State::Ended {
            exit_code: Some(code),
            ..
        } => format!("exit {code}"),
        State::Ended { .. } => "failed".to_owned(),
        State::Running { .. } => "running".to_owned(),
        State::Refused(fault) => format!("refused {}", fault.verdict.as_str()),
        State::Blocked { cause, .. } => format!("blocked {cause}"),
        State::Initializing { .. } => "initializing".to_owned(),
        _ => "queued".to_owned(),
    }
}

#[test]
fn an_outcome_never_proves_a_stop() {
    for (creates_no_pods, state, stopped) in [
        (true, running(), false),
        (false, exited(1, 9), false),
        (true, exited(1, 9), true),
    ] {
        let job = Parent {
            creates_no_pods,
            ..parent(failed())
        };
        assert_eq!(observe(&job, &[], &[pod("a", state)]).stopped, stopped);
    }
}

#[test]
fn a_member_that_cannot_start_blocks_the_workload_whenever_none_runs() {
    let (blocked, runs) = (pod("a", cannot_pull()), pod("b", running()));
    let alone = observe(
        &parent(running()),
        &[std::slice::from_ref(&runs)],
        std::slice::from_ref(&blocked),
    );
    assert_eq!(
        (verdict(&alone).as_str(), alone.is_idle),
        ("blocked ImagePullBackOff", true)
    );
    let beside = observe(&parent(running()), &[], &[blocked, runs]);
    assert_eq!((verdict(&beside).as_str(), beside.is_idle), ("running", false));
    assert_eq!(
        beside.obstacle,
        Some((Cause::ImagePullBackOff, "in Pod a, no image".to_owned()))
    );
}

#[test]
fn pods_that_only_wait_for_a_peer_which_cannot_start_are_idle() {
    let (blocked, runs, done) = (
        pod("a", cannot_pull()),
        pod("b", running()),
        pod("c", succeeded()),
    );
    let blocked_later = created(60, blocked.clone());
    for (needs, members, is_idle) in [
        (Needs::AnyPod, vec![&runs, &blocked], false),
        (Needs::EveryPod, vec![&runs, &runs], false),
        (Needs::EveryPod, vec![&runs, &runs, &blocked], true),
        (Needs::EveryPod, vec![&runs, &blocked, &done], false),
        (Needs::EveryPod, vec![&runs, &blocked_later, &done], true),
        (Needs::AtLeast(2), vec![&runs], false),
        (Needs::AtLeast(2), vec![&runs, &blocked], true),
        (Needs::AtLeast(2), vec![&runs, &runs, &blocked], false),
    ] {
        let members: Vec<_> = members.into_iter().cloned().collect();
        let report = observe(&reading(running(), |it| it.needs = needs), &[], &members);
        assert_eq!(
            (verdict(&report).as_str(), report.is_idle),
            ("running", is_idle),
            "{needs:?} {members:?}"
        );
    }
}

#[test]
fn it_runs_with_its_first_pod_unless_its_pods_form_a_cluster() {
    for (runs_with_its_pods, expected) in [(true, "running"), (false, "initializing")] {
        let object = reading(queued(), |it| it.runs_with_its_pods = runs_with_its_pods);
        assert_eq!(verdict(&observe(&object, &[], &[pod("a", running())])), expected);
    }
    assert_eq!(
        verdict(&observe(&parent(queued()), &[], &[pod("a", succeeded())])),
        "initializing"
    );
    assert_eq!(verdict(&observe(&parent(queued()), &[], &[])), "queued");
}

#[test]
fn a_failure_is_explained_by_a_member_even_after_it_is_deleted() {
    let state = observe(&parent(failed()), &[&[pod("a", exited(1, 9))]], &[]).state;
    let State::Ended {
        outcome: Outcome::Failed(failure),
        ..
    } = state
    else {
        panic!("{state:?}")
    };
    assert_eq!(failure.message, "Job a-0 failed; in Pod a, exit 1");
    assert_eq!(
        (&*failure.code, failure.cause),
        ("WorkloadFailed", Some(Cause::Code("NonZeroExit")))
    );
}

#[test]
fn the_first_cause_of_the_latest_trouble_stands() {
    let evicted = || pod("a", lost(Cause::Evicted, 10));
    let deleted = |second| pod("a", lost(Cause::Deleted, second));
    let peer = |second| pod("b", exited(1, second));
    let silent = Member {
        is_out_of_reach: true,
        ..pod("a", running())
    };
    for (why, earlier, now, expected) in [
        (
            "a peer of an evicted Pod",
            vec![evicted()],
            vec![peer(11)],
            "lost Evicted",
        ),
        (
            "a peer that hung for long first",
            vec![evicted()],
            vec![peer(400)],
            "lost Evicted",
        ),
        (
            "a peer that noticed before Kubernetes did",
            vec![peer(5)],
            vec![evicted(), peer(5)],
            "lost Evicted",
        ),
        (
            "a peer of a silent node",
            vec![],
            vec![silent, peer(5)],
            "lost NodeFailure",
        ),
        (
            "a peer of a deleted Pod",
            vec![deleted(10)],
            vec![peer(10)],
            "lost Deleted",
        ),
        (
            "the controller's own delete",
            vec![peer(9)],
            vec![deleted(10), peer(9)],
            "exit 1",
        ),
        (
            "the same, seen late",
            vec![],
            vec![deleted(10), peer(9)],
            "exit 1",
        ),
        (
            "a loss that was made good",
            vec![evicted()],
            vec![created(12, pod("c", succeeded())), peer(60)],
            "exit 1",
        ),
        (
            "two Pods of one try",
            vec![peer(9)],
            vec![pod("c", exited(2, 10))],
            "exit 1",
        ),
        (
            "a later try",
            vec![peer(9)],
            vec![created(10, pod("c", exited(2, 12)))],
            "exit 2",
        ),
    ] {
        assert_eq!(
            verdict(&observe(&parent(failed()), &[&earlier], &now)),
            expected,
            "{why}"
        );
    }
}

#[test]
fn a_delete_that_turns_out_to_be_a_suspension_is_forgotten() {
    let suspended = parent(State::Queued {
        cause: Some(Cause::Suspended),
        message: String::new(),
    });
    assert_eq!(
        observe(&suspended, &[&[pod("a", lost(Cause::Deleted, 10))]], &[]).members,
        None
    );
}

#[test]
fn what_the_object_blames_counts() {
    let evicted = [pod("a", lost(Cause::Evicted, 10))];
    let peer = [pod("b", exited(1, 11))];
    for (blame, members, expected) in [
        (Blame::Itself, &evicted[..], "failed"),
        (Blame::FailedPod, &[], "lost Deleted"),
        (Blame::FailedPod, &peer, "exit 1"),
        (Blame::MissingPod, &peer, "lost Deleted"),
        (Blame::Unknown, &[], "failed"),
    ] {
        assert_eq!(
            verdict(&observe(&reading(failed(), |it| it.blame = blame), &[], members)),
            expected,
            "{blame:?}"
        );
    }
}

#[test]
fn a_failure_waits_until_a_silent_node_would_have_been_noticed() {
    let on = |node: &str, member| Member {
        node: Some(node.to_owned()),
        ..member
    };
    for (node, second, expected) in [
        ("two", 100, "running"),
        ("two", 111, "exit 1"),
        ("one", 100, "exit 1"),
    ] {
        let members = [on("one", pod("a", exited(1, 49))), on(node, pod("b", running()))];
        assert_eq!(
            verdict(&combine(&parent(failed()), &members, &Run::default(), at(second))),
            expected
        );
    }
}

#[test]
fn a_workload_ends_with_its_primary_pod() {
    use Primary::{GivesOutcome, HoldsTheJob};
    for (role, object, later, expected) in [
        (
            GivesOutcome,
            succeeded(),
            Some(lost(Cause::Deleted, 9)),
            "lost Deleted",
        ),
        (GivesOutcome, running(), None, "lost Deleted"),
        (GivesOutcome, running(), Some(exited(1, 9)), "running"),
        (HoldsTheJob, running(), Some(exited(137, 9)), "exit 137"),
        (HoldsTheJob, running(), Some(exited(137, -9)), "running"),
        (
            HoldsTheJob,
            running(),
            Some(lost(Cause::Evicted, 9)),
            "lost Evicted",
        ),
        (
            HoldsTheJob,
            succeeded(),
            Some(lost(Cause::Deleted, 9)),
            "succeeded",
        ),
        (HoldsTheJob, succeeded(), None, "succeeded"),
    ] {
        let primary = |state| Member {
            primary: Some(role),
            ..pod("a", state)
        };
        let members: Vec<_> = later.map(primary).into_iter().collect();
        assert_eq!(
            verdict(&observe(&parent(object), &[&[primary(running())]], &members)),
            expected,
            "{role:?} {members:?}"
        );
    }
}

#[test]
fn only_a_denial_of_further_pods_ends_a_workload_whose_pods_run() {
    for (refusal, expected) in [
        (Verdict::Denied, "refused denied"),
        (Verdict::Wait, "running"),
        (Verdict::System, "running"),
    ] {
        let job = Parent {
            refusal: Some(Fault::new(refusal, Cause::Quota, "no")),
            ..parent(running())
        };
        let observed = observe(&job, &[], &[pod("a", running())]);
        assert_eq!(
            (verdict(&observed).as_str(), observed.obstacle.is_some()),
            (expected, expected == "running")
        );
    }
}

#[test]
fn a_refusal_explains_a_failure_only_while_no_member_has_run() {
    let rejected = [pod(
        "a",
        State::Refused(Fault::new(Verdict::Denied, Cause::Kubelet, "forbidden sysctl")),
    )];
    let ran: &[&[Member]] = &[&[pod("b", running())]];
    assert_eq!(
        verdict(&observe(&parent(failed()), &[], &rejected)),
        "refused denied"
    );
    assert_eq!(verdict(&observe(&parent(running()), ran, &rejected)), "running");
    let gave_up = Parent {
        refusal: Some(Fault::new(Verdict::Wait, Cause::Quota, "no")),
        ..parent(failed())
    };
    assert_eq!(verdict(&observe(&gave_up, &[], &[])), "refused wait");
    assert_eq!(verdict(&observe(&gave_up, ran, &[])), "failed");
}

fn any_member() -> impl Strategy<Value = (State, i64, bool)> {
    let state = prop_oneof![
        Just(running()),
        Just(succeeded()),
        (1..3, 0..20_i64).prop_map(|(code, second)| exited(code, second)),
        (
            prop::sample::select(&[Cause::Evicted, Cause::Deleted][..]),
            0..20_i64
        )
            .prop_map(|(cause, second)| lost(cause, second)),
    ];
    (state, 0..20_i64, any::<bool>())
}

proptest! {
    #![proptest_config(super::seeded())]

    /// Otherwise each reconcile would write status, and so cause the next.
    #[test]
    fn the_same_pods_teach_nothing_new_a_second_time(drawn in prop::collection::vec(any_member(), 0..6)) {
        let describe = |(index, (state, second, looks_successful))| {
            created(second, Member { looks_successful, ..pod(&format!("job-{index}-a"), state) })
        };
        let members: Vec<_> = drawn.into_iter().enumerate().map(describe).collect();
        let job = reading(running(), |it| it.success = counted(|_| {}));
        prop_assert_eq!(observe(&job, &[], &members).members, observe(&job, &[&members], &members).members);
    }
}
