//! Submits tasks and follows them to their end.

mod array_flags;

use std::collections::BTreeSet;

use futures::future::{OptionFuture, try_join_all};
use kube::ResourceExt;
use serde_json::{Map, Value, json};
use taskaction_api::{TaskAction, condition};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    Error,
    arguments::{Container, LogPart, Run},
    follow::{Watch, follow},
    last_lines, manifests, output, schema,
    session::Session,
    stdin,
    steer::{self, Steer},
};

pub async fn run(session: &Session, options: Run) -> Result<(), Error> {
    let array = array_flags::fields(&options.array)?;
    let mut wanted = if options.files.is_empty() {
        vec![from_flags(
            options.name.as_deref(),
            &session.namespace,
            &options.container,
            &array_flags::variables(&array.clone().into()),
        )]
    } else {
        manifests::read(&options.files, session)?
            .into_iter()
            .map(|manifest| manifest.action)
            .collect()
    };
    for action in &mut wanted {
        apply_flags(action, &options);
        array_flags::apply(&mut action["spec"], &array)?;
        if let Some((field, problem)) = schema::first_mistake(action) {
            return Err(Error::Input(format!("{field}: {problem}")));
        }
        array_flags::check(action)?;
    }
    if options.only_print {
        output::manifests(session.format, &wanted);
        return Ok(());
    }
    stdin::refuse_if_needed(&options.container.command)?;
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
            return Err(Error::Interrupted(signal));
        }
    };
    let is_log_complete = followed.iter().all(|followed| followed.is_log_complete);
    let ended: Vec<_> = followed.into_iter().map(|followed| followed.action).collect();
    if session.format.is_some() {
        session.confirm(&ended, "");
    }
    for action in ended.iter().filter(|action| action.spec.array.is_some()) {
        let (name, namespace) = (action.name_any(), action.namespace().unwrap_or_default());
        output::note(&format!(
            "`kubectl taskaction results {name} -n {namespace}` has a row for each item"
        ));
    }
    for action in ended.iter().filter(|action| failure(action).is_some()) {
        show_last_lines(session, action).await;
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
fn interrupt() -> Result<impl Future<Output = i32>, Error> {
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

fn from_flags(name: Option<&str>, namespace: &str, flags: &Container, of_items: &BTreeSet<String>) -> Value {
    let entry = |resource: &str, amount: &Option<String>| {
        amount
            .clone()
            .map(|amount| (resource.to_owned(), Value::from(amount)))
    };
    let requests: Map<_, _> = entry("cpu", &flags.cpu)
        .into_iter()
        .chain(entry("memory", &flags.memory))
        .collect();
    let limits = flags
        .limit
        .iter()
        .map(|(resource, amount)| (resource.clone(), amount.as_str().into()));
    let limits: Map<_, _> = entry("memory", &flags.memory).into_iter().chain(limits).collect();
    // A shell has already had its turn, so only an item's variables are left for the kubelet to expand.
    let literal = |text: &String| {
        let restore = |text: String, name| text.replace(&format!("$$({name})"), &format!("$({name})"));
        of_items.iter().fold(taskaction_items::literal(text), restore)
    };
    let container = json!({
        "name": "main",
        "image": flags.image,
        "command": flags.command.iter().map(literal).collect::<Vec<_>>(),
        "env": flags.env.iter().map(|(name, value)| json!({"name": name, "value": literal(value)})).collect::<Vec<_>>(),
        "resources": {"requests": requests, "limits": limits},
    });
    let spec = json!({"template": {"spec": {"containers": [container]}}});
    let metadata = match name {
        Some(name) => json!({"name": name, "namespace": namespace}),
        None => {
            json!({"generateName": name_prefix(flags.image.as_deref().unwrap_or_default()), "namespace": namespace})
        }
    };
    json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "metadata": metadata, "spec": spec})
}

/// `trainer-` for `registry.example.com/ml/trainer:3`.
fn name_prefix(image: &str) -> String {
    let repository = image
        .rsplit('/')
        .next()
        .and_then(|last| last.split([':', '@']).next())
        .unwrap_or_default();
    let stem: String = repository
        .chars()
        .take(30)
        .map(|it| {
            if it.is_ascii_alphanumeric() {
                it.to_ascii_lowercase()
            } else {
                '-'
            }
        })
        .collect();
    format!(
        "{}-",
        Some(stem.trim_matches('-'))
            .filter(|stem| !stem.is_empty())
            .unwrap_or("task")
    )
}

fn apply_flags(action: &mut Value, flags: &Run) {
    for (key, value) in &flags.labels {
        if !action["metadata"]["labels"].is_object() {
            action["metadata"]["labels"] = json!({});
        }
        action["metadata"]["labels"][key] = value.as_str().into();
    }
    let rules = [
        ("Fail", &flags.fail_on_exit_codes),
        ("Ignore", &flags.ignore_exit_codes),
    ]
    .into_iter();
    let rules: Vec<_> = rules
        .filter(|(_, codes)| !codes.is_empty())
        .map(|(action, codes)| json!({"values": codes, "action": action}))
        .collect();
    for (field, value) in [
        ("suspend", json!(flags.suspend.then_some(true))),
        ("concurrency", json!(flags.concurrency)),
        ("priority", json!(flags.priority)),
        (
            "onExitCodes",
            json!(Some(rules).filter(|rules| !rules.is_empty())),
        ),
        ("retries", json!(flags.retries)),
        ("retryBackoff", json!(flags.retry_backoff)),
        ("timeout", json!(flags.timeout)),
        ("queueTimeout", json!(flags.queue_timeout)),
        ("deadline", json!(flags.deadline)),
        (
            "targets",
            json!(Some(&flags.targets).filter(|names| !names.is_empty())),
        ),
    ] {
        if !value.is_null() {
            action["spec"][field] = value;
        }
    }
}
