use std::time::Duration;

use proptest::{collection::vec, prelude::*, sample::select};

use super::case::{Case, crashed, queued, unreadable};
use crate::{
    Cause, CreateOutcome, Fault, Limits, Observation, State, TargetChoice,
    Verdict::{self, Denied, System, Wait},
    current_run,
    transition::Launch,
};

impl Case {
    fn with_targets(names: &[&str]) -> Self {
        let mut case = Self::limited(Limits {
            retries: 1,
            ..Limits::default()
        });
        let choice = |name: &&str| TargetChoice {
            name: (*name).to_owned(),
            unschedulable_after: Some(Duration::from_mins(2)),
        };
        case.action.targets = names.iter().map(choice).collect();
        case
    }

    /// Goes as far as a launch, and returns where. Status must name that target by then.
    fn launch(&mut self) -> String {
        self.now = self
            .status
            .next_attempt_at
            .as_ref()
            .map_or(self.now, |due| due.0.max(self.now));
        (0..3)
            .find(|_| self.observe(Observation::Absent).launch == Some(Launch::Now))
            .unwrap();
        let target = current_run(&self.action, &self.status, &self.policy, self.now).target;
        assert!(self.action.targets.len() == 1 || self.status.target.as_ref() == Some(&target));
        target
    }

    fn needs_a_workload(&self) -> bool {
        !self.status.is_final()
            && self
                .status
                .attempt_history
                .last()
                .is_none_or(|last| last.finished_at.is_some())
    }

    fn is_refused(&mut self, verdict: Verdict, create_outcome: CreateOutcome) -> String {
        let target = self.launch();
        self.observe(Observation::Refused(Fault {
            create_outcome,
            ..Fault::new(verdict, Cause::Webhook, format!("no from {target}"))
        }));
        target
    }
}

#[test]
fn the_policy_applies_once_to_a_whole_round() {
    for (verdicts, ending, failures, next) in [
        (
            [Denied, Denied, Denied],
            ("PermanentFailure", "AdmissionDenied"),
            0,
            None,
        ),
        ([Denied, System, Wait], ("Queued", ""), 0, Some("b")),
        ([System, Denied, System], ("Queued", ""), 1, Some("a")),
    ] {
        let mut case = Case::with_targets(&["a", "b", "c"]);
        assert_eq!(
            verdicts.map(|verdict| case.is_refused(verdict, CreateOutcome::NotCreated)),
            ["a", "b", "c"]
        );
        assert_eq!(
            (case.ending(), case.status.system_failures, case.status.attempts),
            (ending, failures, 1)
        );
        assert!(
            case.status
                .message()
                .ends_with("a (Webhook): no from a; b (Webhook): no from b; c (Webhook): no from c")
        );
        assert_eq!(next.map(|_| case.launch()).as_deref(), next);
    }
}

#[test]
fn a_workload_that_cannot_start_is_stopped_before_the_next_target_is_tried() {
    let unschedulable = State::Queued {
        cause: Some(Cause::Unschedulable),
        message: "no node".to_owned(),
    };
    let lacking = State::Blocked {
        cause: Cause::CreateContainerConfigError,
        message: "no secret".to_owned(),
        grace: Duration::from_mins(1),
        retryable: false,
    };
    for (stuck, patience) in [(unschedulable, 120), (lacking.clone(), 0)] {
        let mut case = Case::with_targets(&["a", "b"]);
        case.launch();
        case.see(stuck.clone());
        case.pass(patience);
        assert_eq!(case.see(stuck).launch, None);
        assert!(case.status.attempt_history[0].stopping);
        assert_eq!(case.launch(), "b");
        case.run();
        assert_eq!(
            (
                case.status.attempts,
                case.status.relaunches,
                case.status.targets_tried.len()
            ),
            (1, 0, 1)
        );
        case.end(crashed());
        assert_eq!(case.launch(), "a", "a retry starts a new round");
    }

    let mut case = Case::with_targets(&["a", "b"]);
    case.is_refused(Denied, CreateOutcome::NotCreated);
    case.launch();
    case.now = case.see(lacking.clone()).wake_at.unwrap();
    case.see(lacking);
    assert_eq!(
        (case.ending().1, case.status.message()),
        (
            Cause::CreateContainerConfigError.name(),
            "a (Webhook): no from a; b: no secret"
        )
    );
}

#[test]
fn a_workload_whose_own_creates_are_refused_gets_the_verdicts_of_a_launch() {
    let denied = ("PermanentFailure", "AdmissionDenied");
    let gave_up = ("PermanentFailure", "MaxSystemFailuresExceeded");
    for (targets, verdict, cause, route, ending) in [
        (&["a"][..], Denied, Cause::Webhook, "a", denied),
        (&["a"], System, Cause::ServiceAccount, "aaaa", gave_up),
        (&["a"], Wait, Cause::Quota, "a", ("Queued", "")),
        (&["a", "b"], Denied, Cause::Webhook, "ab", denied),
        (&["a", "b"], System, Cause::ServiceAccount, "abababab", gave_up),
        (&["a", "b"], System, Cause::Rule, "abababab", gave_up),
        (&["a", "b"], Wait, Cause::Quota, "ab", ("Queued", "")),
    ] {
        let mut case = Case::with_targets(targets);
        let mut tried = String::new();
        while tried.len() < 20 && case.needs_a_workload() {
            tried += &case.launch();
            case.see(queued());
            case.see(State::Refused(Fault::new(verdict, cause, "no")));
        }
        let status = &case.status;
        let blamed = status.error_state.as_ref().and_then(|error| error.cause.as_ref());
        assert_eq!(
            (tried.as_str(), case.ending(), status.attempts),
            (route, ending, 1)
        );
        assert_eq!(
            blamed
                .or(status.waiting.as_ref().map(|waiting| &waiting.cause))
                .unwrap(),
            cause.name()
        );
    }
}

#[test]
fn rounds_of_refused_workloads_are_paced_and_bounded() {
    let refused = |verdict, cause| State::Refused(Fault::new(verdict, cause, "no"));
    let mut case = Case::with_targets(&["a", "b"]);
    for state in [
        refused(Wait, Cause::Quota),
        refused(System, Cause::ServiceAccount),
    ] {
        case.launch();
        case.see(state);
    }
    assert_eq!((case.sit_out_pause(), case.status.system_failures), (30, 0));
    for _ in 0..=20 {
        case.launch();
        case.run();
        case.see(refused(System, Cause::ServiceAccount));
    }
    assert_eq!(case.ending().1, "MaxRelaunchesExceeded");
}

#[test]
fn a_round_in_which_no_pod_could_start_keeps_its_code() {
    for cause in [
        Cause::InvalidImageName,
        Cause::CreateContainerError,
        Cause::ImagePullBackOff,
    ] {
        let mut case = Case::with_targets(&["a", "b"]);
        case.launch();
        case.see(State::Blocked {
            cause,
            message: String::new(),
            grace: Duration::ZERO,
            retryable: false,
        });
        case.launch();
        let lacking = Fault::new(Verdict::Invalid, Cause::SecretNotFound, "no secret");
        case.observe(Observation::Refused(lacking.with_nothing_created()));
        assert_eq!(case.ending().1, cause.name());
    }
}

#[test]
fn a_target_that_stays_unreachable_ends_the_action_without_a_relaunch() {
    let mut case = Case::with_targets(&["a", "b"]);
    case.launch();
    case.run();
    while !case.status.is_final() {
        let decision = case.observe(unreadable());
        assert_eq!(decision.launch, None);
        case.now = decision.wake_at.unwrap_or(case.now);
    }
    assert_eq!(
        (case.ending().1, case.now.as_second()),
        ("TargetUnreachable", 900)
    );
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn no_target_is_left_while_it_may_have_the_workload(
        answers in vec((select(&[Denied, Wait, System]), select(&[CreateOutcome::NotCreated, CreateOutcome::OnlyIfEarlier, CreateOutcome::Unknown])), 1..30),
    ) {
        let mut case = Case::with_targets(&["a", "b", "c"]);
        let mut unsettled = None;
        for (verdict, create_outcome) in answers {
            if !case.status.is_final() {
                let target = case.is_refused(verdict, create_outcome);
                prop_assert!(unsettled.is_none_or(|unsettled| unsettled == target));
                unsettled = (create_outcome != CreateOutcome::NotCreated).then_some(target);
            }
        }
        prop_assert!(case.status.targets_tried.len() <= 3 && case.status.attempts == 1);
    }
}
