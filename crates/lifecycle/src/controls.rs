//! The fields of the spec by which people steer an action while it is under way.

use taskaction_api::{
    Concurrency, ExitCodeAction, ExitCodeRule, TaskActionSpec, TaskActionStatus, Timestamp,
};

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Controls {
    pub suspend: bool,
    pub concurrency: Option<Concurrency>,
    pub priority: i32,
    pub on_exit_codes: Vec<ExitCodeRule>,
}

/// Where an action stands with its concurrency key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has a workload that has not stopped, or may create one at any moment.
    Counts,
    /// Nothing but the limit keeps it from launching.
    Waits,
    Neither,
}

impl Controls {
    pub(crate) const NONE: &Self =
        &Self { suspend: false, concurrency: None, priority: 0, on_exit_codes: Vec::new() };

    pub fn of(spec: &TaskActionSpec) -> Self {
        Self {
            suspend: spec.suspend == Some(true),
            concurrency: spec.concurrency.clone(),
            priority: spec.priority.unwrap_or(0),
            on_exit_codes: spec.on_exit_codes.clone(),
        }
    }

    pub(crate) fn action_for(&self, exit_code: i32) -> Option<ExitCodeAction> {
        self.on_exit_codes.iter().find(|rule| rule.values.contains(&exit_code)).map(|rule| rule.action)
    }

    /// What stored status says. An action also counts while any of its Pods can run, whatever this returns.
    pub fn standing(&self, status: &TaskActionStatus, now: Timestamp) -> Standing {
        let has_workload =
            status.attempt_history.last().is_some_and(|last| last.finished_at.is_none() || last.stopping);
        if status.is_final() {
            Standing::Neither
        } else if status.admitted || has_workload || status.creating.is_some() {
            Standing::Counts
        } else if self.suspend || status.next_attempt_at.as_ref().is_some_and(|due| due.0 > now) {
            Standing::Neither
        } else {
            Standing::Waits
        }
    }
}
