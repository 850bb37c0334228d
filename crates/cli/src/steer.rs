//! `abort`, `suspend` and `resume`: edits of actions that are under way.

use std::future::ready;

use futures::StreamExt;
use kube::ResourceExt;
use serde_json::json;
use taskaction_api::TaskAction;
use taskaction_cluster::Key;
use taskaction_flyte::is_flytes;
use taskaction_lifecycle::Rank;
use tokio::time::timeout;

use crate::{
    Error,
    arguments::Selection,
    array, changes, output,
    session::{Session, has_ended},
    why::{NO_OPERATOR, SILENCE},
};

#[derive(Clone, Copy)]
pub enum Steer {
    Abort,
    Suspend,
    Resume,
}

pub async fn selected(session: &Session, selection: &Selection, how: Steer) -> Result<(), Error> {
    let mut actions = array::latest_runs(session, selection.some_actions(session).await?).await?;
    if matches!(how, Steer::Resume) {
        // The first to be resumed gets the first slot.
        actions.sort_by_key(Rank::of);
    } else {
        // Waiters go first. Otherwise each would start in the slot that another has just left.
        actions.sort_by_key(|action| {
            action
                .status
                .as_ref()
                .is_none_or(|status| status.waiting.is_none())
        });
    }
    // In a set, those that have ended are simply not meant.
    if matches!(how, Steer::Resume | Steer::Suspend)
        && selection.selector.is_none()
        && let Some(ended) = actions.iter().find(|action| has_ended(action))
    {
        return Err(Error::Input(format!("{} has already ended", ended.name_any())));
    }
    let last_to_stop = actions
        .iter()
        .rfind(|action| !has_ended(action) && !is_flytes(&action.spec))
        .cloned();
    each(session, actions, how).await?;
    match last_to_stop.filter(|_| matches!(how, Steer::Abort)) {
        Some(action) => confirm_abort(session, &action).await,
        None => Ok(()),
    }
}

/// An abort is only a field, so without an operator the task would run on unnoticed.
async fn confirm_abort(session: &Session, action: &TaskAction) -> Result<(), Error> {
    let versions = changes::of(session, std::slice::from_ref(action), None);
    // Somebody who may not watch gets an error at once, and no confirmation.
    timeout(
        SILENCE,
        versions.take_while(|version| ready(version.is_ok())).count(),
    )
    .await
    .map(drop)
    .map_err(|_| {
        Error::Cluster(format!(
            "the abort is stored, but {} has not ended: {NO_OPERATOR}",
            action.name_any()
        ))
    })
}

/// A refusal does not keep the other actions from being changed.
pub async fn each(session: &Session, actions: Vec<TaskAction>, how: Steer) -> Result<(), Error> {
    let mut changed = Vec::new();
    let mut result = Ok(());
    for action in actions {
        match one(session, action, how).await {
            Ok((action, _)) if session.format.is_some() => changed.push(action),
            Ok((action, what_happened)) => session.confirm(&[action], what_happened),
            Err(error) => {
                if let Err(earlier) = std::mem::replace(&mut result, Err(error)) {
                    output::note(&format!("error: {earlier}"));
                }
            }
        }
    }
    if result.is_ok() || !changed.is_empty() {
        session.confirm(&changed, "");
    }
    result
}

async fn one(session: &Session, action: TaskAction, how: Steer) -> Result<(TaskAction, &'static str), Error> {
    let key = Key::new(action.namespace().unwrap_or_default(), action.name_any());
    let uid = action.uid().unwrap_or_default();
    let set = async |field: &str, value: bool| {
        let operation = json!({"op": "add", "path": format!("/spec/{field}"), "value": value});
        session.actions.patch(&key, &uid, vec![operation]).await
    };
    let is_suspended = action.spec.suspend == Some(true);
    let (changed, what_happened) = match how {
        _ if has_ended(&action) => (session.actions.get(&key).await?, "had already ended"),
        // That is how Flyte tells an abort from a failure.
        Steer::Abort if is_flytes(&action.spec) => {
            (session.actions.delete(&key, &uid, "Background").await?, "deleted")
        }
        Steer::Abort => (set("abort", true).await?, "aborted"),
        Steer::Suspend => (
            set("suspend", true).await?,
            if is_suspended {
                "was already suspended"
            } else {
                "suspended"
            },
        ),
        Steer::Resume if is_suspended => (set("suspend", false).await?, "resumed"),
        Steer::Resume => (session.actions.get(&key).await?, "was not suspended"),
    };
    if matches!(how, Steer::Resume) && changed.is_none() {
        return Err(Error::Input(format!("{} has been deleted", key.name)));
    }
    Ok((
        changed.and_then(|object| object.parse().ok()).unwrap_or(action),
        what_happened,
    ))
}
