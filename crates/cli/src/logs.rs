//! `logs`: prints the logs of an attempt, or follows actions.

mod items;

use futures::future::join_all;
use kube::ResourceExt;
use taskaction_api::TaskAction;

use crate::{
    Error,
    arguments::{LogPart, Logs},
    follow::{Followed, Watch, follow},
    output, pod_log, pods,
    session::Session,
};

pub async fn logs(session: &Session, options: &Logs) -> Result<(), Error> {
    let actions = options.selection.some_actions(session).await?;
    let is_set = actions.len() > 1 || options.selection.selector.is_some();
    let print = async |action| match Box::pin(of_any_action(session, action, options, is_set)).await {
        // In a set, some may not have started.
        Err(Error::Input(why)) if is_set && !has_run(action) => {
            output::note(&why);
            Ok(())
        }
        printed => printed,
    };
    if options.follow {
        return join_all(actions.iter().map(print)).await.into_iter().collect();
    }
    let mut result = Ok(());
    for action in &actions {
        let printed = print(action).await;
        if let (Err(_), Err(later)) = (&result, &printed) {
            output::note(&format!("error: {later}"));
        }
        result = result.and(printed);
    }
    result
}

fn has_run(action: &TaskAction) -> bool {
    let mut records = action.status.iter().flat_map(|status| &status.attempt_history);
    pods::has_pods(action)
        && records
            .next_back()
            .is_some_and(|it| it.started_at.is_some() || it.pods_started)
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
        return Err(Error::Input(format!(
            "{name} is not an array, so it has no --index"
        )));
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
    pod_log::print(session, action, record, None, prefix, part).await
}
