//! Submits tasks and follows them to their end.

pub mod array_flags;
mod base;

use futures::future::{OptionFuture, try_join_all};
use kube::ResourceExt;
use serde_json::{Value, json};
use taskaction_api::{Key, TaskAction, condition};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    Error,
    arguments::{LogPart, Run},
    follow::{Watch, follow},
    last_lines, output, overrides, schema,
    session::Session,
    stdin,
    steer::{self, Steer},
};

pub async fn run(session: &Session, options: Run) -> Result<(), Error> {
    let array = array_flags::fields(&options.array)?;
    let mut wanted = base::actions(session, &options).await?;
    for action in &mut wanted {
        for (key, value) in &options.labels {
            overrides::set(action, &["metadata", "labels", key], json!(value));
        }
        let spec = &mut action["spec"];
        if options.suspend {
            spec["suspend"] = true.into();
        }
        array_flags::apply(spec, &array)?;
        let of_items = array_flags::variables(&spec["array"]);
        overrides::apply(spec, &options.overrides, &of_items)?;
        check(action)?;
    }
    if options.only_print {
        output::manifests(session.format, &wanted);
        return Ok(());
    }
    stdin::refuse_if_needed(&options.overrides.container.command)?;
    // Listening starts before the first create, so that no signal leaves an action behind.
    let interrupt = options.abort_on_interrupt.then(interrupt).transpose()?;
    let mut created = Vec::new();
    for action in wanted {
        match session.submit(action).await {
            Ok(action) => created.push(action),
            Err(error) => {
                session.confirm(&created, "created, and keeps running");
                return Err(error);
            }
        }
    }
    stdin::warn_if_unread();
    if options.detach {
        session.confirm(&created, "created");
        return Ok(());
    }
    let whole_log = LogPart::default();
    let watch = Watch {
        phases: true,
        logs: session.format.is_none().then_some(&whole_log),
        prefix: created.len() > 1,
        from_attempt: 1,
        to_attempt: i32::MAX,
    };
    let followed = tokio::select! {
            followed = try_join_all(created.iter().map(|action| Box::pin(follow(session, action, watch)))) => followed?,
            Some(signal) = OptionFuture::from(interrupt) => {
                steer::each(session, created.clone(), Steer::Abort).await?;
                if options.rm {
     remove(session, &created).await?;
    }
                return Err(Error::Interrupted(signal));
            }
        };
    let is_log_complete = followed.iter().all(|followed| followed.is_log_complete);
    let ended: Vec<_> = followed.into_iter().map(|followed| followed.action).collect();
    if session.format.is_some() {
        session.confirm(&ended, "");
    }
    for action in ended
        .iter()
        .filter(|action| action.spec.array.is_some() && !options.rm)
    {
        let (name, namespace) = (action.name_any(), action.namespace().unwrap_or_default());
        output::note(&format!(
            "`kubectl taskaction results {name} -n {namespace}` has a row for each item"
        ));
    }
    for action in ended.iter().filter(|action| failure(action).is_some()) {
        show_last_lines(session, action).await;
    }
    if options.rm {
        remove(session, &ended).await?;
        if let Some(failed) = ended.iter().find(|action| failure(action).is_some()) {
            return Err(Error::Failed(format!(
                "{} did not succeed, and has been deleted",
                failed.name_any()
            )));
        }
    }
    outcome(&ended)?;
    is_log_complete.then_some(()).ok_or(Error::Cluster(
        "the task succeeded, but its log is incomplete".to_owned(),
    ))
}

/// The log that was streamed is not always the one that explains the failure.
async fn show_last_lines(session: &Session, action: &TaskAction) {
    let Some(log) = last_lines::of(session, action).await else {
        return;
    };
    let record = action
        .status
        .as_ref()
        .and_then(|status| status.attempt_history.last());
    let has_run = record.is_some_and(|record| record.started_at.is_some() || record.pods_started);
    if session.format.is_some() || !has_run || !log.is_primary {
        output::note(&format!(
            "the log of container {} in {} ends with:\n{}",
            log.container, log.pod, log.text
        ));
    }
}

/// A success only if every one has succeeded.
pub fn outcome(ended: &[TaskAction]) -> Result<(), Error> {
    let failures: Vec<_> = ended.iter().filter_map(failure).collect();
    if failures.is_empty() {
        Ok(())
    } else {
        Err(Error::Failed(failures.join("\n")))
    }
}

/// Resolves to the number of the signal.
pub fn interrupt() -> Result<impl Future<Output = i32>, Error> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let [first, second] = kinds.map(|kind| {
        signal(kind).map_err(|error| Error::Input(format!("cannot listen for signals: {error}")))
    });
    let mut interrupt = first?;
    let mut terminate = second?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt().as_raw_value(),
            _ = terminate.recv() => SignalKind::terminate().as_raw_value(),
        }
    })
}

fn failure(action: &TaskAction) -> Option<String> {
    let name = action.metadata.name.as_deref().unwrap_or_default();
    let status = action.status.clone().unwrap_or_default();
    match &status.error_state {
        _ if status.true_condition(condition::SUCCEEDED).is_some() => None,
        Some(error) => {
            let namespace = action.metadata.namespace.as_deref().unwrap_or_default();
            Some(format!(
                "{name} failed with {}; see `kubectl taskaction why {name} -n {namespace}`",
                error.code
            ))
        }
        None => Some(format!("{name} was deleted before it ended")),
    }
}

/// Refuses here what the API server or the operator would refuse.
pub fn check(action: &Value) -> Result<(), Error> {
    match schema::first_mistake(action) {
        Some((field, problem)) => Err(Error::Input(format!("{field}: {problem}"))),
        None => array_flags::check(action),
    }
}

/// For `--rm`.
async fn remove(session: &Session, actions: &[TaskAction]) -> Result<(), Error> {
    for action in actions {
        let key = Key::new(action.namespace().unwrap_or_default(), action.name_any());
        session
            .actions
            .delete(&key, &action.uid().unwrap_or_default(), "Background")
            .await?;
    }
    Ok(())
}
