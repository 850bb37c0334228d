//! The cluster and namespace that the flags point at.

use std::{cell::Cell, time::Duration};

use kube::Client;
use serde_json::json;
use taskaction_api::{TaskAction, TaskActionStatus};
use taskaction_cluster::{
    Collection, Connection, ConnectionOptions, Credentials, Key, Kubeconfig, RawObject, RequestMetrics,
};

use crate::{
    Error,
    arguments::{Format, Global},
    output,
};

pub struct Session {
    pub connection: Connection,
    /// It contacts nothing until a request is made, and then fails with the reason if it cannot.
    pub client: Client,
    pub actions: Collection,
    pub namespace: String,
    pub namespace_is_explicit: bool,
    pub format: Option<Format>,
    /// How many of the selected actions could not be decoded. The command goes on without them, and then fails.
    pub undecodable: Cell<usize>,
}

impl Session {
    pub fn new(
        Global {
            namespace,
            context,
            kubeconfig,
            impersonate,
            output,
        }: Global,
    ) -> Self {
        let credentials = Kubeconfig {
            source: kubeconfig,
            context,
        }
        .load_as_kubectl_does()
        .map(|it| it.impersonating(impersonate));
        let usual = credentials.as_ref().ok().and_then(Credentials::namespace);
        let user_agent = concat!("kubectl-taskaction/", env!("CARGO_PKG_VERSION"));
        let options = ConnectionOptions {
            user_agent,
            timeout: Duration::from_secs(35),
            // Some commands take a whole list at once.
            response_limit: 1 << 30,
            metrics: RequestMetrics::default(),
        };
        let connection = Connection::new(move || credentials.clone(), options);
        let client = connection.client(None);
        Self {
            connection,
            actions: Collection::of::<TaskAction>(client.clone()),
            client,
            namespace_is_explicit: namespace.is_some(),
            namespace: namespace.or(usual).unwrap_or("default".to_owned()),
            format: output,
            undecodable: Cell::new(0),
        }
    }

    /// Takes `taskaction/NAME` too, as `kubectl get -o name` prints it.
    pub async fn action(&self, name: &str) -> Result<TaskAction, Error> {
        let name = match name.split_once('/') {
            None => name,
            Some((kind, name)) if is_our_kind(kind) && !name.is_empty() && !name.contains('/') => name,
            Some(_) => {
                return Err(Error::Input(format!(
                    "\"{name}\" is not the name of a TaskAction; a namespace is given with -n"
                )));
            }
        };
        let found = self.actions.get(&Key::new(&self.namespace, name)).await?;
        let found = found.ok_or_else(|| {
            Error::Input(format!(
                "there is no TaskAction \"{name}\" in namespace {}",
                self.namespace
            ))
        })?;
        decode(&found)
    }

    /// Prints the actions if data was asked for, else kubectl's usual line for each.
    pub fn confirm(&self, actions: &[TaskAction], what_happened: &str) {
        match (self.format, actions) {
            (Some(format), [action]) => output::data(format, &json!(action)),
            (Some(format), _) => output::data(format, &output::list(json!(actions))),
            (None, _) => {
                for name in actions.iter().filter_map(|action| action.metadata.name.as_ref()) {
                    output::line(&format!("taskaction.flyte.org/{name} {what_happened}"));
                }
            }
        }
    }
}

/// Whether kubectl would take this for the kind TaskAction.
fn is_our_kind(word: &str) -> bool {
    let word = word.to_lowercase();
    let (kind, group) = word.split_once('.').unwrap_or((&word, "flyte.org"));
    ["ta", "taskaction", "taskactions"].contains(&kind) && ["flyte.org", "v1.flyte.org"].contains(&group)
}

pub fn decode(object: &RawObject) -> Result<TaskAction, Error> {
    object
        .parse()
        .map_err(|error| Error::Failed(format!("{} cannot be decoded: {error}", object.key().name)))
}

pub fn has_ended(action: &TaskAction) -> bool {
    action.status.as_ref().is_some_and(TaskActionStatus::is_final)
}
