//! Submits tasks and follows them to their end.

use futures::future::join_all;
use serde_json::{Map, Value, json};
use taskaction_api::{TaskAction, condition};

use crate::{
    Error,
    arguments::{Container, Run},
    follow::{Watch, follow},
    manifests, schema,
    session::{Session, decode},
};

pub async fn run(session: &Session, options: Run) -> Result<(), Error> {
    let mut wanted = match &options.name {
        Some(name) => vec![from_flags(name, &session.namespace, &options.container)],
        None => {
            manifests::read(&options.files, session)?.into_iter().map(|manifest| manifest.action).collect()
        }
    };
    for action in &mut wanted {
        set_limits(&mut action["spec"], &options);
        if let Some((field, problem)) = schema::first_mistake(action) {
            return Err(Error::Input(format!("{field}: {problem}")));
        }
    }
    let mut created = Vec::new();
    for action in &wanted {
        match session
            .actions
            .create(action["metadata"]["namespace"].as_str().unwrap_or_default(), action)
            .await
        {
            Ok(object) => created.push(decode(&object)?),
            Err(error) => {
                session.confirm(&created, "created, and keeps running");
                return Err(error.into());
            }
        }
    }
    if options.detach {
        session.confirm(&created, "created");
        return Ok(());
    }
    let watch = Watch {
        phases: true,
        logs: session.format.is_none(),
        prefix: created.len() > 1,
        from_attempt: 1,
        to_attempt: i32::MAX,
    };
    let ended =
        join_all(created.iter().map(async |action| Box::pin(follow(session, action, watch)).await.action))
            .await;
    if session.format.is_some() {
        session.confirm(&ended, "");
    }
    let failures: Vec<_> = ended.iter().filter_map(failure).collect();
    if failures.is_empty() { Ok(()) } else { Err(Error::Failed(failures.join("\n"))) }
}

fn failure(action: &TaskAction) -> Option<String> {
    let (name, status) =
        (action.metadata.name.as_deref().unwrap_or_default(), action.status.clone().unwrap_or_default());
    match &status.error_state {
        _ if status.holds(condition::SUCCEEDED).is_some() => None,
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

fn from_flags(name: &str, namespace: &str, flags: &Container) -> Value {
    let entry = |resource: &str, amount: &Option<String>| {
        amount.clone().map(|amount| (resource.to_owned(), Value::from(amount)))
    };
    let requests: Map<_, _> =
        entry("cpu", &flags.cpu).into_iter().chain(entry("memory", &flags.memory)).collect();
    let limits = flags.limit.iter().map(|(resource, amount)| (resource.clone(), amount.as_str().into()));
    let limits: Map<_, _> = entry("memory", &flags.memory).into_iter().chain(limits).collect();
    // The kubelet would expand `$(NAME)` and halve `$$`; a shell has already had its turn.
    let literal = |text: &String| text.replace('$', "$$");
    let container = json!({
        "name": "main",
        "image": flags.image,
        "command": flags.command.iter().map(literal).collect::<Vec<_>>(),
        "env": flags.env.iter().map(|(name, value)| json!({"name": name, "value": literal(value)})).collect::<Vec<_>>(),
        "resources": {"requests": requests, "limits": limits},
    });
    let spec = json!({"template": {"spec": {"containers": [container]}}});
    json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

fn set_limits(spec: &mut Value, flags: &Run) {
    for (field, value) in [
        ("retries", json!(flags.retries)),
        ("retryBackoff", json!(flags.retry_backoff)),
        ("timeout", json!(flags.timeout)),
        ("queueTimeout", json!(flags.queue_timeout)),
        ("deadline", json!(flags.deadline)),
        ("targets", json!(Some(&flags.targets).filter(|names| !names.is_empty()))),
    ] {
        if !value.is_null() {
            spec[field] = value;
        }
    }
}
