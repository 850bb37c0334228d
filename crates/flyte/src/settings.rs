//! Flyte's own config files, and the few settings that we add to them.

mod connectors;
mod engines;
mod files;
mod k8s;
mod lenient;
mod logs;
mod store;
mod warnings;

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub(crate) use self::{
    connectors::{Connectors, Deployment},
    engines::Ray,
    files::Plugins,
    k8s::{Copilot, DeviceClass, K8s},
    lenient::read_message,
    logs::{LinkTemplate, Logs},
    store::Store,
};
use self::{files::Files, lenient::Span};
use crate::uri::Uri;

/// The `flyte` key of the operator's own settings.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Options {
    namespaces: Option<Vec<String>>,
    storage_prefixes: Option<Vec<Uri>>,
    secrets: SecretMode,
    events_url: Option<String>,
    cache_url: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SecretMode {
    #[default]
    Webhook,
    Native,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("--flyte-config: {0}")]
    Pattern(String),
    #[error(transparent)]
    File(#[from] taskaction_documents::Error),
    #[error("Flyte's config: {0}")]
    Key(String),
}

/// It has no `Debug`, since Flyte's config may hold storage keys.
pub struct Settings {
    /// Flyte's files or one of our own keys were given. Otherwise nobody has asked us to run Flyte's actions.
    pub(crate) is_configured: bool,
    pub(crate) namespaces: Vec<String>,
    pub(crate) storage_prefixes: Vec<Uri>,
    pub(crate) secret_mode: SecretMode,
    pub(crate) events_url: Option<String>,
    pub(crate) cache_url: Option<String>,
    /// How long a finished action is kept, if they are collected at all.
    pub(crate) keep_finished: Option<Duration>,
    pub(crate) files: Files,
    /// Of everything in the files.
    digest: [u8; 32],
    /// What the operator should say once, at start.
    pub warnings: Vec<String>,
}

impl Settings {
    /// Reads the files that the patterns match, later ones over earlier ones.
    pub fn load(patterns: &[String], options: Options) -> Result<Self, SettingsError> {
        let mut merged = Value::Object(Map::new());
        for pattern in patterns {
            let paths =
                glob::glob(pattern).map_err(|error| SettingsError::Pattern(format!("{pattern}: {error}")))?;
            let paths = paths
                .collect::<Result<Vec<_>, _>>()
                .map_err(|error| SettingsError::Pattern(error.to_string()))?;
            if paths.is_empty() {
                return Err(SettingsError::Pattern(format!("no file matches {pattern}")));
            }
            for path in paths {
                for document in taskaction_documents::read_file(&path)? {
                    lenient::merge(&mut merged, Value::Object(document.parse()?));
                }
            }
        }
        Self::new((!patterns.is_empty()).then_some(&merged), options)
    }

    pub(crate) fn new(config: Option<&Value>, options: Options) -> Result<Self, SettingsError> {
        let (files, unused): (Files, _) =
            lenient::read(config.unwrap_or(&Value::Null)).map_err(SettingsError::Key)?;
        let is_configured = config.is_some() || options != Options::default();
        let mut warnings = warnings::about(&files, unused);
        let flytes_namespace = files
            .actions
            .kubernetes
            .namespace
            .clone()
            .filter(|name| !name.is_empty());
        let namespaces = options
            .namespaces
            .unwrap_or_else(|| vec![flytes_namespace.clone().unwrap_or("flyte".to_owned())]);
        if let Some(missing) = flytes_namespace.filter(|name| !namespaces.contains(name)) {
            warnings.push(format!(
                "flyte.namespaces lacks {missing}, where Flyte creates its actions, so they will all fail"
            ));
        }
        let of_the_runs = files
            .runs
            .storage_prefix
            .parse::<Uri>()
            .ok()
            .filter(|prefix| prefix.scheme != "file");
        let executor = &files.executor;
        let events_url = options.events_url.or(executor.events_service_url.clone());
        let cache_url = options.cache_url.or(executor.cache_service_url.clone());
        for (key, url, loss) in [
            (
                "flyte.eventsUrl",
                &events_url,
                "Flyte will show no attempts, logs or outputs",
            ),
            ("flyte.cacheUrl", &cache_url, "no task is cached"),
        ] {
            match url {
                Some(url) if !url.starts_with("http") || reqwest::Url::parse(url).is_err() => {
                    return Err(SettingsError::Key(format!("{key} is not an http or https URL")));
                }
                None if config.is_some() => warnings.push(format!("{key} is not set, so {loss}")),
                _ => {}
            }
        }
        let collects = config.is_some()
            && executor
                .gc
                .interval
                .is_none_or(|interval| interval.positive().is_some());
        Ok(Self {
            is_configured,
            namespaces,
            digest: Sha256::digest(config.unwrap_or(&Value::Null).to_string()).into(),
            storage_prefixes: options
                .storage_prefixes
                .unwrap_or_else(|| files.storage.bucket().into_iter().chain(of_the_runs).collect()),
            secret_mode: options.secrets,
            keep_finished: collects.then(|| executor.gc.max_ttl.map_or(Duration::from_hours(1), |ttl| ttl.0)),
            events_url,
            cache_url,
            files,
            warnings,
        })
    }

    /// Flyte's values for settings that the operator has too, where they are set.
    pub fn max_system_failures(&self) -> Option<u16> {
        Some(self.files.executor.max_system_failures).filter(|limit| *limit > 0)
    }

    pub fn image_pull_grace(&self) -> Option<Duration> {
        self.k8s().image_pull_backoff_grace_period.map(|grace| grace.0)
    }

    pub fn missing_config_grace(&self) -> Option<Duration> {
        self.k8s()
            .create_container_config_error_grace_period
            .map(|grace| grace.0)
    }

    /// Whether both were read from files with the same content.
    pub fn has_same_files_as(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    /// Where Flyte creates its actions, if its config says.
    pub(crate) fn flytes_namespace(&self) -> Option<&String> {
        self.files.actions.kubernetes.namespace.as_ref()
    }

    /// Flyte's name for the plugin of a task type. Unless its config says otherwise, that is the type itself.
    pub(crate) fn plugin_for<'a>(&'a self, task_type: &'a str) -> &'a str {
        self.files
            .tasks
            .task_plugins
            .default_for_task_types
            .get(task_type)
            .map_or(task_type, String::as_str)
    }

    pub(crate) fn k8s(&self) -> &K8s {
        &self.files.plugins.k8s
    }

    /// How often a cache reservation is renewed, or asked for again.
    pub(crate) fn heartbeat(&self) -> Duration {
        // The service lets a reservation lapse after 30 s at most, whatever is asked for.
        let longest = Duration::from_secs(10);
        self.files
            .executor
            .requeue_duration
            .positive()
            .map_or(longest, |interval| interval.min(longest))
    }
}
