//! How many actions of a set are in each state.

use std::fmt;

use serde::Serialize;
use taskaction_api::{TaskAction, condition, reason};

#[derive(Clone, Copy, PartialEq)]
pub enum ActionState {
    Succeeded,
    Failed,
    Aborted,
    Running,
    Waiting,
}

#[derive(Default, Serialize)]
pub struct Tally {
    total: usize,
    succeeded: usize,
    failed: usize,
    aborted: usize,
    running: usize,
    waiting: usize,
}

impl ActionState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Aborted => "aborted",
            Self::Running => "running",
            Self::Waiting => "waiting",
        }
    }

    pub fn of(action: &TaskAction) -> Self {
        match &action.status {
            Some(status) if status.true_condition(condition::SUCCEEDED).is_some() => Self::Succeeded,
            Some(status) if status.reason() == reason::ABORTED => Self::Aborted,
            Some(status) if status.is_final() => Self::Failed,
            Some(status) if status.reason() == reason::EXECUTING => Self::Running,
            _ => Self::Waiting,
        }
    }
}

impl Tally {
    pub fn add(&mut self, action: &TaskAction) {
        self.total += 1;
        *match ActionState::of(action) {
            ActionState::Succeeded => &mut self.succeeded,
            ActionState::Failed => &mut self.failed,
            ActionState::Aborted => &mut self.aborted,
            ActionState::Running => &mut self.running,
            ActionState::Waiting => &mut self.waiting,
        } += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            total,
            succeeded,
            failed,
            aborted,
            running,
            waiting,
        } = *self;
        let counts = [
            (succeeded, "succeeded"),
            (failed, "failed"),
            (aborted, "aborted"),
            (running, "running"),
            (waiting, "waiting"),
        ];
        let parts: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, state)| format!("{count} {state}"))
            .collect();
        write!(
            f,
            "{total} {}: {}",
            if total == 1 { "action" } else { "actions" },
            parts.join(", ")
        )
    }
}
