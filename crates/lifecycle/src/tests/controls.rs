//! `suspend`, `concurrency`, `onExitCodes`, and the conditions that kstatus reads.

use std::time::Duration;

use taskaction_api::{Concurrency, ExitCodeAction, ExitCodeRule};

use super::case::{Case, crashed, queued};
use crate::{
    Cause, Limits, Observation, Outcome, Report, Snapshot, State, admission::claims, current_run,
    transition::Launch,
};

fn hours(count: u64) -> Duration {
    Duration::from_hours(count)
}

fn cause(case: &Case) -> &str {
    case.status.waiting.as_ref().map_or("", |waiting| &waiting.cause)
}

fn spent(case: &Case) -> [i32; 3] {
    [
        case.status.attempts,
        case.status.system_failures,
        case.status.relaunches,
    ]
}

/// What it claims of the slots of its concurrency key, or of one if it has none.
fn slot(case: &Case) -> &'static str {
    let mut action = case.action.clone();
    action.concurrency.get_or_insert(Concurrency {
        key: "any".to_owned(),
        limit: 1,
    });
    let snapshot = Snapshot {
        action: Some(action),
        status: Some(case.status.clone()),
        now: case.now,
        ..Snapshot::default()
    };
    let claims = claims(&snapshot, &[], |_| true).slots;
    match claims.wanted {
        _ if !claims.held.is_empty() => "has one",
        Some(_) => "wants one",
        None => "none",
    }
}

fn exit(case: &mut Case, code: i32) {
    case.see(State::Ended {
        started_at: None,
        at: case.now,
        exit_code: Some(code),
        outcome: crashed(),
    });
}

#[test]
fn suspending_stops_the_work_and_only_the_deadline_runs() {
    let limits = Limits {
        timeout: Some(hours(1)),
        queue_timeout: Some(hours(1)),
        deadline: Some(hours(9)),
        ..Limits::usual()
    };
    let mut case = Case::running(limits);
    case.action.suspend = true;
    case.run();
    assert!(case.status.attempt_history[0].stopping);
    assert_eq!(slot(&case), "has one");
    let suspended = case.status.clone();
    assert_eq!(
        case.run().status,
        suspended,
        "the wait for the stop costs no write"
    );

    case.observe(Observation::Absent);
    case.pass(5 * 3600);
    assert_eq!(
        (case.observe(Observation::Absent).launch, cause(&case)),
        (None, "Suspended")
    );
    assert_eq!(slot(&case), "none");

    case.action.suspend = false;
    assert_eq!(
        (case.observe(Observation::Absent).launch, cause(&case)),
        (Some(Launch::Now), "")
    );
    let run = current_run(&case.action, &case.status, &case.policy, case.now);
    assert_eq!((run.attempt, run.launch, spent(&case)), (1, 1, [1, 0, 0]));

    case.action.suspend = true;
    case.pass(4 * 3600);
    case.observe(Observation::Absent);
    assert_eq!(case.ending(), ("TimedOut", "DeadlineExceeded"));
}

#[test]
fn a_result_beats_a_suspension_and_a_back_off_outlasts_one() {
    let mut case = Case::running(Limits::usual());
    case.action.suspend = true;
    case.end(Outcome::Succeeded);
    assert_eq!(case.ending(), ("Completed", ""));

    let mut case = Case::running(Limits {
        retries: 1,
        ..Limits::usual()
    });
    case.action.suspend = true;
    case.end(crashed());
    assert_eq!(cause(&case), "Suspended");
    case.action.suspend = false;
    assert_eq!(
        (case.observe(Observation::Absent).launch, cause(&case)),
        (None, "RetryBackoff")
    );
}

#[test]
fn a_slot_is_stored_before_the_launch_and_waiting_for_it_has_no_timeout() {
    let mut case = Case::limited(Limits {
        retries: 1,
        ..Limits::usual()
    });
    case.action.concurrency = Some(Concurrency {
        key: "sweep".to_owned(),
        limit: 2,
    });
    let waiting = case.observe(Observation::Absent);
    assert_eq!(
        (waiting.launch, waiting.wake_at, cause(&case)),
        (None, None, "Concurrency")
    );
    case.pass(100 * 3600);
    assert_eq!(case.observe(Observation::Absent).status, waiting.status);

    case.has_slot = true;
    assert_eq!(case.observe(Observation::Absent).launch, Some(Launch::AfterWrite));
    case.has_slot = false;
    assert_eq!(slot(&case), "has one");
    assert_eq!(case.observe(Observation::Absent).launch, Some(Launch::Now));

    case.run();
    case.end(crashed());
    assert_eq!(slot(&case), "none");
    case.sit_out_pause();
    assert_eq!(slot(&case), "wants one");
}

#[test]
fn the_first_rule_for_an_exit_code_decides() {
    let rule = |values: &[i32], action| ExitCodeRule {
        values: values.to_vec(),
        action,
    };
    let rules = vec![
        rule(&[2], ExitCodeAction::Fail),
        rule(&[2, 75], ExitCodeAction::Ignore),
    ];
    for (code, times, ending, expected) in [
        (2, 1, ("PermanentFailure", "NonZeroExit"), [1, 0, 0]),
        (1, 1, ("Queued", ""), [2, 0, 0]),
        (75, 20, ("Queued", ""), [1, 0, 20]),
        (75, 21, ("PermanentFailure", "MaxRelaunchesExceeded"), [1, 0, 20]),
    ] {
        let mut case = Case::limited(Limits {
            retries: 5,
            ..Limits::usual()
        });
        case.action.on_exit_codes = rules.clone();
        (0..times).for_each(|_| exit(&mut case, code));
        assert_eq!((case.ending(), spent(&case)), (ending, expected), "exit {code}");
    }
}

#[test]
fn being_put_back_in_a_queue_spends_nothing() {
    let mut case = Case::limited(Limits::usual());
    for _ in 0..50 {
        case.run();
        case.pass(23 * 3600);
        let state = State::Lost {
            at: None,
            cause: Cause::Requeued,
            message: String::new(),
        };
        case.observe(Observation::Seen(Report {
            stopped: true,
            ..Report::new(state)
        }));
        assert_eq!(case.observe(Observation::Absent).launch, Some(Launch::Now));
    }
    assert_eq!(spent(&case), [1, 0, 0]);
}

#[test]
fn kstatus_reads_progress_until_the_end_and_then_the_outcome() {
    let health =
        |case: &Case| ["Reconciling", "Stalled"].map(|kind| case.status.true_condition(kind).is_some());
    for (outcome, expected) in [(Outcome::Succeeded, [false, false]), (crashed(), [false, true])] {
        let mut case = Case::limited(Limits::usual());
        case.see(queued());
        assert_eq!(health(&case), [true, false]);
        case.end(outcome);
        assert_eq!(health(&case), expected);
    }
}
