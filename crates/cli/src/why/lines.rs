//! The order in which a namespace's waiting actions will start, as their specs and statuses show it.

use std::{collections::HashMap, fmt};

use kube::{ResourceExt, api::ListParams};
use serde::Serialize;
use taskaction_api::TaskAction;
use taskaction_lifecycle::{Cause, Rank, slots::holds_by_status};

use crate::session::Session;

const HOLDERS_SHOWN: usize = 5;

/// Each map is by what the actions wait for.
#[derive(Default)]
pub struct Lines {
    waiters: HashMap<String, Vec<(Rank, String)>>,
    holders: HashMap<String, Vec<String>>,
}

#[derive(Clone, Serialize)]
pub struct Place {
    /// From 1.
    pub position: usize,
    length: usize,
    line: String,
    /// The actions that have the slots of its concurrency key.
    holders: Vec<String>,
}

impl Lines {
    /// It makes a request only if one of `actions` is in a line. Without the right to list, there are no places.
    pub async fn of(session: &Session, actions: &[TaskAction]) -> Self {
        let mut lines = Self::default();
        if actions.iter().any(|action| line_of(action).is_some()) {
            let add = |object: taskaction_cluster::RawObject| {
                let Ok(action) = object.parse::<TaskAction>() else {
                    return;
                };
                if let Some((line, entry)) = line_of(&action) {
                    lines.waiters.entry(line).or_default().push(entry);
                }
                if let Some((concurrency, status)) =
                    action.spec.concurrency.as_ref().zip(action.status.as_ref())
                    && holds_by_status(status, &concurrency.key)
                {
                    lines
                        .holders
                        .entry(line_for(&concurrency.key))
                        .or_default()
                        .push(action.name_any());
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
        lines.waiters.values_mut().for_each(|line| line.sort());
        lines
    }

    pub fn place_of(&self, action: &TaskAction) -> Option<Place> {
        let (line, entry) = line_of(action)?;
        let entries = self.waiters.get(&line)?;
        Some(Place {
            position: entries.binary_search(&entry).ok()? + 1,
            length: entries.len(),
            holders: self.holders.get(&line).cloned().unwrap_or_default(),
            line,
        })
    }
}

fn line_for(concurrency_key: &str) -> String {
    format!("the concurrency key {concurrency_key}")
}

fn line_of(action: &TaskAction) -> Option<(String, (Rank, String))> {
    let status = action.status.as_ref()?;
    let line = match Cause::named(&status.waiting.as_ref()?.cause) {
        Cause::Concurrency => line_for(&action.spec.concurrency.as_ref()?.key),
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
        )?;
        match self.holders.as_slice() {
            [] => Ok(()),
            all => {
                let more = if all.len() > HOLDERS_SHOWN { ", ..." } else { "" };
                write!(
                    f,
                    ", held by {}{more}",
                    all[..all.len().min(HOLDERS_SHOWN)].join(", ")
                )
            }
        }
    }
}
