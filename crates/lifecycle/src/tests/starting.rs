//! A workload that exists, and does not run yet.

use std::time::Duration;

use super::case::{Case, queued};
use crate::{Cause, Limits, State};

#[test]
fn any_start_counts_as_a_wait_after_a_minute_and_the_timeout_repeats_its_cause() {
    let initializing = State::Initializing {
        message: "Pod a-0 is starting".to_owned(),
    };
    for (state, cause) in [(queued(), Cause::Pending), (initializing, Cause::Starting)] {
        let mut case = Case::limited(Limits {
            queue_timeout: Some(Duration::from_mins(5)),
            ..Limits::default()
        });
        let wake_at = case.see(state.clone()).wake_at;
        case.pass(59);
        assert_eq!(case.see(state.clone()).status.waiting, None);
        case.pass(1);
        assert_eq!(wake_at, Some(case.now));
        let waiting = case.see(state.clone()).status;
        assert_eq!(waiting.waiting.as_ref().unwrap().cause, cause.name());
        case.pass(60);
        assert_eq!(case.see(state.clone()).status, waiting);
        case.pass(180);
        let error = case.see(state).status.error_state.unwrap();
        assert_eq!(
            (error.code.as_str(), error.cause.as_deref()),
            ("QueueTimeout", Some(cause.name()))
        );
    }
}

#[test]
fn a_secret_that_the_kubelet_cannot_fetch_is_a_system_failure() {
    let grace = Duration::from_mins(1);
    let blocked = State::Blocked {
        cause: Cause::ConfigUnavailable,
        message: String::new(),
        grace,
        retryable: false,
    };
    let mut case = Case::default();
    case.see(blocked.clone());
    case.pass(60);
    let status = case.see(blocked).status;
    assert_eq!(
        (
            status.is_final(),
            status.attempts,
            status.system_failures,
            status.relaunches
        ),
        (false, 1, 1, 1)
    );
}

#[test]
fn a_nodes_clock_does_not_move_the_timeout() {
    for skew in [-600, 600] {
        let mut case = Case::limited(Limits {
            timeout: Some(Duration::from_mins(5)),
            ..Limits::default()
        });
        case.pass(3600);
        let running = State::Running {
            since: case.now + k8s_openapi::jiff::SignedDuration::from_secs(skew),
        };
        for (seconds, is_final) in [(0, false), (299, false), (1, true)] {
            case.pass(seconds);
            assert_eq!(case.see(running.clone()).status.is_final(), is_final, "{skew}");
        }
    }
}
