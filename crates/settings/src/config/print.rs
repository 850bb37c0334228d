//! Turns the settings in force back into a file.

use serde_json::{Map, Value, json};
use taskaction_api::duration::format;
use taskaction_cluster::Kubeconfig;

use super::{Config, LogFormat};

const FILE_ONLY_KEYS: [&str; 7] = [
    "notify",
    "archive",
    "verdictRules",
    "flyte",
    "targets",
    "defaultTargets",
    "allowedKinds",
];

/// The part of a settings file that no flag can change, without credentials.
pub fn as_written(file: Value, flyte_config: &[String]) -> Map<String, Value> {
    let mut keys = if let Value::Object(keys) = file {
        keys
    } else {
        Map::new()
    };
    keys.retain(|key, _| FILE_ONLY_KEYS.contains(&key.as_str()));
    for target in keys
        .get_mut("targets")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        if let Some(Value::String(source)) = target.get_mut("kubeconfig") {
            *source = Kubeconfig::printable_source(source).to_owned();
        }
    }
    keys.insert("flyteConfig".to_owned(), json!(flyte_config));
    keys
}

impl Config {
    /// A file for `--config` that gives the same settings, except that inline kubeconfigs are left out.
    pub fn to_file(&self) -> Value {
        let mut file = json!({
            "kubeconfig": self.kubeconfig.source.as_deref().map(Kubeconfig::printable_source),
            "context": self.kubeconfig.context,
            "namespaces": self.namespaces,
            "httpAddr": self.http_addr,
            "secureMetricsAddr": self.secure_metrics_addr,
            "metricsCertDir": self.metrics_cert_dir,
            "leaderElect": self.leader_elect,
            "leaseNamespace": self.lease_namespace,
            "leaseName": self.lease_name,
            "logFormat": if self.log_format == LogFormat::Json { "json" } else { "text" },
            "maxSystemFailures": self.policy.max_system_failures,
            "systemFailureBackoff": format(self.policy.system_failure_backoff),
            "maxRelaunches": self.policy.max_relaunches,
            "maxRelaunchesCeiling": self.policy.max_relaunches_ceiling,
            "outageTolerance": format(self.policy.outage_tolerance),
            "queueTimeout": format(self.policy.queue_timeout),
            "defaultTimeout": self.policy.default_timeout.map(format),
            "ttlAfterSuccess": self.policy.ttl_after_success.map(format),
            "ttlAfterFailure": self.policy.ttl_after_failure.map(format),
            "missingConfigGrace": format(self.start_grace.missing_config),
            "imagePullGrace": format(self.start_grace.image_pull),
            "runnerImage": self.runner_image,
            "concurrency": self.concurrency,
            "requestTimeout": format(self.request_timeout),
            "watchTimeout": format(self.watch_timeout),
        });
        if let Value::Object(keys) = &mut file {
            keys.extend(self.as_written.clone());
            keys.retain(|_, value| !value.is_null());
        }
        file
    }
}
