//! The order in which a namespace's waiting actions will start, as their specs and statuses show it.

use std::{collections::HashMap, fmt, time::Instant};

use kube::{ResourceExt, api::ListParams};
use serde::Serialize;
use taskaction_api::{Key, TaskAction, Timestamp};
use taskaction_lifecycle::{
    Action, Cause, Limits, Snapshot, TargetChoice,
    admission::{self, Admission, Claims, Destination},
};

use crate::session::Session;

const HOLDERS_SHOWN: usize = 5;

/// The operator's own admission, built from the same claims that a new leader would find.
#[derive(Default)]
pub struct Lines {
    admission: Admission,
    places: HashMap<Key, admission::Place>,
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
        let mut found = Vec::new();
        let add = |object: taskaction_cluster::RawObject| {
            found.extend(
                object
                    .parse()
                    .ok()
                    .map(|action| (object.key(), claims_of(action))),
            );
        };
        let all = ListParams::default();
        if !actions.iter().any(is_in_a_line)
            || session
                .actions
                .for_each(&session.namespace, &all, add)
                .await
                .is_err()
        {
            return Self::default();
        }
        let locate = |action: &Key, target: &str| {
            let there = Destination {
                target: target.into(),
                namespace: action.namespace.clone(),
            };
            Some((there, true))
        };
        let mut admission = Admission::default();
        // Only the operator sees the workloads, so this view is never complete, and grants nothing.
        admission.restore(found, |_| false, locate, Instant::now());
        Self {
            places: admission.places(),
            admission,
        }
    }

    pub fn place_of(&self, action: &TaskAction) -> Option<Place> {
        let key = Key::new(action.namespace()?, action.name_any());
        let place = self.places.get(&key).filter(|_| is_in_a_line(action))?;
        let concurrency_key = place.concurrency_key.as_deref();
        let holders = concurrency_key
            .into_iter()
            .flat_map(|it| self.admission.holders(&key.namespace, it));
        Some(Place {
            position: place.position,
            length: place.length,
            line: concurrency_key.map_or("quota".to_owned(), |it| format!("the concurrency key {it}")),
            holders: holders.map(|holder| holder.name.to_string()).collect(),
        })
    }
}

fn is_in_a_line(action: &TaskAction) -> bool {
    let waiting = action.status.as_ref().and_then(|status| status.waiting.as_ref());
    waiting.is_some_and(|it| matches!(Cause::named(&it.cause), Cause::Concurrency | Cause::Quota))
}

fn claims_of(
    TaskAction {
        metadata,
        spec,
        status,
    }: TaskAction,
) -> Claims {
    let status = status.unwrap_or_default();
    // The operator's default targets are not known here, but status names those that it has tried.
    let tried = status.targets_tried.iter().map(|tried| TargetChoice {
        name: tried.target.clone(),
        unschedulable_after: None,
    });
    let action = Action {
        uid: metadata.uid.unwrap_or_default(),
        created_at: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
        deleted_at: metadata.deletion_timestamp.map(|time| time.0),
        targets: tried.collect(),
        ..Action::default()
    };
    let snapshot = Snapshot {
        now: Timestamp::now(),
        action: Some(action.with_spec(&spec, &Limits::default())),
        status: Some(status),
        ..Snapshot::default()
    };
    admission::claims(&snapshot, &[], |_| true)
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
