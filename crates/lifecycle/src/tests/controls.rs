//! `suspend`, `concurrency`, `onExitCodes`, and the conditions that kstatus reads.

use std::time::Duration;

use proptest::{collection::vec, prelude::*};
use taskaction_api::{Concurrency, ExitCodeAction, ExitCodeRule, Timestamp};

use super::action::{Action, crashed, queued};
use crate::{
    Cause, Controls, Effect, Limits, Observation, Outcome, Rank, Report, Standing, State, current_run,
    slots::{Claim, Slots},
};

fn hours(count: u64) -> Duration {
    Duration::from_hours(count)
}

fn cause(action: &Action) -> &str {
    action.status.waiting.as_ref().map_or("", |waiting| &waiting.cause)
}

fn spent(action: &Action) -> [i32; 3] {
    [action.status.attempts, action.status.system_failures, action.status.relaunches]
}

fn exit(action: &mut Action, code: i32) {
    action.see(State::Ended { started_at: None, at: action.now, exit_code: Some(code), outcome: crashed() });
}

#[test]
fn suspending_stops_the_work_and_only_the_deadline_runs() {
    let limits = Limits {
        timeout: Some(hours(1)),
        queue_timeout: Some(hours(1)),
        deadline: Some(hours(9)),
        ..Limits::usual()
    };
    let mut action = Action::running(limits);
    action.controls.suspend = true;
    action.run();
    assert!(action.status.attempt_history[0].stopping);
    assert_eq!(action.controls.standing(&action.status, action.now), Standing::Counts);
    let suspended = action.status.clone();
    assert_eq!(action.run().status, suspended, "the wait for the stop costs no write");

    action.observe(Observation::Absent);
    action.pass(5 * 3600);
    assert_eq!((action.observe(Observation::Absent).effect, cause(&action)), (None, "Suspended"));
    assert_eq!(action.controls.standing(&action.status, action.now), Standing::Neither);

    action.controls.suspend = false;
    assert_eq!((action.observe(Observation::Absent).effect, cause(&action)), (Some(Effect::Launch), ""));
    let run = current_run(&action.subject, &action.status, &action.policy, action.now);
    assert_eq!((run.attempt, run.launch, spent(&action)), (1, 1, [1, 0, 0]));

    action.controls.suspend = true;
    action.pass(4 * 3600);
    action.observe(Observation::Absent);
    assert_eq!(action.ending(), ("TimedOut", "DeadlineExceeded"));
}

#[test]
fn a_result_beats_a_suspension_and_a_back_off_outlasts_one() {
    let mut action = Action::running(Limits::usual());
    action.controls.suspend = true;
    action.end(Outcome::Succeeded);
    assert_eq!(action.ending(), ("Completed", ""));

    let mut action = Action::running(Limits { retries: 1, ..Limits::usual() });
    action.controls.suspend = true;
    action.end(crashed());
    assert_eq!(cause(&action), "Suspended");
    action.controls.suspend = false;
    assert_eq!((action.observe(Observation::Absent).effect, cause(&action)), (None, "RetryBackoff"));
}

#[test]
fn a_slot_is_stored_before_the_launch_and_waiting_for_it_has_no_timeout() {
    let mut action = Action::limited(Limits { retries: 1, ..Limits::usual() });
    action.controls.concurrency = Some(Concurrency { key: "sweep".to_owned(), limit: 2 });
    let waiting = action.observe(Observation::Absent);
    assert_eq!((waiting.effect, waiting.wake_at, cause(&action)), (None, None, "Concurrency"));
    action.pass(100 * 3600);
    assert_eq!(action.observe(Observation::Absent).status, waiting.status);

    action.has_slot = true;
    assert_eq!(action.observe(Observation::Absent).effect, Some(Effect::ChooseTarget));
    action.has_slot = false;
    assert_eq!(action.controls.standing(&action.status, action.now), Standing::Counts);
    assert_eq!(action.observe(Observation::Absent).effect, Some(Effect::Launch));

    action.run();
    action.end(crashed());
    assert_eq!(action.controls.standing(&action.status, action.now), Standing::Neither);
    action.sit_out_pause();
    assert_eq!(action.controls.standing(&action.status, action.now), Standing::Waits);
}

#[test]
fn the_first_rule_for_an_exit_code_decides() {
    let rule = |values: &[i32], action| ExitCodeRule { values: values.to_vec(), action };
    let rules = vec![rule(&[2], ExitCodeAction::Fail), rule(&[2, 75], ExitCodeAction::Ignore)];
    for (code, times, ending, expected) in [
        (2, 1, ("PermanentFailure", "NonZeroExit"), [1, 0, 0]),
        (1, 1, ("Queued", ""), [2, 0, 0]),
        (75, 20, ("Queued", ""), [1, 0, 20]),
        (75, 21, ("PermanentFailure", "MaxRelaunchesExceeded"), [1, 0, 20]),
    ] {
        let mut action = Action::limited(Limits { retries: 5, ..Limits::usual() });
        action.controls = Controls { on_exit_codes: rules.clone(), ..Controls::default() };
        (0..times).for_each(|_| exit(&mut action, code));
        assert_eq!((action.ending(), spent(&action)), (ending, expected), "exit {code}");
    }
}

#[test]
fn being_put_back_in_a_queue_spends_nothing() {
    let mut action = Action::limited(Limits::usual());
    for _ in 0..50 {
        action.run();
        action.pass(23 * 3600);
        let state = State::Lost { at: None, cause: Cause::Requeued, message: String::new() };
        action.observe(Observation::Seen(Report { stopped: true, ..Report::new(state) }));
        assert_eq!(action.observe(Observation::Absent).effect, Some(Effect::Launch));
    }
    assert_eq!(spent(&action), [1, 0, 0]);
}

#[test]
fn kstatus_reads_progress_until_the_end_and_then_the_outcome() {
    let health =
        |action: &Action| ["Reconciling", "Stalled"].map(|kind| action.status.true_condition(kind).is_some());
    for (outcome, expected) in [(Outcome::Succeeded, [false, false]), (crashed(), [false, true])] {
        let mut action = Action::limited(Limits::usual());
        action.see(queued());
        assert_eq!(health(&action), [true, false]);
        action.end(outcome);
        assert_eq!(health(&action), expected);
    }
}

fn wants(limit: usize, priority: i32) -> Claim<()> {
    Claim::Wants { group: (), limit, rank: Rank::new(priority, Timestamp::UNIX_EPOCH) }
}

#[test]
fn slots_go_by_priority_to_those_whose_own_limit_has_room() {
    let mut slots = Slots::default();
    slots.restore([("a", wants(1, 0)), ("b", wants(1, 9)), ("running", Claim::Holds(()))]);
    assert!(!slots.has_slot(&"a") && !slots.has_slot(&"b"));
    assert_eq!(slots.update(&"wide", Some(wants(2, -1))), ["wide"]);
    assert_eq!(slots.update(&"running", None), [""; 0]);
    assert_eq!(slots.update(&"wide", None), ["b"]);
    assert_eq!(slots.update(&"a", Some(wants(2, 0))), ["a"]);
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn no_slot_is_given_twice_or_left_free(limit in 1..5usize, steps in vec((0..12u8, 0..3u8, -2..3i32), 0..200)) {
        let (mut slots, mut claimants) = (Slots::default(), std::collections::BTreeSet::new());
        for (action, step, priority) in steps {
            let claim = match step {
                0 => None,
                1 if slots.has_slot(&action) => Some(Claim::Holds(())),
                _ => Some(wants(limit, priority)),
            };
            if claim.is_some() { claimants.insert(action) } else { claimants.remove(&action) };
            slots.update(&action, claim);
            prop_assert_eq!((0..12).filter(|action| slots.has_slot(action)).count(), limit.min(claimants.len()));
        }
    }
}
