//! One action through each rule of the failure policy.

use std::time::Duration;

use taskaction_api::{ErrorKind, TaskActionStatus, Timestamp, condition};

use super::action::{Action, crashed, evicted, queued, unreadable};
use crate::{
    Backoff, Cause, Decision, Effect, Failure, Limits, Observation, Outcome, State, Verdict, abridged,
    current_run, is_routine,
};

const MINUTE: Option<Duration> = Some(Duration::from_mins(1));

#[test]
fn a_denial_ends_the_action_and_spends_no_retry() {
    let mut action = Action::limited(Limits { retries: 5, ..Limits::default() });
    action.refuse(Verdict::Denied, Cause::Webhook);
    let error = action.status.error_state.clone().unwrap();
    assert_eq!(action.ending(), ("PermanentFailure", "AdmissionDenied"));
    assert_eq!((error.kind, error.cause.as_deref()), (Some(ErrorKind::User), Some("Webhook")));
    assert_eq!((error.message.as_str(), action.status.attempts), ("the server's words", 1));
}

#[test]
fn pauses_triple_and_no_wake_up_shortens_them() {
    let mut action = Action::default();
    for expected in [10..11, 30..33, 90..99] {
        action.refuse(Verdict::System, Cause::ServerError);
        let early = action.observe(Observation::Absent);
        assert!(expected.contains(&action.sit_out_pause()));
        assert_eq!((early.effect, early.wake_at), (None, Some(action.now)));
        assert_eq!(action.observe(Observation::Absent).effect, Some(Effect::Launch));
    }
    action.refuse(Verdict::System, Cause::ServerError);
    assert_eq!(action.ending(), ("PermanentFailure", "MaxSystemFailuresExceeded"));
}

#[test]
fn a_wait_counts_nothing_and_ends_at_the_queue_timeout() {
    let mut action = Action::limited(Limits { queue_timeout: MINUTE, ..Limits::default() });
    let first = action.refuse(Verdict::Wait, Cause::Quota);
    action.pass(59);
    assert_eq!(action.refuse(Verdict::Wait, Cause::Quota).status, first.status);
    assert_eq!((action.status.reason(), action.status.system_failures), ("Queued", 0));
    action.pass(1);
    assert_eq!(action.observe(Observation::Absent).effect, None);
    assert_eq!(action.ending(), ("TimedOut", "QueueTimeout"));
    assert!(action.status.message().ends_with("the server's words"));
}

#[test]
fn a_create_resets_the_counter_unless_a_workload_was_lost() {
    let mut action = Action::default();
    action.refuse(Verdict::System, Cause::ServerError);
    assert_eq!(action.see(queued()).status.system_failures, 0);
    action.observe(Observation::Absent);
    assert_eq!(action.see(queued()).status.system_failures, 1);
    assert_eq!(action.run().status.system_failures, 0);
    assert_eq!((action.status.attempts, action.status.relaunches), (1, 1));
}

#[test]
fn losses_between_runs_end_at_the_relaunch_limit() {
    let mut action = Action::default();
    for _ in 0..=20 {
        assert!(!action.run().status.is_final());
        action.observe(Observation::Absent);
    }
    assert_eq!(action.ending(), ("PermanentFailure", "MaxRelaunchesExceeded"));
    assert_eq!((action.status.attempt_history.len(), action.status.phase_history.len()), (16, 32));
}

#[test]
fn an_unreachable_workload_outlasts_the_counter_and_the_time_limits() {
    let mut action = Action::running(Limits { timeout: MINUTE, deadline: MINUTE, ..Limits::default() });
    for _ in 0..15 {
        assert!(!action.observe(unreadable()).status.is_final());
        action.pass(60);
    }
    assert!(action.status.true_condition(condition::DEGRADED).is_some() && action.status.system_failures > 3);
    let degraded = action.status.clone();
    action.end(Outcome::Succeeded);
    assert_eq!((action.status.reason(), action.status.system_failures), ("Completed", 0));

    action.status = degraded.clone();
    action.subject.limits = Limits::default();
    assert_eq!(action.observe(Observation::Absent).status.system_failures, 1);

    action.status = degraded;
    action.observe(unreadable());
    assert_eq!(action.ending(), ("PermanentFailure", "MaxSystemFailuresExceeded"));
}

#[test]
fn retries_double_their_pause_and_take_new_names() {
    let mut action = Action::limited(Limits {
        retries: 2,
        retry_backoff: Backoff::doubling(Duration::from_secs(5)),
        ..Limits::default()
    });
    for (pause, next) in [(5, "a-1"), (10, "a-2")] {
        action.end(crashed());
        assert_eq!(action.sit_out_pause(), pause);
        assert_eq!(current_run(&action.subject, &action.status, &action.policy, action.now).name, next);
    }
    action.end(crashed());
    assert_eq!(action.ending(), ("PermanentFailure", "NonZeroExit"));
}

#[test]
fn a_timeout_spends_a_retry_and_a_deadline_does_not() {
    let mut action = Action::running(Limits { retries: 1, timeout: MINUTE, ..Limits::default() });
    action.pass(60);
    assert_eq!(action.run().status.attempts, 2);
    action.end(Outcome::Succeeded);
    assert_eq!(action.status.reason(), "Queued", "what a stopped workload reports is ignored");
    action.run();
    action.pass(60);
    action.run();
    assert_eq!(action.ending(), ("TimedOut", "Timeout"));

    let mut action = Action::running(Limits { retries: 1, deadline: MINUTE, ..Limits::default() });
    action.pass(60);
    action.run();
    assert_eq!(action.ending(), ("TimedOut", "DeadlineExceeded"));
}

#[test]
fn a_workload_that_never_stops_is_not_replaced() {
    let mut action = Action::running(Limits::default());
    action.see(evicted());
    action.pass(899);
    assert_eq!(action.see(evicted()).effect, None);
    assert_eq!(action.status.message(), "waiting for a-0 to stop");
    action.pass(1);
    action.see(evicted());
    assert_eq!(action.ending(), ("PermanentFailure", "WorkloadUnconfirmed"));
}

#[test]
fn a_loss_that_has_been_recorded_stands_whatever_time_the_node_gives_the_exit() {
    for exit_second in [9, 10, 11] {
        let mut action = Action::running(Limits::default());
        action.pass(10);
        action.see(evicted());
        action.see(State::ended(Timestamp::from_second(exit_second).unwrap(), Outcome::Succeeded));
        assert_eq!((action.status.reason(), action.status.relaunches), ("Queued", 1));
    }
}

#[test]
fn the_timeout_does_not_run_while_the_workload_is_suspended() {
    let mut action = Action::running(Limits { timeout: MINUTE, ..Limits::default() });
    let suspended = State::Queued { cause: Some(Cause::Suspended), message: "suspended".to_owned() };
    action.pass(40);
    action.see(suspended.clone());
    action.pass(1000);
    assert_eq!(action.see(suspended).status.reason(), "Queued");
    assert_eq!(action.run().wake_at.unwrap().as_second(), 1060);
}

#[test]
fn the_timeout_counts_from_when_we_saw_it_run_whatever_its_nodes_clock_says() {
    for node_second in [0, 1200] {
        let mut action = Action::limited(Limits { timeout: MINUTE, ..Limits::default() });
        action.pass(600);
        let decision = action.see(State::Running { since: Timestamp::from_second(node_second).unwrap() });
        assert_eq!(decision.wake_at.unwrap().as_second(), 660);
    }
}

#[test]
fn a_failed_read_does_not_shorten_the_pause_before_a_retry() {
    let retry_backoff = Backoff::doubling(Duration::from_hours(1));
    let mut action =
        Action::running(Limits { retries: 1, timeout: MINUTE, retry_backoff, ..Limits::default() });
    action.pass(60);
    action.run();
    action.observe(unreadable());
    action.observe(Observation::Absent);
    assert_eq!(action.observe(Observation::Absent).effect, None);
    assert_eq!(action.sit_out_pause(), 3600);
}

#[test]
fn a_blocked_workload_fails_after_its_grace() {
    let blocked = State::Blocked {
        cause: Cause::FailedMount,
        message: "no such secret".to_owned(),
        grace: Duration::from_mins(1),
        retryable: false,
    };
    let mut action = Action::limited(Limits { retries: 1, ..Limits::default() });
    action.now = action.see(blocked.clone()).wake_at.unwrap();
    assert_eq!((action.status.message(), action.now.as_second()), ("no such secret", 60));
    action.see(blocked);
    assert_eq!(action.ending(), ("PermanentFailure", "FailedMount"));
}

#[test]
fn an_abort_stops_a_launch_but_not_a_result() {
    let mut action = Action::default();
    action.subject.abort = true;
    assert_eq!(action.observe(Observation::Absent).effect, None);
    assert_eq!(action.ending(), ("Aborted", "Aborted"));
    action.status = TaskActionStatus::default();
    assert_eq!(action.end(Outcome::Succeeded).status.reason(), "Completed");
}

#[test]
fn a_finished_action_is_deleted_after_its_ttl() {
    let mut action = Action::limited(Limits { ttl: MINUTE, ..Limits::default() });
    let finished = action.end(Outcome::Succeeded);
    assert_eq!(finished.effect, None);
    action.now = finished.wake_at.unwrap();
    assert_eq!(
        (action.observe(Observation::Absent).effect, action.now.as_second()),
        (Some(Effect::DeleteAction), 61)
    );
}

#[test]
fn only_plain_progress_may_wait_to_be_written() {
    let mut action = Action::limited(Limits { retries: 1, ..Limits::default() });
    let mut routine =
        |step: fn(&mut Action) -> Decision| is_routine(&action.status.clone(), &step(&mut action).status);
    assert!(!routine(|action| action.refuse(Verdict::Wait, Cause::Quota)));
    assert!(routine(|action| action.see(queued())));
    assert!(routine(Action::run));
    assert!(!routine(|action| action.see(evicted())));
    assert!(!routine(|action| action.observe(Observation::Absent)));
    assert!(!routine(Action::run), "the counter was reset");
    assert!(!routine(|action| action.end(crashed())));
    assert!(!routine(|action| action.end(Outcome::Succeeded)));
}

#[test]
fn status_stays_small_whatever_the_errors_say() {
    let mut action = Action::limited(Limits { retries: 40, ..Limits::default() });
    while !action.run().status.is_final() {
        action.end(Outcome::Failed(Failure::task("é".repeat(9999), "é\"".repeat(99_999))));
    }
    let size = |status: &TaskActionStatus| serde_json::to_string(status).unwrap().len();
    assert!(size(&action.status) < 100_000 && size(&abridged(&action.status)) < 2500);
}

#[test]
fn retries_with_no_back_off_still_slow_down() {
    let mut action = Action::limited(Limits { retries: 1_000_000, ..Limits::default() });
    let pauses = [(); 11].map(|()| {
        action.end(crashed());
        action.sit_out_pause()
    });
    assert_eq!(pauses, [0, 0, 0, 1, 2, 4, 8, 16, 30, 30, 30]);
}
