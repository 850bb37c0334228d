//! The cluster and namespace that the flags point at.

use std::cell::Cell;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, api::PostParams};
use serde_json::{Value, json};
use taskaction_api::{CREATOR_ANNOTATION, TaskAction, TaskActionStatus};
use taskaction_archive::Archive;
use taskaction_cluster::{Collection, Key, Kubeconfig, RawObject};
use taskaction_settings::Config;
use tokio::sync::OnceCell;

use crate::{
    Error,
    arguments::{Format, Global},
    installed, output,
    site::{Site, Sites},
};

pub struct Session {
    pub sites: Sites,
    /// That of the cluster which has the actions.
    pub client: Client,
    pub actions: Collection,
    pub namespace: String,
    pub namespace_is_explicit: bool,
    pub format: Option<Format>,
    /// How many of the selected actions could not be decoded. The command goes on without them, and then fails.
    pub undecodable: Cell<usize>,
    pub archive_url: Option<String>,
    /// See [`crate::archived::open`].
    pub archive: OnceCell<Option<Archive>>,
    settings: OnceCell<Result<Config, String>>,
    caller: OnceCell<Option<String>>,
}

impl Session {
    pub fn new(
        Global {
            namespace,
            context,
            kubeconfig,
            impersonate,
            target_context,
            archive,
            output,
        }: Global,
    ) -> Self {
        let sites = Sites::new(
            &Kubeconfig {
                source: kubeconfig,
                context,
            },
            impersonate,
            target_context.into_iter().collect(),
        );
        let Site {
            client,
            namespace: usual,
            ..
        } = sites.own.clone();
        Self {
            sites,
            actions: Collection::of::<TaskAction>(client.clone()),
            client,
            namespace_is_explicit: namespace.is_some(),
            namespace: namespace.or(usual).unwrap_or("default".to_owned()),
            format: output,
            undecodable: Cell::new(0),
            archive_url: archive,
            archive: OnceCell::new(),
            settings: OnceCell::new(),
            caller: OnceCell::new(),
        }
    }

    /// Those of the operator that serves the namespace, or why they are not known.
    pub async fn settings(&self) -> Result<&Config, &String> {
        let find = async || {
            installed::settings(&self.client, &self.namespace, &[])
                .await
                .map(|(_, config)| config)
        };
        self.settings.get_or_init(find).await.as_ref()
    }

    /// The user's name, as the API server knows it.
    pub async fn caller(&self) -> Option<&String> {
        let ask = async || {
            let review = Api::all(self.client.clone())
                .create(&PostParams::default(), &SelfSubjectReview::default())
                .await;
            review.ok()?.status?.user_info?.username
        };
        self.caller.get_or_init(ask).await.as_ref()
    }

    /// Creates an action in the caller's name.
    pub async fn submit(&self, mut action: Value) -> Result<TaskAction, Error> {
        let metadata = &mut action["metadata"];
        let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
        annotations.remove(CREATOR_ANNOTATION);
        annotations.extend(
            self.caller()
                .await
                .map(|name| (CREATOR_ANNOTATION.to_owned(), json!(name))),
        );
        metadata["annotations"] = annotations.into();
        let namespace = action["metadata"]["namespace"]
            .as_str()
            .unwrap_or(&self.namespace);
        decode(&self.actions.create(namespace, &action).await?)
    }

    pub async fn action(&self, name: &str) -> Result<TaskAction, Error> {
        self.find(name)
            .await?
            .ok_or_else(|| Error::Input(self.absence_of(name)))
    }

    pub async fn find(&self, name: &str) -> Result<Option<TaskAction>, Error> {
        let found = self
            .actions
            .get(&Key::new(&self.namespace, bare_name(name)?))
            .await?;
        found.as_ref().map(decode).transpose()
    }

    pub fn absence_of(&self, name: &str) -> String {
        format!(
            "there is no TaskAction \"{}\" in namespace {}",
            bare_name(name).unwrap_or(name),
            self.namespace
        )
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

/// Takes `taskaction/NAME` too, as `kubectl get -o name` prints it.
pub fn bare_name(name: &str) -> Result<&str, Error> {
    match name.split_once('/') {
        None => Ok(name),
        Some((kind, name)) if is_our_kind(kind) && !name.is_empty() && !name.contains('/') => Ok(name),
        Some(_) => Err(Error::Input(format!(
            "\"{name}\" is not the name of a TaskAction; a namespace is given with -n"
        ))),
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
