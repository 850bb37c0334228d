//! One action, and short ways to tell it what happened.

use std::time::Duration;

use taskaction_api::{TaskActionStatus, Timestamp};

use crate::{
    Action, Cause, Failure, Fault, Limits, Observation, Outcome, Policy, Report, State, Verdict, after,
    transition::{Transition, transition},
};

#[derive(Default)]
pub struct Case {
    pub action: Action,
    pub policy: Policy,
    pub status: TaskActionStatus,
    pub now: Timestamp,
    pub has_slot: bool,
}

impl Case {
    pub fn limited(limits: Limits) -> Self {
        Self {
            action: Action {
                name: "a".to_owned(),
                limits,
                ..Action::default()
            },
            ..Self::default()
        }
    }

    pub fn running(limits: Limits) -> Self {
        let mut case = Self::limited(limits);
        case.run();
        case
    }

    pub fn observe(&mut self, observation: Observation) -> Transition {
        let next = transition(
            &self.action,
            &self.policy,
            self.has_slot,
            &self.status,
            (self.now, observation),
        );
        self.status = next.status.clone();
        next
    }

    pub fn see(&mut self, state: State) -> Transition {
        self.observe(Observation::Seen(Report::new(state)))
    }

    pub fn run(&mut self) -> Transition {
        self.see(State::Running { since: self.now })
    }

    pub fn end(&mut self, outcome: Outcome) -> Transition {
        self.see(State::ended(self.now, outcome))
    }

    pub fn refuse(&mut self, verdict: Verdict, cause: Cause) -> Transition {
        self.observe(Observation::Refused(Fault::new(
            verdict,
            cause,
            "the server's words",
        )))
    }

    pub fn pass(&mut self, seconds: u64) {
        self.now = after(self.now, Duration::from_secs(seconds));
    }

    /// Moves to the end of the stored pause, and returns its whole seconds.
    pub fn sit_out_pause(&mut self) -> i64 {
        let from = std::mem::replace(&mut self.now, self.status.next_attempt_at.as_ref().unwrap().0);
        self.now.duration_since(from).as_secs()
    }

    pub fn ending(&self) -> (&str, &str) {
        (
            self.status.reason(),
            self.status.error_state.as_ref().map_or("", |error| &error.code),
        )
    }
}

pub fn queued() -> State {
    State::Queued {
        cause: None,
        message: "created".to_owned(),
    }
}

pub fn evicted() -> State {
    State::Lost {
        at: None,
        cause: Cause::Evicted,
        message: "evicted".to_owned(),
    }
}

pub fn unreadable() -> Observation {
    Observation::Unreadable(Fault::system(Cause::Unreachable, "no route"))
}

pub fn crashed() -> Outcome {
    Outcome::Failed(Failure::task("NonZeroExit", "exit 1"))
}
