//! One action, and short ways to tell it what happened.

use std::time::Duration;

use taskaction_api::{TaskActionStatus, Timestamp};

use crate::{
    Cause, Controls, Decision, Failure, Fault, Limits, Observation, Outcome, Policy, Report, State, Subject,
    Verdict, after, decide::step, reconcile::Inputs,
};

#[derive(Default)]
pub struct Action {
    pub subject: Subject,
    pub policy: Policy,
    pub status: TaskActionStatus,
    pub now: Timestamp,
    pub controls: Controls,
    pub has_slot: bool,
}

impl Action {
    pub fn limited(limits: Limits) -> Self {
        Self { subject: Subject { name: "a".to_owned(), limits, ..Subject::default() }, ..Self::default() }
    }

    pub fn running(limits: Limits) -> Self {
        let mut action = Self::limited(limits);
        action.run();
        action
    }

    pub fn observe(&mut self, observation: Observation) -> Decision {
        let inputs = Inputs {
            controls: &self.controls,
            has_slot: self.has_slot,
            ..Inputs::new(&self.subject, &self.policy)
        };
        let decision = step(&inputs, &self.status, observation.into(), self.now);
        self.status = decision.status.clone();
        decision
    }

    pub fn see(&mut self, state: State) -> Decision {
        self.observe(Observation::Seen(Report::new(state)))
    }

    pub fn run(&mut self) -> Decision {
        self.see(State::Running { since: self.now })
    }

    pub fn end(&mut self, outcome: Outcome) -> Decision {
        self.see(State::ended(self.now, outcome))
    }

    pub fn refuse(&mut self, verdict: Verdict, cause: Cause) -> Decision {
        self.observe(Observation::Refused(Fault::new(verdict, cause, "the server's words")))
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
        (self.status.reason(), self.status.error_state.as_ref().map_or("", |error| &error.code))
    }
}

pub fn queued() -> State {
    State::Queued { cause: None, message: "created".to_owned() }
}

pub fn evicted() -> State {
    State::Lost { at: None, cause: Cause::Evicted, message: "evicted".to_owned() }
}

pub fn unreadable() -> Observation {
    Observation::Unreadable(Fault::system(Cause::Unreachable, "no route"))
}

pub fn crashed() -> Outcome {
    Outcome::Failed(Failure::task("NonZeroExit", "exit 1"))
}
