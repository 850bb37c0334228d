//! The cluster and namespace that the flags point at.

use std::time::Duration;

use futures::{Stream, StreamExt, future::ready};
use kube::{Api, Client};
use kube_runtime::watcher::{self, Event};
use serde_json::{Value, json};
use taskaction_api::TaskAction;
use taskaction_cluster::{Connection, ConnectionOptions, Kubeconfig, RequestMetrics};

use crate::{
    Error,
    arguments::{Format, Global},
    output,
};

pub struct Session {
    /// It contacts nothing until a request is made, and then fails with the reason if it cannot.
    pub client: Client,
    pub namespace: String,
    pub namespace_is_explicit: bool,
    pub format: Option<Format>,
}

impl Session {
    pub async fn new(Global { namespace, context, kubeconfig, impersonate, output }: Global) -> Self {
        let credentials =
            Kubeconfig { source: kubeconfig, context }.load().map(|it| it.impersonating(impersonate));
        let usual = async { credentials.as_ref().ok()?.namespace().await }.await;
        let user_agent = concat!("kubectl-taskaction/", env!("CARGO_PKG_VERSION"));
        let options = ConnectionOptions {
            user_agent,
            timeout: Duration::from_secs(35),
            metrics: RequestMetrics::default(),
        };
        Self {
            client: Connection::new(move || credentials.clone(), options).client(None),
            namespace_is_explicit: namespace.is_some(),
            namespace: namespace.or(usual).unwrap_or("default".to_owned()),
            format: output,
        }
    }

    pub fn actions(&self, namespace: &str) -> Api<TaskAction> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Takes `taskaction/NAME` too, as `kubectl get -o name` prints it.
    pub async fn action(&self, name: &str) -> Result<TaskAction, Error> {
        let name = name.rsplit('/').next().unwrap_or(name);
        let collection = taskaction_cluster::Collection::of::<TaskAction>(self.client.clone());
        let found = collection.get(&taskaction_cluster::Key::new(&self.namespace, name)).await?;
        let found = found.ok_or_else(|| {
            Error::Input(format!("there is no TaskAction \"{name}\" in namespace {}", self.namespace))
        })?;
        found.parse().map_err(|error| Error::Failed(format!("{name} cannot be decoded: {error}")))
    }

    /// Each version of an action until it is deleted, through any outage.
    pub fn follow(&self, action: &TaskAction) -> impl Stream<Item = TaskAction> + use<> {
        let (meta, mut listed) = (action.metadata.clone(), false);
        let config =
            watcher::Config::default().fields(&format!("metadata.name={}", meta.name.unwrap_or_default()));
        let events = watcher::watcher(self.actions(meta.namespace.as_deref().unwrap_or_default()), config)
            .then(async |event| {
                if let Err(error) = &event {
                    output::note(&format!("cannot follow the action, and will try again: {error}"));
                    tokio::time::sleep(Duration::from_secs(3)).await;
                }
                event.ok()
            });
        let versions = events.map(move |event| match event {
            Some(Event::Apply(action) | Event::InitApply(action)) if action.metadata.uid == meta.uid => {
                listed = true;
                Ok(Some(action))
            }
            Some(Event::Init) => {
                listed = false;
                Ok(None)
            }
            Some(Event::InitDone) if listed => Ok(None),
            None => Ok(None),
            Some(_) => Err(()),
        });
        versions
            .take_while(|version| ready(version.is_ok()))
            .filter_map(|version| ready(version.ok().flatten()))
    }

    /// Prints the actions if data was asked for, else kubectl's usual line for each.
    pub fn confirm(&self, actions: &[TaskAction], what_happened: &str) {
        match (self.format, actions) {
            (Some(format), [action]) => output::data(format, &json!(action)),
            (Some(format), _) => output::data(format, &list(json!(actions))),
            (None, _) => {
                for name in actions.iter().filter_map(|action| action.metadata.name.as_ref()) {
                    output::line(&format!("taskaction.flyte.org/{name} {what_happened}"));
                }
            }
        }
    }
}

pub fn list(items: Value) -> Value {
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = items;
    list
}
