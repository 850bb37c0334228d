//! `logs`: prints the logs of an attempt, or follows actions.

mod archived;
pub mod items;

use futures::future::join_all;
use kube::ResourceExt;
use taskaction_api::{AttemptRecord, TaskAction};

use crate::{
    Error,
    arguments::{LogPart, Logs},
    follow::{Followed, Watch, follow},
    output, pod_log, pods,
    session::Session,
};

pub async fn logs(session: &Session, options: &Logs) -> Result<(), Error> {
    let (actions, records) = options.selection.actions_or_records(session).await?;
    let is_set = actions.len() + records.len() > 1 || options.selection.selector.is_some();
    let print = async |action| match Box::pin(of_any_action(session, action, options, is_set)).await {
        // In a set, some may not have started.
        Err(Error::Input(why)) if is_set && !has_run(action) => {
            output::note(&why);
            Ok(())
        }
        printed => printed,
    };
    let mut result = Ok(());
    for record in &records {
        let prefix = if is_set {
            format!("[{}] ", record.name)
        } else {
            String::new()
        };
        result = first_error(
            result,
            archived::of_record(session, record, options, &prefix).await,
        );
    }
    if options.follow {
        return join_all(actions.iter().map(print))
            .await
            .into_iter()
            .fold(result, first_error);
    }
    for action in &actions {
        result = first_error(result, print(action).await);
    }
    result
}

/// A later error is only printed.
fn first_error(earlier: Result<(), Error>, later: Result<(), Error>) -> Result<(), Error> {
    if let (Err(_), Err(later)) = (&earlier, &later) {
        output::note(&format!("error: {later}"));
    }
    earlier.and(later)
}

fn unless_gone(workloads: &[&str]) -> Result<(), Error> {
    match workloads {
        [] => Ok(()),
        _ => Err(Error::Cluster(format!(
            "the log of {} is gone with its Pod",
            workloads.join(" and of ")
        ))),
    }
}

/// Prints the logs of each workload from its Pods, or else from the archive.
async fn of_workloads(
    session: &Session,
    action: &TaskAction,
    records: &[&AttemptRecord],
    prefix: &str,
    part: &LogPart,
) -> Result<(), Error> {
    let mut result = Ok(());
    let mut gone = Vec::new();
    for record in records {
        let found = pods::of(session, action, record).await?;
        let pods = &found.pods;
        let before = output::log_bytes();
        let mut printed = pod_log::print(session, action, record, &found, None, prefix, part).await;
        let has_failed = printed.is_err() && output::log_bytes() == before;
        let has_lost_members = record
            .members
            .as_ref()
            .is_some_and(|it| it.loss.is_some() || !it.killed.is_empty());
        if has_failed || has_lost_members {
            let done: Vec<_> = pods
                .iter()
                .filter(|_| !has_failed)
                .map(ResourceExt::name_any)
                .collect();
            match archived::of_workload(session, action, &record.workload, &done, part, prefix).await {
                Some(stored) if has_failed => printed = stored,
                Some(stored) => printed = first_error(printed, stored),
                None if pods.is_empty() && matches!(printed, Err(Error::Input(_))) && has_started(record) => {
                    printed = Ok(());
                    gone.push(record.workload.as_str());
                }
                None => {}
            }
        }
        result = first_error(result, printed);
    }
    first_error(result, unless_gone(&gone))
}

fn has_started(record: &AttemptRecord) -> bool {
    record.started_at.is_some() || record.pods_started
}

fn has_run(action: &TaskAction) -> bool {
    let mut records = action.status.iter().flat_map(|status| &status.attempt_history);
    pods::has_pods(action) && records.next_back().is_some_and(has_started)
}

async fn of_any_action(
    session: &Session,
    action: &TaskAction,
    options: &Logs,
    is_set: bool,
) -> Result<(), Error> {
    let name = action.name_any();
    if action.spec.array.is_some() {
        return items::print(session, action, options).await;
    }
    if options.part.index.is_some() {
        return Err(Error::not_an_array(&name));
    }
    let prefix = if is_set {
        format!("[{name}] ")
    } else {
        String::new()
    };
    one(session, action, options, &options.part, &prefix).await
}

fn unless_incomplete(followed: &Followed) -> Result<(), Error> {
    followed
        .is_log_complete
        .then_some(())
        .ok_or(Error::Cluster("the log is incomplete".to_owned()))
}

async fn one(
    session: &Session,
    action: &TaskAction,
    options: &Logs,
    part: &LogPart,
    prefix: &str,
) -> Result<(), Error> {
    let name = action.name_any();
    let attempt = options.attempt;
    if !pods::has_pods(action) {
        return Err(Error::Input(format!("{name} only waits, so it has no log")));
    }
    let status = action.status.clone().unwrap_or_default();
    if options.follow && attempt.is_none_or(|attempt| attempt == status.attempts) && !status.is_final() {
        let watch = Watch {
            phases: false,
            logs: Some(part),
            prefix: !prefix.is_empty(),
            from_attempt: status.attempts,
            to_attempt: attempt.unwrap_or(i32::MAX),
        };
        return unless_incomplete(&Box::pin(follow(session, action, watch)).await?);
    }
    let record = status
        .attempt_history
        .iter()
        .rfind(|record| attempt.is_none_or(|attempt| record.attempt == attempt));
    let which = attempt.map_or(String::new(), |attempt| format!(" for attempt {attempt}"));
    let record = record.ok_or_else(|| {
        Error::Input(format!(
            "{name} has no Pod{which}; see `kubectl taskaction why {name} -n {}`",
            session.namespace
        ))
    })?;
    // An attempt has several workloads if one was lost. Its last lines are those of the last.
    let is_part = |it: &&AttemptRecord| {
        it.workload == record.workload
            || (it.attempt == record.attempt && has_started(it) && part.tail.is_none())
    };
    of_workloads(
        session,
        action,
        &status.attempt_history.iter().filter(is_part).collect::<Vec<_>>(),
        prefix,
        part,
    )
    .await
}
