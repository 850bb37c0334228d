//! The order in which a namespace's waiting actions will start, as their specs and statuses show it.

use std::{collections::HashMap, fmt};

use kube::{ResourceExt, api::ListParams};
use serde::Serialize;
use taskaction_api::TaskAction;
use taskaction_lifecycle::{Cause, Rank};

use crate::session::Session;

/// By what they wait for.
#[derive(Default)]
pub struct Lines(HashMap<String, Vec<(Rank, String)>>);

#[derive(Clone, Serialize)]
pub struct Place {
    /// From 1.
    pub position: usize,
    length: usize,
    line: String,
}

impl Lines {
    /// It makes a request only if one of `actions` is in a line. Without the right to list, there are no places.
    pub async fn of(session: &Session, actions: &[TaskAction]) -> Self {
        let mut lines = Self::default();
        if actions.iter().any(|action| line_of(action).is_some()) {
            let add = |object: taskaction_cluster::RawObject| {
                if let Some((line, entry)) = object.parse().ok().as_ref().and_then(line_of) {
                    lines.0.entry(line).or_default().push(entry);
                }
            };
            if session
                .actions
                .for_each(&session.namespace, &ListParams::default(), add)
                .await
                .is_err()
            {
                return Self::default();
            }
        }
        lines.0.values_mut().for_each(|line| line.sort());
        lines
    }

    pub fn place_of(&self, action: &TaskAction) -> Option<Place> {
        let (line, entry) = line_of(action)?;
        let entries = self.0.get(&line)?;
        Some(Place {
            position: entries.binary_search(&entry).ok()? + 1,
            length: entries.len(),
            line,
        })
    }
}

fn line_of(action: &TaskAction) -> Option<(String, (Rank, String))> {
    let status = action.status.as_ref()?;
    let line = match Cause::named(&status.waiting.as_ref()?.cause) {
        Cause::Concurrency => format!("the concurrency key {}", action.spec.concurrency.as_ref()?.key),
        // The Pods of a workload that exists are not in the operator's line.
        Cause::Quota
            if status
                .attempt_history
                .last()
                .is_none_or(|last| last.finished_at.is_some()) =>
        {
            "quota".to_owned()
        }
        _ => return None,
    };
    Some((
        line,
        (
            Rank::new(action.spec.priority.unwrap_or(0), action.creation_timestamp()?.0),
            action.name_any(),
        ),
    ))
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {} in line for {}",
            self.position, self.length, self.line
        )
    }
}
