//! Follows an action to its end, showing its phases and the log of each attempt.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures::{FutureExt, TryStreamExt};
use kube::ResourceExt;
use taskaction_api::TaskAction;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Error,
    arguments::LogPart,
    changes, output, pod_log, pods,
    progress::Progress,
    session::{Session, has_ended},
    why,
};

/// How long we wait, after an action has ended, for its Pods to stop and their logs to arrive.
const LAST_LINES: Duration = Duration::from_secs(45);

#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub phases: bool,
    pub logs: Option<&'a LogPart>,
    /// Put the action's name before each line of its log.
    pub prefix: bool,
    pub from_attempt: i32,
    /// Stop when a later attempt begins.
    pub to_attempt: i32,
}

pub struct Followed {
    /// As it was last seen: ended, or about to be deleted.
    pub action: TaskAction,
    pub is_log_complete: bool,
}

pub async fn follow(session: &Session, action: &TaskAction, watch: Watch<'_>) -> Result<Followed, Error> {
    let name = action.name_any();
    let has_pods = pods::has_pods(action);
    let (started, mut to_print) = mpsc::unbounded_channel();
    let printer = async {
        let prefix = if watch.prefix {
            format!("[{name}] ")
        } else {
            String::new()
        };
        let mut is_complete = true;
        while let Some(((record, ended), part)) = to_print.recv().await.zip(watch.logs) {
            let print = async {
                let found = pods::of(session, action, &record).await?;
                pod_log::print(session, action, &record, &found, Some(&ended), &prefix, part).await
            };
            if let Err(error) = print.await {
                output::note(&format!("{name}: no log: {error}"));
                // A Pod that has been deleted has no log to miss.
                is_complete &= matches!(error, Error::Input(_));
            }
        }
        is_complete
    }
    .shared();
    let mut latest = action.clone();
    let watcher = async {
        let started = started;
        let mut versions = pin!(changes::of(session, std::slice::from_ref(action), None));
        let mut shown = String::new();
        let mut printed = HashMap::new();
        let mut progress = Progress::default();
        let mut silence = pin!(sleep(why::SILENCE));
        while !has_ended(&latest) {
            tokio::select! {
                version = versions.try_next() => latest = if let Some(version) = version? { version } else { break },
                () = &mut silence, if shown.is_empty() => {
                    let refusals = why::Refusals::list(session, &action.namespace().unwrap_or_default()).await;
                    shown = format!("{name}: {}", refusals.of(action).unwrap_or(why::NO_OPERATOR));
                    output::note(&shown);
                }
            }
            let Some(status) = latest
                .status
                .as_ref()
                .filter(|status| !status.conditions.is_empty())
            else {
                continue;
            };
            let phase = format!("{name}: {}: {}", status.reason(), status.message());
            if std::mem::replace(&mut shown, phase) != shown && watch.phases {
                if action.spec.array.is_some() {
                    progress.show(&latest);
                } else {
                    output::note(&shown);
                }
            }
            let attempts = watch.from_attempt..=watch.to_attempt;
            let wanted = status
                .attempt_history
                .iter()
                .filter(|it| watch.logs.is_some() && has_pods && attempts.contains(&it.attempt));
            for record in wanted.filter(|record| record.started_at.is_some() || record.pods_started) {
                // Dropping the guard tells the printer that the workload has ended.
                let guard = printed.entry(record.workload.clone()).or_insert_with(|| {
                    let ended = CancellationToken::new();
                    let _ = started.send((record.clone(), ended.clone()));
                    Some(ended.drop_guard())
                });
                guard.take_if(|_| record.finished_at.is_some());
            }
            if status.attempts > watch.to_attempt {
                break;
            }
        }
        Ok::<_, Error>(())
    };
    tokio::select! {
        watched = watcher => watched?,
        // It ends only when the watcher has.
        _ = printer.clone() => {}
    }
    let is_log_complete = loop {
        // A long log may need more time, and gets it for as long as lines keep coming.
        let printed = output::log_bytes();
        match timeout(LAST_LINES, printer.clone()).await {
            Ok(is_complete) => break is_complete,
            Err(_) if output::log_bytes() > printed => {}
            Err(_) => {
                output::note(&format!(
                    "{name}: the log may be incomplete: it has not ended, and nothing more arrives"
                ));
                break false;
            }
        }
    };
    Ok(Followed {
        action: latest,
        is_log_complete,
    })
}
