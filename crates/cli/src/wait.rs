//! `wait`: exits with the outcome of a set of actions.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures::TryStreamExt;
use kube::ResourceExt;
use taskaction_api::TaskAction;
use tokio::time::timeout;

use crate::{
    Error,
    arguments::Selection,
    changes, output, run,
    selection::{RETRY_OF, is_retry_of, without_work},
    session::Session,
    tally::{ActionState, Tally},
};

pub async fn wait(session: &Session, selection: &Selection, limit: Option<Duration>) -> Result<(), Error> {
    let mut found = selection.some_actions(session).await?;
    if selection.selector.is_some() {
        drop_retried(&mut found);
    }
    let mut changes = pin!(changes::of(session, &found, selection.selector.clone()));
    let mut actions: BTreeMap<_, _> = found
        .into_iter()
        .map(|action| (action.name_any(), action))
        .collect();
    let all_ended = async {
        while let Some(action) = changes.try_next().await? {
            actions.insert(action.name_any(), without_work(action));
        }
        Ok::<_, Error>(())
    };
    let ended = timeout(limit.unwrap_or(Duration::MAX), all_ended).await;
    let actions: Vec<_> = actions.into_values().collect();
    let mut tally = Tally::default();
    for action in &actions {
        tally.add(action);
    }
    match session.format {
        Some(format) => output::data(format, &serde_json::json!({"tally": tally})),
        None => output::line(&tally.to_string()),
    }
    ended.map_err(|_| Error::TimedOut)??;
    run::outcome(&actions)
}

/// A failure that has been run again no longer decides the set's outcome: its copy does.
fn drop_retried(actions: &mut Vec<TaskAction>) {
    let copies: Vec<_> = actions
        .iter()
        .filter(|action| action.annotations().contains_key(RETRY_OF))
        .cloned()
        .collect();
    actions.retain(|action| {
        ActionState::of(action) == ActionState::Succeeded
            || !copies.iter().any(|copy| is_retry_of(copy, action))
    });
}
