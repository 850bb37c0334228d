//! A workload of several Pods that has run: its finished shards, and the times when none of its Pods runs.

use std::time::Duration;

use taskaction_api::Concurrency;

use super::case::{Case, evicted};
use crate::{Cause, Fault, Limits, Observation, Report, State, TargetChoice, Verdict, current_run};

fn half_done(state: State) -> Report {
    Report {
        has_finished_shards: true,
        can_suspend: true,
        uid: Some("job".to_owned()),
        ..Report::new(state)
    }
}

fn waiting_for(cause: Cause) -> Observation {
    let state = State::Queued {
        cause: Some(cause),
        message: "why".to_owned(),
    };
    Observation::Seen(Report {
        is_idle: true,
        ..half_done(state)
    })
}

#[test]
fn finished_shards_run_again_only_by_a_retry() {
    for (retries, ending) in [(0, ("PermanentFailure", "ProgressLost")), (1, ("Queued", ""))] {
        let mut case = Case::running(Limits {
            retries,
            ..Limits::usual()
        });
        case.observe(Observation::Seen(half_done(evicted())));
        assert_eq!(
            (case.ending(), case.status.attempts, case.status.relaunches),
            (ending, 1 + retries, 0)
        );
        assert!(
            case.status.message().contains("finished shards"),
            "{}",
            case.status.message()
        );
    }
}

#[test]
fn the_queue_timeout_runs_whenever_no_pod_does_and_no_target_takes_over_finished_shards() {
    for cause in [Cause::Suspended, Cause::Unschedulable] {
        let mut case = Case::running(Limits {
            queue_timeout: Some(Duration::from_mins(1)),
            ..Limits::usual()
        });
        let choice = |name: &str| TargetChoice {
            name: name.to_owned(),
            unschedulable_after: Some(Duration::ZERO),
        };
        case.action.targets = vec![choice("local"), choice("east")];
        case.pass(3600);
        for (seconds, ending) in [
            (0, ("Queued", "")),
            (59, ("Queued", "")),
            (1, ("TimedOut", "QueueTimeout")),
        ] {
            case.pass(seconds);
            case.observe(waiting_for(cause));
            assert_eq!((case.ending(), case.status.targets_tried.len()), (ending, 0));
        }
    }
}

#[test]
fn a_suspension_keeps_the_workload_which_resumes_once_it_has_a_slot() {
    let mut case = Case::running(Limits {
        queue_timeout: Some(Duration::from_mins(1)),
        ..Limits::usual()
    });
    case.action.concurrency = Some(Concurrency {
        key: "k".to_owned(),
        limit: 1,
    });
    for (suspend, has_slot, is_suspended) in [
        (true, false, true),
        (true, true, true),
        (false, false, true),
        (false, true, false),
    ] {
        (case.action.suspend, case.has_slot) = (suspend, has_slot);
        case.pass(3600);
        case.observe(waiting_for(Cause::Suspended));
        let [record] = &case.status.attempt_history[..] else {
            panic!("{:?}", case.status)
        };
        assert_eq!(
            (record.suspended, case.status.admitted, &record.finished_at),
            (is_suspended, !is_suspended, &None)
        );
    }
}

#[test]
fn a_workload_that_gives_up_at_a_full_quota_is_replaced_at_no_cost() {
    let mut case = Case::limited(Limits::usual());
    let refused = State::Refused(Fault::new(Verdict::Wait, Cause::Quota, "exceeded quota"));
    for (launch, pause) in [(1, 10), (2, 20)] {
        case.observe(Observation::Seen(Report {
            stopped: true,
            winding_down: true,
            ..Report::new(refused.clone())
        }));
        assert_eq!(case.status.waiting.as_ref().unwrap().cause, "Quota");
        assert_eq!(case.sit_out_pause(), pause);
        assert_eq!(
            current_run(&case.action, &case.status, &case.policy, case.now).launch,
            launch
        );
    }
    assert_eq!(
        [
            case.status.attempts,
            case.status.system_failures,
            case.status.relaunches
        ],
        [1, 0, 0]
    );
}
