//! `wait`: exits with the outcome of a set of actions.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures::TryStreamExt;
use kube::ResourceExt;
use serde_json::json;
use taskaction_api::{TaskAction, Timestamp, duration};
use taskaction_lifecycle::after;
use tokio::time::timeout;

use crate::{
    Error,
    arguments::Wait,
    array::{self, Runs},
    changes, output,
    progress::Progress,
    run,
    selection::{drop_retried, without_work},
    session::Session,
    tally::Tally,
};

const EXPIRED: &str = "the set is older than its ttlSecondsAfterFinished, so an action that failed may have been \
    deleted already; --count confirms that none was";

pub async fn wait(session: &Session, options: &Wait) -> Result<(), Error> {
    let selection = &options.selection;
    let mut found = selection.some_actions(session).await?;
    let mut arrays = BTreeMap::new();
    for action in found.iter_mut().filter(|action| action.spec.array.is_some()) {
        let runs = Runs::of(session, action).await?;
        if selection.selector.is_none() {
            *action = runs.latest.clone();
        }
        arrays.insert(runs.latest.name_any(), (runs, Progress::default()));
    }
    let mut doubt = None;
    if selection.selector.is_some() {
        let may_have_expired = may_have_expired(&found, Timestamp::now());
        drop_retried(&mut found);
        doubt = match options.count {
            Some(count) => {
                (count != found.len()).then(|| format!("{} actions match, and not {count}", found.len()))
            }
            None => may_have_expired.then(|| EXPIRED.to_owned()),
        };
        doubt
            .as_ref()
            .inspect(|doubt| output::note(&format!("warning: {doubt}")));
    }
    let mut changes = pin!(changes::of(session, &found, selection.selector.clone()));
    let mut actions: BTreeMap<_, _> = found
        .into_iter()
        .map(|action| (action.name_any(), action))
        .collect();
    let all_ended = async {
        while let Some(action) = changes.try_next().await? {
            if let Some((runs, progress)) = arrays.get_mut(&action.name_any()) {
                progress.show(&action);
                runs.latest = action.clone();
            }
            actions.insert(action.name_any(), without_work(action));
        }
        Ok::<_, Error>(())
    };
    let ended = timeout(options.timeout.unwrap_or(Duration::MAX), all_ended).await;
    let actions: Vec<_> = actions.into_values().collect();
    let mut tally = Tally::default();
    for action in &actions {
        tally.add(action);
    }
    let arrays: BTreeMap<_, _> = arrays
        .into_values()
        .map(|(runs, _)| (runs.first().name_any(), runs.whole()))
        .collect();
    match session.format {
        Some(format) if arrays.is_empty() => output::data(format, &json!({"tally": tally})),
        Some(format) => output::data(format, &json!({"tally": tally, "arrays": arrays})),
        None => {
            for (name, items) in &arrays {
                output::line(&format!("{name}: {}", array::counts(items)));
            }
            output::line(&tally.to_string());
        }
    }
    ended.map_err(|_| Error::TimedOut)??;
    run::outcome(&actions)?;
    doubt.map_or(Ok(()), |doubt| Err(Error::Cluster(doubt)))
}

/// Whether an action that was created with the oldest of these, and ended at once, could be gone by now.
fn may_have_expired(actions: &[TaskAction], now: Timestamp) -> bool {
    let oldest = actions.iter().filter_map(ResourceExt::creation_timestamp).min();
    let default =
        |action: &TaskAction| duration::parse(action.status.as_ref()?.default_failure_ttl.as_ref()?).ok();
    let shortest = actions
        .iter()
        .filter_map(|action| action.spec.ttl().or_else(|| default(action)))
        .min();
    oldest
        .zip(shortest)
        .is_some_and(|(created, ttl)| after(created.0, ttl) <= now)
}
