//! `plugins.connector-service`: where connectors are, and how often they are asked.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::Span;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "they are Flyte's keys")]
pub struct Connectors {
    pub default_connector: Deployment,
    pub connectors: BTreeMap<String, Deployment>,
    pub connector_apps: BTreeMap<String, Deployment>,
    /// By task type: a key of `connectors`.
    pub connector_for_task_types: BTreeMap<String, String>,
    pub supported_task_types: Vec<String>,
    poll_interval: Span,
    web_api: WebApi,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Deployment {
    pub endpoint: String,
    pub insecure: Option<bool>,
    /// By the name of the call.
    timeouts: BTreeMap<String, Span>,
    default_timeout: Span,
    /// If set, it serves only the tasks of this project, and of this domain.
    pub project: String,
    pub domain: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WebApi {
    caching: Caching,
    read_rate_limiter: RateLimiter,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Caching {
    resync_interval: Span,
    workers: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RateLimiter {
    qps: u32,
}

impl Connectors {
    pub fn has_endpoints(&self) -> bool {
        !self.default_connector.endpoint.is_empty()
            || !self.connectors.is_empty()
            || !self.connector_apps.is_empty()
    }

    /// How often each connector is asked which task types it takes.
    pub fn discovery_interval(&self) -> Duration {
        self.poll_interval.positive().unwrap_or(Duration::from_secs(10))
    }

    /// How often each job is asked about.
    pub fn poll_interval(&self) -> Duration {
        self.web_api
            .caching
            .resync_interval
            .positive()
            .unwrap_or(Duration::from_secs(30))
    }

    /// How many polls of one connector may be in flight, and the least time between two.
    pub fn poll_limits(&self) -> (usize, Duration) {
        let or_ten = |number| if number == 0 { 10 } else { number };
        let workers = or_ten(self.web_api.caching.workers.into())
            .try_into()
            .unwrap_or(1);
        (
            workers,
            Duration::from_secs(1) / or_ten(self.web_api.read_rate_limiter.qps),
        )
    }
}

impl Deployment {
    /// Flyte lets a call to a named connector go on for ever. We do not.
    pub fn timeout(&self, call: &str) -> Duration {
        let own = self
            .timeouts
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(call))
            .and_then(|(_, span)| span.positive());
        let usual = Duration::from_secs(if call == "CreateTask" { 60 } else { 10 });
        own.or(self.default_timeout.positive()).unwrap_or(usual)
    }
}
