//! The sink that takes each action's record to the administrator's webhooks, archive and collector of traces.
//!
//! A finalizer keeps an action until the webhooks and the archive have its record, so a new leader sends again whatever may
//! not have arrived. All sending is in tasks of its own, apart from reconciles. Traces are sent once, as well as may be.

mod capped_log;
mod courier;
mod logs;
mod sink;
mod traces;
mod turns;
mod webhook;

use std::num::NonZeroU8;

use serde::Deserialize;
use taskaction_archive::Location;

pub use self::{
    courier::{Connections, Courier},
    sink::RecordSink,
    traces::are_traces_wanted,
    webhook::Webhook,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ArchiveSettings {
    pub url: Location,
    /// How much of one attempt's logs is kept.
    #[serde(default = "usual_log_limit")]
    #[serde(rename = "logLimitMiB")]
    pub log_limit_mib: NonZeroU8,
}

fn usual_log_limit() -> NonZeroU8 {
    NonZeroU8::new(4).unwrap_or(NonZeroU8::MIN)
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Archive(#[from] taskaction_archive::Error),
    #[error("cannot set up the client for webhooks: {0}")]
    Http(#[from] reqwest::Error),
    /// The exporter's own error may quote its headers.
    #[error("cannot set up traces: check the variables OTEL_EXPORTER_OTLP_*")]
    Traces,
}
