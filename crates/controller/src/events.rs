//! Sends Kubernetes Events in the background, one at a time, and drops them if too many pile up.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Client, Resource, client::Body};
use kube_runtime::events::{Event, EventType, Recorder, Reporter};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde_json::Value;
use taskaction_api::{TaskAction, text};
use taskaction_cluster::{Key, describe};
use taskaction_plugin::fault;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::cached::CachedAction;

const BACKLOG: usize = 1024;
/// So that a flood in one namespace neither crowds out nor long delays the Events of others.
const BACKLOG_PER_NAMESPACE: usize = 128;
const MESSAGE_LIMIT: usize = 1024;
/// A name has at most 253 characters.
const NAME_LIMIT: usize = 253;

/// By namespace.
type Unsent = Arc<Mutex<HashMap<Option<String>, usize>>>;

pub struct Events {
    backlog: mpsc::Sender<(ObjectReference, Event)>,
    unsent: Unsent,
    dropped: Counter,
    _sender: AbortOnDropHandle<()>,
}

impl Events {
    pub fn start(client: Client, dropped: Counter) -> Self {
        let (backlog, pending) = mpsc::channel(BACKLOG);
        let unsent = Unsent::default();
        let sender = tokio::spawn(send(client, pending, unsent.clone(), dropped.clone()));
        Self {
            backlog,
            unsent,
            dropped,
            _sender: AbortOnDropHandle::new(sender),
        }
    }

    pub fn warn(&self, key: &Key, action: &CachedAction, reason: &str, message: &str) {
        let namespace = Some(key.namespace.to_string());
        let object = ObjectReference {
            api_version: Some(TaskAction::api_version(&()).into()),
            kind: Some(TaskAction::kind(&()).into()),
            namespace: namespace.clone(),
            name: Some(key.name.to_string()),
            uid: Some(action.uid.to_string()),
            resource_version: Some(action.resource_version.to_string()),
            field_path: None,
        };
        let event = Event {
            type_: EventType::Warning,
            reason: reason.to_owned(),
            note: Some(text::capped(text::without_tasks_words(message), MESSAGE_LIMIT)),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        let mut unsent = self.unsent.lock();
        if unsent.get(&namespace) < Some(&BACKLOG_PER_NAMESPACE)
            && self.backlog.try_send((object, event)).is_ok()
        {
            *unsent.entry(namespace).or_default() += 1;
        } else {
            self.dropped.inc();
        }
    }
}

async fn send(
    client: Client,
    mut pending: mpsc::Receiver<(ObjectReference, Event)>,
    unsent: Unsent,
    dropped: Counter,
) {
    let client = with_short_names(client);
    let reporter = Reporter::from("taskaction-operator");
    while let Some((object, event)) = pending.recv().await {
        unsent.lock().retain(|namespace, count| {
            *count -= usize::from(*namespace == object.namespace);
            *count > 0
        });
        // A `Recorder` that is kept merges Events that share a reason, losing every message but the first, and
        // keeps each in memory for six minutes.
        if let Err(error) = Recorder::new(client.clone(), reporter.clone())
            .publish(&event, &object)
            .await
        {
            tracing::debug!(error = describe(&error), "cannot record an Event");
            dropped.inc();
            tokio::time::sleep(fault(&error).retry_after.unwrap_or_default()).await;
        }
    }
}

/// `Recorder` adds a dot and 16 digits to the action's name, which the API server refuses for a long one.
fn with_short_names(client: Client) -> Client {
    let shorten = async |client: Client, request: http::Request<Body>| {
        let (head, body) = request.into_parts();
        let mut event: Value = serde_json::from_slice(&body.collect_bytes().await?)?;
        if let Some(Value::String(name)) = event.pointer_mut("/metadata/name")
            && let Some((action, digits)) = name.rsplit_once('.')
        {
            *name = format!(
                "{}.{digits}",
                text::name_stem(action, NAME_LIMIT - 1 - digits.len())
            );
        }
        let body = Body::from(serde_json::to_vec(&event)?);
        Ok::<_, tower::BoxError>(client.send(http::Request::from_parts(head, body)).await?)
    };
    Client::new(
        tower::service_fn(move |request| shorten(client.clone(), request)),
        "default",
    )
}
