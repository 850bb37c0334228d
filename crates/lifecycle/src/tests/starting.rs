//! A workload that exists, and does not run yet.

use std::time::Duration;

use super::action::{Action, queued};
use crate::{Cause, Limits, State};

#[test]
fn any_start_counts_as_a_wait_after_a_minute_and_the_timeout_repeats_its_cause() {
    let initializing = State::Initializing { message: "Pod a-0 is starting".to_owned() };
    for (state, cause) in [(queued(), Cause::Pending), (initializing, Cause::Starting)] {
        let mut action =
            Action::limited(Limits { queue_timeout: Some(Duration::from_mins(5)), ..Limits::default() });
        let wake_at = action.see(state.clone()).wake_at;
        action.pass(59);
        assert_eq!(action.see(state.clone()).status.waiting, None);
        action.pass(1);
        assert_eq!(wake_at, Some(action.now));
        let waiting = action.see(state.clone()).status;
        assert_eq!(waiting.waiting.as_ref().unwrap().cause, cause.name());
        action.pass(60);
        assert_eq!(action.see(state.clone()).status, waiting);
        action.pass(180);
        let error = action.see(state).status.error_state.unwrap();
        assert_eq!((error.code.as_str(), error.cause.as_deref()), ("QueueTimeout", Some(cause.name())));
    }
}

#[test]
fn a_secret_that_the_kubelet_cannot_fetch_is_a_system_failure() {
    let grace = Duration::from_mins(1);
    let blocked =
        State::Blocked { cause: Cause::ConfigUnavailable, message: String::new(), grace, retryable: false };
    let mut action = Action::default();
    action.see(blocked.clone());
    action.pass(60);
    let status = action.see(blocked).status;
    assert_eq!(
        (status.is_final(), status.attempts, status.system_failures, status.relaunches),
        (false, 1, 1, 1)
    );
}

#[test]
fn a_nodes_clock_does_not_move_the_timeout() {
    for skew in [-600, 600] {
        let mut action =
            Action::limited(Limits { timeout: Some(Duration::from_mins(5)), ..Limits::default() });
        action.pass(3600);
        let running =
            State::Running { since: action.now + k8s_openapi::jiff::SignedDuration::from_secs(skew) };
        for (seconds, is_final) in [(0, false), (299, false), (1, true)] {
            action.pass(seconds);
            assert_eq!(action.see(running.clone()).status.is_final(), is_final, "{skew}");
        }
    }
}
