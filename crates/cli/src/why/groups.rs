//! The actions that wait or have failed, grouped by cause.

use std::{cmp::Reverse, collections::BTreeMap};

use kube::{ResourceExt, api::ListParams};
use serde::Serialize;
use serde_json::json;
use taskaction_api::{ARRAY_LABEL, Key, RETRY_OF, TaskAction, Timestamp, text};
use taskaction_cluster::RawObject;

use super::{
    Refusals,
    account::problem,
    lines::{Lines, Place},
};
use crate::{
    Error, output,
    selection::{drop_retried, without_work},
    session::Session,
    tally::{ActionState, Tally},
};

const NAMES_SHOWN: usize = 3;

#[derive(Serialize)]
struct Group {
    state: &'static str,
    cause: String,
    count: usize,
    actions: Vec<String>,
    /// The message of the first action.
    message: String,
    /// Which of them will start first, if they wait in a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Next>,
}

#[derive(Serialize)]
struct Next {
    action: String,
    place: Place,
}

pub async fn many(session: &Session, selector: Option<&str>, all_namespaces: bool) -> Result<(), Error> {
    let scope = if all_namespaces { "" } else { &session.namespace };
    let refusals = Refusals::list(session, scope).await;
    let now = Timestamp::now();
    let mut groups = BTreeMap::new();
    let mut total = 0;
    let mut actions = Vec::new();
    let each = |object: RawObject| {
        total += 1;
        match object.parse::<TaskAction>() {
            Ok(action) => {
                let matters = selector.is_some()
                    || action.annotations().contains_key(RETRY_OF)
                    || problem(&action, refusals.of(&action), now).is_some();
                actions.extend(matters.then(|| without_work(action)));
            }
            Err(error) => add(
                &mut groups,
                object.key(),
                ("failed", "Undecodable".to_owned(), error.to_string()),
                all_namespaces,
            ),
        }
    };
    let params = ListParams {
        // An array speaks for its children, unless they are asked for.
        label_selector: Some(selector.map_or(format!("!{ARRAY_LABEL}"), str::to_owned)),
        ..ListParams::default()
    };
    session.actions.for_each(scope, &params, each).await?;
    drop_retried(&mut actions);
    let mut tally = Tally::default();
    for action in &actions {
        tally.add(action);
        if let Some(problem) = problem(action, refusals.of(action), now) {
            add(
                &mut groups,
                Key::new(action.namespace().unwrap_or_default(), action.name_any()),
                problem,
                all_namespaces,
            );
        }
    }
    let mut waiters = actions;
    waiters.retain(|action| {
        selector.is_some() && !all_namespaces && ActionState::of(action) == ActionState::Waiting
    });
    find_next(&mut groups, &waiters, &Lines::of(session, &waiters).await);
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count));
    if let Some(format) = session.format {
        let data = if selector.is_some() {
            json!({"tally": tally, "groups": groups})
        } else {
            json!({"groups": groups})
        };
        output::data(format, &data);
        return Ok(());
    }
    if selector.is_some() && total > 0 {
        output::line(&tally.to_string());
    } else if groups.is_empty() {
        output::line(&format!("no action is waiting or has failed, of {total} in all"));
    }
    for Group {
        state,
        cause,
        count,
        actions,
        message,
        next,
    } in groups
    {
        let names = actions[..count.min(NAMES_SHOWN)].join(", ");
        let more = if count > NAMES_SHOWN { ", ..." } else { "" };
        output::line(&format!("{count:>5} {state}: {cause} ({names}{more})"));
        output::line(&format!(
            "      {}",
            text::capped(message.lines().next().unwrap_or_default(), 160)
        ));
        if let Some(Next { action, place }) = next {
            output::line(&format!("      next is {action}, {place}"));
        }
    }
    Ok(())
}

fn find_next(groups: &mut Groups, waiters: &[TaskAction], lines: &Lines) {
    for waiter in waiters {
        let cause = waiter
            .status
            .as_ref()
            .and_then(|status| Some(status.waiting.as_ref()?.cause.clone()));
        if let Some((group, place)) = cause
            .and_then(|cause| groups.get_mut(&("waiting", cause)))
            .zip(lines.place_of(waiter))
            && group
                .next
                .as_ref()
                .is_none_or(|next| place.position < next.place.position)
        {
            group.next = Some(Next {
                action: waiter.name_any(),
                place,
            });
        }
    }
}

/// Groups by state and cause.
type Groups = BTreeMap<(&'static str, String), Group>;

fn add(
    groups: &mut Groups,
    key: Key,
    (state, cause, message): (&'static str, String, String),
    with_namespace: bool,
) {
    let first = Group {
        state,
        cause: cause.clone(),
        count: 0,
        actions: Vec::new(),
        message,
        next: None,
    };
    let group = groups.entry((state, cause)).or_insert(first);
    group.count += 1;
    group.actions.push(if with_namespace {
        key.to_string()
    } else {
        key.name.into()
    });
}
