//! Runs the TaskActions that Flyte 2's control plane creates, in place of Flyte's executor.
//!
//! Flyte describes a task as a protobuf template, keeps its inputs and outputs in an object store, and
//! expects events about its progress. None of that reaches the controller. [`start`] gives it three things:
//!
//! - A *translator* turns such a spec into work, and sets the status fields that only Flyte reads.
//! - *Plugins* run that work. The one for tasks asks Flyte's cache, hands the Pod, the sleep or an engine's
//!   object to the built-in plugins, or the job to a connector, and afterwards reads the task's `error.pb`.
//!   The one for conditions only waits for a signal.
//! - A *sink* sends Flyte's events, and labels and later deletes finished actions.

mod action;
mod cache;
mod condition;
mod connector;
mod engine;
mod error_file;
mod events;
pub mod messages;
mod placeholders;
mod plugin;
mod pod;
mod pod_templates;
mod rpc;
mod runner;
mod settings;
mod sink;
mod storage;
mod task;
mod task_links;
#[cfg(test)]
mod tests;
mod translator;
mod uri;

use std::sync::Arc;

pub use action::{is_flytes, is_flytes_sleep};
pub use condition::signal_value;
pub use engine::runs_on_an_engine;
pub use settings::{Options, Settings, SettingsError};
pub use sink::{EventSink, FINALIZER};
pub use task::describe_template;
use taskaction_plugin::{Registry, Waker};
pub use translator::{FlyteTranslator, work_to_preview};

/// The error codes that Flyte's plugins give, so that their metrics can exist from the start.
pub const FAILURE_CODES: &[&str] = &[
    "BadTaskSpecification",
    "OutputsNotFound",
    "ErrorFileTooLarge",
    "ErrorFileBadFormat",
    "ConditionTimedOut",
    "ConnectorRefused",
    "TaskFailedWithError",
];

/// Adds Flyte's plugins, which hand their workloads to those that `plugins` has already. `cluster` has the
/// Secrets that connectors need. Only connectors are contacted before an action needs it.
///
/// After a change of settings, what is under way passes on from the `earlier` sink and its translator: unsent events,
/// cache reservations and polls.
pub fn start(
    settings: Arc<Settings>,
    plugins: &mut Registry,
    cluster: kube::Client,
    wake: Waker,
    earlier: Option<&EventSink>,
) -> (Arc<FlyteTranslator>, Arc<EventSink>) {
    let mut translator = FlyteTranslator::offline(settings.clone());
    let mut inner = plugins.clone();
    let before = earlier.map(|sink| sink.flyte.as_ref());
    let same_cache = before.filter(|it| it.settings.cache_url == settings.cache_url);
    translator.cache = match same_cache {
        Some(before) => before.cache.clone(),
        None => settings
            .cache_url
            .as_deref()
            .map(|url| Arc::new(cache::Cache::new(url))),
    };
    if settings.files.plugins.connectors.has_endpoints() {
        let earlier = before.and_then(|it| it.connectors.as_deref());
        let connectors = Arc::new(connector::Connectors::start(
            settings,
            cluster,
            wake.clone(),
            earlier,
        ));
        inner.add(connectors.clone());
        translator.connectors = Some(connectors);
    }
    plugins.add(Arc::new(plugin::FlytePlugin {
        inner,
        cache: translator.cache.clone(),
    }));
    plugins.add(Arc::new(condition::ConditionPlugin));
    let translator = Arc::new(translator);
    (
        translator.clone(),
        Arc::new(EventSink::start(translator, wake, earlier)),
    )
}
