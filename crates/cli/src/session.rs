//! The cluster and namespace that the flags point at.

use std::time::Duration;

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
        }
    }

    /// Takes `taskaction/NAME` too, as `kubectl get -o name` prints it.
    pub async fn action(&self, name: &str) -> Result<TaskAction, Error> {
        let name = name.rsplit('/').next().unwrap_or(name);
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

pub fn decode(object: &RawObject) -> Result<TaskAction, Error> {
    object
        .parse()
        .map_err(|error| Error::Failed(format!("{} cannot be decoded: {error}", object.key().name)))
}

pub fn has_ended(action: &TaskAction) -> bool {
    action.status.as_ref().is_some_and(TaskActionStatus::is_final)
}
