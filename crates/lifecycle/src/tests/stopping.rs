//! Between the end that we recorded and the workload's stop, and the limits on relaunches.

use std::time::Duration;

use super::case::{Case, crashed, evicted};
use crate::{Cause, Limits, Observation, Outcome, Report, State, StopRequest, after, current_run};

fn spent(case: &Case) -> [i32; 2] {
    [case.status.attempts, case.status.relaunches]
}

#[test]
fn an_end_that_came_first_overrules_the_stop() {
    let evict: fn(&mut Case) = |case| drop(case.see(evicted()));
    let suspend: fn(&mut Case) = |case| {
        case.action.suspend = true;
        case.run();
    };
    let time_out: fn(&mut Case) = |case| {
        case.pass(61);
        case.run();
    };
    for (stop, is_own_end, outcome, reason, expected) in [
        (evict, true, Outcome::Succeeded, "Completed", [1, 0]),
        (evict, true, crashed(), "Queued", [2, 0]),
        (evict, false, Outcome::Succeeded, "Queued", [1, 1]),
        (suspend, true, Outcome::Succeeded, "Completed", [1, 0]),
        (suspend, false, Outcome::Succeeded, "Queued", [1, 0]),
        (time_out, true, Outcome::Succeeded, "Completed", [1, 0]),
        (time_out, true, crashed(), "Queued", [2, 0]),
    ] {
        let mut case = Case::running(Limits {
            retries: 1,
            timeout: Some(Duration::from_mins(1)),
            ..Limits::usual()
        });
        stop(&mut case);
        let report = Report {
            is_own_end,
            ..Report::new(State::ended(case.now, outcome))
        };
        case.observe(Observation::Seen(report));
        assert_eq!((case.status.reason(), spent(&case)), (reason, expected));
    }
}

#[test]
fn a_node_is_blamed_only_for_the_time_after_the_grace_period() {
    let half_an_hour = StopRequest::Sent {
        grace_ends_at: after(Case::default().now, Duration::from_mins(30)),
    };
    for (stop_request, minutes, cause) in [
        (StopRequest::Unknown, 15, Cause::NodeFailure),
        (half_an_hour, 45, Cause::NodeFailure),
        (StopRequest::NotSent, 24 * 60 + 15, Cause::PreviousWorkload),
    ] {
        let mut case = Case::running(Limits::usual());
        let still_there = Observation::Seen(Report {
            stop_request,
            ..Report::new(evicted())
        });
        case.observe(still_there.clone());
        case.pass(minutes * 60 - 1);
        let wake_at = case.observe(still_there.clone()).wake_at;
        case.pass(1);
        assert_eq!((case.status.is_final(), wake_at), (false, Some(case.now)));
        case.observe(still_there);
        let error = case.status.error_state.unwrap();
        assert_eq!(
            (error.code.as_str(), error.cause.as_deref()),
            ("WorkloadUnconfirmed", Some(cause.name()))
        );
    }
}

fn lose_on(case: &mut Case, node: &str) {
    case.run();
    case.observe(Observation::Seen(Report {
        stopped: true,
        node: Some(node.to_owned()),
        ..Report::new(evicted())
    }));
}

#[test]
fn the_next_workload_avoids_the_nodes_that_lost_one() {
    let mut case = Case::limited(Limits::usual());
    for node in ["b", "a", "b"] {
        lose_on(&mut case, node);
    }
    assert_eq!(
        current_run(&case.action, &case.status, &case.policy, case.now).nodes_to_avoid,
        ["a", "b"]
    );
}

#[test]
fn an_action_sets_its_own_relaunches_up_to_the_ceiling() {
    for (asked, allowed, is_cut) in [
        (None, 20, false),
        (Some(0), 0, false),
        (Some(25), 25, false),
        (Some(99), 30, true),
    ] {
        let mut case = Case::limited(Limits {
            max_relaunches: asked,
            ..Limits::usual()
        });
        case.policy.max_relaunches_ceiling = 30;
        while !case.status.is_final() {
            lose_on(&mut case, "a");
        }
        assert_eq!(
            (case.ending().1, case.status.relaunches),
            ("MaxRelaunchesExceeded", allowed)
        );
        assert_eq!(case.status.true_condition("FieldIgnored").is_some(), is_cut);
    }
}
