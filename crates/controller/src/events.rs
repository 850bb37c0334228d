//! Sends Kubernetes Events in the background, one at a time, and drops them if too many pile up.
//!
//! kube's `Recorder` is not used. It writes to the API group `events.k8s.io` and patches, and an
//! installation that manages its own RBAC has granted neither.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{api::core::v1::Event, apimachinery::pkg::apis::meta::v1::Time};
use kube::Client;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde_json::{Value, json};
use taskaction_api::{Timestamp, text};
use taskaction_cluster::{Collection, describe};
use taskaction_plugins::fault;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::action::Action;

/// The reason of the Event that says that the API server refuses our writes to an action. It holds for
/// as long as the action has the resource version that the Event names.
pub const UPDATE_REFUSED: &str = "UpdateRefused";

const BACKLOG: usize = 1024;
/// So that a flood in one namespace neither crowds out nor long delays the Events of others.
const BACKLOG_PER_NAMESPACE: usize = 128;
const MESSAGE_LIMIT: usize = 1024;

pub struct Events {
    backlog: mpsc::Sender<(String, Value)>,
    unsent: Arc<Mutex<HashMap<String, usize>>>,
    dropped: Counter,
    _sender: AbortOnDropHandle<()>,
}

impl Events {
    pub fn start(client: Client, dropped: Counter) -> Self {
        let (backlog, mut pending) = mpsc::channel::<(String, Value)>(BACKLOG);
        let (events, refused) = (Collection::of::<Event>(client), dropped.clone());
        let unsent = Arc::<Mutex<HashMap<String, usize>>>::default();
        let counts = unsent.clone();
        let sender = tokio::spawn(async move {
            while let Some((namespace, event)) = pending.recv().await {
                counts.lock().retain(|name, count| {
                    *count -= usize::from(*name == namespace);
                    *count > 0
                });
                if let Err(error) = events.create(&namespace, &event).await {
                    tracing::debug!(error = describe(&error), "cannot record an Event");
                    refused.inc();
                    tokio::time::sleep(fault(&error).retry_after.unwrap_or_default()).await;
                }
            }
        });
        Self { backlog, unsent, dropped, _sender: AbortOnDropHandle::new(sender) }
    }

    pub fn warn(&self, action: &Action, reason: &str, message: &str) {
        let (key, now) = (&action.key, Time(Timestamp::now()));
        let stem = text::name_stem(&key.name, 200);
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{stem}.{:016x}", fastrand::u64(..))},
            "involvedObject": {
                "apiVersion": "flyte.org/v1", "kind": "TaskAction", "namespace": key.namespace, "name": key.name, "uid": action.uid,
                "resourceVersion": action.resource_version.as_str(),
            },
            "type": "Warning",
            "reason": reason,
            "message": text::capped(message, MESSAGE_LIMIT),
            "source": {"component": "taskaction-operator"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        let (mut unsent, namespace) = (self.unsent.lock(), key.namespace.to_string());
        if unsent.get(&namespace) < Some(&BACKLOG_PER_NAMESPACE)
            && self.backlog.try_send((namespace.clone(), event)).is_ok()
        {
            *unsent.entry(namespace).or_default() += 1;
        } else {
            self.dropped.inc();
        }
    }
}
