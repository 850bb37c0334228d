//! One action through each rule of the failure policy.

use std::time::Duration;

use taskaction_api::{ErrorKind, TaskActionStatus, Timestamp, condition};

use super::case::{Case, crashed, evicted, queued, unreadable};
use crate::{
    Backoff, Cause, Failure, Limits, Observation, Outcome, State, Verdict, abridged, current_run,
    status::is_routine, transition::Launch, transition::Transition,
};

const MINUTE: Option<Duration> = Some(Duration::from_mins(1));

#[test]
fn a_denial_ends_the_action_and_spends_no_retry() {
    let mut case = Case::limited(Limits {
        retries: 5,
        ..Limits::default()
    });
    case.refuse(Verdict::Denied, Cause::Webhook);
    let error = case.status.error_state.clone().unwrap();
    assert_eq!(case.ending(), ("PermanentFailure", "AdmissionDenied"));
    assert_eq!(
        (error.kind, error.cause.as_deref()),
        (Some(ErrorKind::User), Some("Webhook"))
    );
    assert_eq!(
        (error.message.as_str(), case.status.attempts),
        ("the server's words", 1)
    );
}

#[test]
fn pauses_triple_and_no_wake_up_shortens_them() {
    let mut case = Case::default();
    for expected in [10..11, 30..33, 90..99] {
        case.refuse(Verdict::System, Cause::ServerError);
        let early = case.observe(Observation::Absent);
        assert!(expected.contains(&case.sit_out_pause()));
        assert_eq!((early.launch, early.wake_at), (None, Some(case.now)));
        assert_eq!(case.observe(Observation::Absent).launch, Some(Launch::Now));
    }
    case.refuse(Verdict::System, Cause::ServerError);
    assert_eq!(case.ending(), ("PermanentFailure", "MaxSystemFailuresExceeded"));
}

#[test]
fn a_wait_counts_nothing_and_ends_at_the_queue_timeout() {
    let mut case = Case::limited(Limits {
        queue_timeout: MINUTE,
        ..Limits::default()
    });
    let first = case.refuse(Verdict::Wait, Cause::Quota);
    case.pass(59);
    assert_eq!(case.refuse(Verdict::Wait, Cause::Quota).status, first.status);
    assert_eq!((case.status.reason(), case.status.system_failures), ("Queued", 0));
    case.pass(1);
    assert_eq!(case.observe(Observation::Absent).launch, None);
    assert_eq!(case.ending(), ("TimedOut", "QueueTimeout"));
    assert!(case.status.message().ends_with("the server's words"));
}

#[test]
fn a_create_resets_the_counter_unless_a_workload_was_lost() {
    let mut case = Case::default();
    case.refuse(Verdict::System, Cause::ServerError);
    assert_eq!(case.see(queued()).status.system_failures, 0);
    case.observe(Observation::Absent);
    assert_eq!(case.see(queued()).status.system_failures, 1);
    assert_eq!(case.run().status.system_failures, 0);
    assert_eq!((case.status.attempts, case.status.relaunches), (1, 1));
}

#[test]
fn losses_between_runs_end_at_the_relaunch_limit() {
    let mut case = Case::default();
    for _ in 0..=20 {
        assert!(!case.run().status.is_final());
        case.observe(Observation::Absent);
    }
    assert_eq!(case.ending(), ("PermanentFailure", "MaxRelaunchesExceeded"));
    assert_eq!(
        (case.status.attempt_history.len(), case.status.phase_history.len()),
        (16, 32)
    );
}

#[test]
fn an_unreachable_workload_outlasts_the_counter_and_the_time_limits() {
    let mut case = Case::running(Limits {
        timeout: MINUTE,
        deadline: MINUTE,
        ..Limits::default()
    });
    for _ in 0..15 {
        assert!(!case.observe(unreadable()).status.is_final());
        case.pass(60);
    }
    assert!(case.status.true_condition(condition::DEGRADED).is_some() && case.status.system_failures > 3);
    let degraded = case.status.clone();
    case.end(Outcome::Succeeded);
    assert_eq!(
        (case.status.reason(), case.status.system_failures),
        ("Completed", 0)
    );

    case.status = degraded.clone();
    case.action.limits = Limits::default();
    assert_eq!(case.observe(Observation::Absent).status.system_failures, 1);

    case.status = degraded;
    case.observe(unreadable());
    assert_eq!(case.ending(), ("PermanentFailure", "MaxSystemFailuresExceeded"));
}

#[test]
fn retries_double_their_pause_and_take_new_names() {
    let mut case = Case::limited(Limits {
        retries: 2,
        retry_backoff: Backoff::doubling(Duration::from_secs(5)),
        ..Limits::default()
    });
    for (pause, next) in [(5, "a-1"), (10, "a-2")] {
        case.end(crashed());
        assert_eq!(case.sit_out_pause(), pause);
        assert_eq!(
            current_run(&case.action, &case.status, &case.policy, case.now).name,
            next
        );
    }
    case.end(crashed());
    assert_eq!(case.ending(), ("PermanentFailure", "NonZeroExit"));
}

#[test]
fn a_timeout_spends_a_retry_and_a_deadline_does_not() {
    let mut case = Case::running(Limits {
        retries: 1,
        timeout: MINUTE,
        ..Limits::default()
    });
    case.pass(60);
    assert_eq!(case.run().status.attempts, 2);
    case.end(Outcome::Succeeded);
    assert_eq!(
        case.status.reason(),
        "Queued",
        "what a stopped workload reports is ignored"
    );
    case.run();
    case.pass(60);
    case.run();
    assert_eq!(case.ending(), ("TimedOut", "Timeout"));

    let mut case = Case::running(Limits {
        retries: 1,
        deadline: MINUTE,
        ..Limits::default()
    });
    case.pass(60);
    case.run();
    assert_eq!(case.ending(), ("TimedOut", "DeadlineExceeded"));
}

#[test]
fn a_workload_that_never_stops_is_not_replaced() {
    let mut case = Case::running(Limits::default());
    case.see(evicted());
    case.pass(899);
    assert_eq!(case.see(evicted()).launch, None);
    assert_eq!(case.status.message(), "waiting for a-0 to stop");
    case.pass(1);
    case.see(evicted());
    assert_eq!(case.ending(), ("PermanentFailure", "WorkloadUnconfirmed"));
}

#[test]
fn a_loss_that_has_been_recorded_stands_whatever_time_the_node_gives_the_exit() {
    for exit_second in [9, 10, 11] {
        let mut case = Case::running(Limits::default());
        case.pass(10);
        case.see(evicted());
        case.see(State::ended(
            Timestamp::from_second(exit_second).unwrap(),
            Outcome::Succeeded,
        ));
        assert_eq!((case.status.reason(), case.status.relaunches), ("Queued", 1));
    }
}

#[test]
fn the_timeout_does_not_run_while_the_workload_is_suspended() {
    let mut case = Case::running(Limits {
        timeout: MINUTE,
        ..Limits::default()
    });
    let suspended = State::Queued {
        cause: Some(Cause::Suspended),
        message: "suspended".to_owned(),
    };
    case.pass(40);
    case.see(suspended.clone());
    case.pass(1000);
    assert_eq!(case.see(suspended).status.reason(), "Queued");
    assert_eq!(case.run().wake_at.unwrap().as_second(), 1060);
}

#[test]
fn the_timeout_counts_from_when_we_saw_it_run_whatever_its_nodes_clock_says() {
    for node_second in [0, 1200] {
        let mut case = Case::limited(Limits {
            timeout: MINUTE,
            ..Limits::default()
        });
        case.pass(600);
        let decision = case.see(State::Running {
            since: Timestamp::from_second(node_second).unwrap(),
        });
        assert_eq!(decision.wake_at.unwrap().as_second(), 660);
    }
}

#[test]
fn a_failed_read_does_not_shorten_the_pause_before_a_retry() {
    let retry_backoff = Backoff::doubling(Duration::from_hours(1));
    let mut case = Case::running(Limits {
        retries: 1,
        timeout: MINUTE,
        retry_backoff,
        ..Limits::default()
    });
    case.pass(60);
    case.run();
    case.observe(unreadable());
    case.observe(Observation::Absent);
    assert_eq!(case.observe(Observation::Absent).launch, None);
    assert_eq!(case.sit_out_pause(), 3600);
}

#[test]
fn a_blocked_workload_fails_after_its_grace() {
    let blocked = State::Blocked {
        cause: Cause::FailedMount,
        message: "no such secret".to_owned(),
        grace: Duration::from_mins(1),
        retryable: false,
    };
    let mut case = Case::limited(Limits {
        retries: 1,
        ..Limits::default()
    });
    case.now = case.see(blocked.clone()).wake_at.unwrap();
    assert_eq!(
        (case.status.message(), case.now.as_second()),
        ("no such secret", 60)
    );
    case.see(blocked);
    assert_eq!(case.ending(), ("PermanentFailure", "FailedMount"));
}

#[test]
fn an_abort_stops_a_launch_but_not_a_result() {
    let mut case = Case::default();
    case.action.abort = true;
    assert_eq!(case.observe(Observation::Absent).launch, None);
    assert_eq!(case.ending(), ("Aborted", "Aborted"));
    case.status = TaskActionStatus::default();
    assert_eq!(case.end(Outcome::Succeeded).status.reason(), "Completed");
}

#[test]
fn only_plain_progress_may_wait_to_be_written() {
    let mut case = Case::limited(Limits {
        retries: 1,
        ..Limits::default()
    });
    let mut routine =
        |step: fn(&mut Case) -> Transition| is_routine(&case.status.clone(), &step(&mut case).status);
    assert!(!routine(|case| case.refuse(Verdict::Wait, Cause::Quota)));
    assert!(routine(|case| case.see(queued())));
    assert!(routine(Case::run));
    assert!(!routine(|case| case.see(evicted())));
    assert!(!routine(|case| case.observe(Observation::Absent)));
    assert!(!routine(Case::run), "the counter was reset");
    assert!(!routine(|case| case.end(crashed())));
    assert!(!routine(|case| case.end(Outcome::Succeeded)));
}

#[test]
fn status_stays_small_whatever_the_errors_say() {
    let mut case = Case::limited(Limits {
        retries: 40,
        ..Limits::default()
    });
    while !case.run().status.is_final() {
        case.end(Outcome::Failed(Failure::task(
            "é".repeat(9999),
            "é\"".repeat(99_999),
        )));
    }
    let size = |status: &TaskActionStatus| serde_json::to_string(status).unwrap().len();
    assert!(size(&case.status) < 100_000 && size(&abridged(&case.status)) < 2500);
}

#[test]
fn retries_with_no_back_off_still_slow_down() {
    let mut case = Case::limited(Limits {
        retries: 1_000_000,
        ..Limits::default()
    });
    let pauses = [(); 11].map(|()| {
        case.end(crashed());
        case.sit_out_pause()
    });
    assert_eq!(pauses, [0, 0, 0, 1, 2, 4, 8, 16, 30, 30, 30]);
}
