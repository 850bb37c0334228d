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
    let (refusals, now) = (Refusals::list(session, scope).await, Timestamp::now());
    let (mut groups, mut total) = (BTreeMap::new(), 0);
    let each = |object| {
        total += 1;
        add(&mut groups, &object, &refusals, all_namespaces, now);
    };
    session.actions.for_each(scope, &ListParams::default(), each).await?;
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count));
    if let Some(format) = session.format {
        output::data(format, &json!({"groups": groups}));
        return Ok(());
    }
    if groups.is_empty() {
        output::line(&format!("no action is waiting or has failed, of {total} in all"));
    }
    for Group { state, cause, count, actions, message } in groups {
        let (names, more) =
            (actions[..count.min(NAMES_SHOWN)].join(", "), if count > NAMES_SHOWN { ", ..." } else { "" });
        output::line(&format!("{count:>5} {state}: {cause} ({names}{more})"));
        output::line(&format!("      {}", text::capped(message.lines().next().unwrap_or_default(), 160)));
    }
    Ok(())
}

/// Groups by state and cause.
type Groups = BTreeMap<(&'static str, String), Group>;

fn add(groups: &mut Groups, object: &RawObject, refusals: &Refusals, with_namespace: bool, now: Timestamp) {
    let found = match object.parse() {
        Ok(action) => problem(&action, refusals.of(&action), now),
        Err(error) => Some(("failed", "Undecodable".to_owned(), error.to_string())),
    };
    let Some((state, cause, message)) = found else { return };
    let first = Group { state, cause: cause.clone(), count: 0, actions: Vec::new(), message };
    let (group, key) = (groups.entry((state, cause)).or_insert(first), object.key());
    group.count += 1;
    group.actions.push(if with_namespace { key.to_string() } else { key.name.into() });
}
