//! The actions that wait or have failed, grouped by cause.

use std::{cmp::Reverse, collections::BTreeMap};

use kube::api::ListParams;
use serde::Serialize;
use serde_json::json;
use taskaction_api::{Timestamp, text};
use taskaction_cluster::RawObject;

use super::{Refusals, account::problem};
use crate::{Error, output, session::Session};

const NAMES_SHOWN: usize = 3;

#[derive(Serialize)]
struct Group {
    state: &'static str,
    cause: String,
    count: usize,
    actions: Vec<String>,
    /// The message of the first action.
    message: String,
}

pub async fn many(session: &Session, all_namespaces: bool) -> Result<(), Error> {
    let scope = if all_namespaces { "" } else { &session.namespace };
    let objects = session.actions.list(scope, &ListParams::default()).await?;
    let groups = group(&objects, &Refusals::list(session, scope).await, all_namespaces, Timestamp::now());
    if let Some(format) = session.format {
        output::data(format, &json!({"groups": groups}));
        return Ok(());
    }
    if groups.is_empty() {
        output::line(&format!("no action is waiting or has failed, of {} in all", objects.len()));
    }
    for Group { state, cause, count, actions, message } in groups {
        let (names, more) =
            (actions[..count.min(NAMES_SHOWN)].join(", "), if count > NAMES_SHOWN { ", ..." } else { "" });
        output::line(&format!("{count:>5} {state}: {cause} ({names}{more})"));
        output::line(&format!("      {}", text::capped(message.lines().next().unwrap_or_default(), 160)));
    }
    Ok(())
}

/// Returns the largest group first.
fn group(objects: &[RawObject], refusals: &Refusals, with_namespaces: bool, now: Timestamp) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for object in objects {
        let found = match object.parse() {
            Ok(action) => problem(&action, refusals.of(&action), now),
            Err(error) => Some(("failed", "Undecodable".to_owned(), error.to_string())),
        };
        let Some((state, cause, message)) = found else { continue };
        let first = Group { state, cause: cause.clone(), count: 0, actions: Vec::new(), message };
        let (group, key) = (groups.entry((state, cause)).or_insert(first), object.key());
        group.count += 1;
        group.actions.push(if with_namespaces { key.to_string() } else { key.name.into() });
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count));
    groups
}
