//! `wait`: exits with the outcome of a set of actions.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    time::Duration,
};

use futures::StreamExt;
use kube::{Api, ResourceExt, api::ApiResource};
use kube_runtime::watcher::{self, Event};
use taskaction_api::TaskAction;
use taskaction_cluster::RawObject;
use tokio::time::{sleep, timeout};

use crate::{
    Error,
    arguments::Selection,
    output, run,
    selection::{RETRY_OF, is_retry_of, without_work},
    session::{Session, decode, has_ended},
    tally::{Standing, Tally},
};

/// Keeps a list of large actions from filling memory.
const PAGE_SIZE: u32 = 50;

pub async fn wait(session: &Session, selection: &Selection, limit: Option<Duration>) -> Result<(), Error> {
    let found = selection.some_actions(session).await?;
    let mut actions: BTreeMap<_, _> =
        found.into_iter().map(|action| (action.uid().unwrap_or_default(), action)).collect();
    if selection.selector.is_some() {
        drop_retried(&mut actions);
    }
    let ended =
        timeout(limit.unwrap_or(Duration::MAX), until_all_have_ended(session, selection, &mut actions)).await;
    let (mut actions, mut tally): (Vec<_>, _) = (actions.into_values().collect(), Tally::default());
    actions.sort_by_key(ResourceExt::name_any);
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
fn drop_retried(actions: &mut BTreeMap<String, TaskAction>) {
    let copies: Vec<_> =
        actions.values().filter(|action| action.annotations().contains_key(RETRY_OF)).cloned().collect();
    actions.retain(|_, action| {
        Standing::of(action) == Standing::Succeeded || !copies.iter().any(|copy| is_retry_of(copy, action))
    });
}

/// Keeps `actions`, which is by UID, up to date. One that is deleted stays as it was last seen.
async fn until_all_have_ended(
    session: &Session,
    selection: &Selection,
    actions: &mut BTreeMap<String, TaskAction>,
) -> Result<(), Error> {
    let mut open: HashSet<_> =
        actions.iter().filter(|(_, action)| !has_ended(action)).map(|(uid, _)| uid.clone()).collect();
    let mut config = watcher::Config::default().page_size(PAGE_SIZE);
    config.label_selector.clone_from(&selection.selector);
    config.field_selector = actions
        .values()
        .next()
        .filter(|_| actions.len() == 1)
        .map(|only| format!("metadata.name={}", only.name_any()));
    let api = Api::<RawObject>::namespaced_with(
        session.client.clone(),
        &session.namespace,
        &ApiResource::erase::<TaskAction>(&()),
    );
    let (mut events, mut listed) = (pin!(watcher::watcher(api, config)), HashSet::new());
    while !open.is_empty()
        && let Some(event) = events.next().await
    {
        let is_deleted = matches!(event, Ok(Event::Delete(_)));
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitDone) => open.retain(|uid| listed.contains(uid)),
            Ok(Event::InitApply(object) | Event::Apply(object) | Event::Delete(object))
                if open.contains(object.uid()) =>
            {
                let (uid, action) = (object.uid().to_owned(), without_work(decode(&object)?));
                if is_deleted || has_ended(&action) {
                    open.remove(&uid);
                }
                listed.insert(uid.clone());
                actions.insert(uid, action);
            }
            Ok(_) => {}
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(refusal))
                | watcher::Error::WatchStartFailed(kube::Error::Api(refusal)),
            ) if refusal.code == 403 => return Err(kube::Error::Api(refusal).into()),
            Err(error) => {
                output::note(&format!("cannot follow the actions, and will try again: {error}"));
                sleep(Duration::from_secs(3)).await;
            }
        }
    }
    Ok(())
}
