//! What an administrator should hear about Flyte's config, once.

use super::files::Files;

/// The sections that Flyte's executor reads. The others belong to Flyte's services, which still read them.
const EXECUTORS_SECTIONS: [&str; 5] = ["executor", "plugins", "storage", "tasks", "otel"];

/// Keys in those sections that change nothing about how a task runs.
const HARMLESS: [&str; 11] = [
    "executor.metrics",
    "executor.healthprobe",
    "executor.webhookcert",
    "executor.enablehttp2",
    "executor.maxconcurrentreconciles",
    "plugins.k8s-array",
    "plugins.kf-operator.timeout",
    "plugins.ray.remoteclusterconfig",
    "plugins.spark.pod-template-detection-timeout",
    "storage.cache",
    "storage.signedurl",
];

/// The keys of `storage.stow.config` that we read, or that have no bearing on our few small requests.
const STORE_KEYS: [&str; 18] = [
    "auth_type",
    "access_key_id",
    "secret_key",
    "secret_key_path",
    "token",
    "region",
    "endpoint",
    "disable_ssl",
    "json",
    "project_id",
    "scopes",
    "account",
    "key",
    "domain_suffix",
    "configdomainsuffix",
    "upload_concurrency",
    "configuploadconcurrency",
    "path",
];

/// `unread` are the paths of the keys that [`Files`] has no field for.
pub fn about(files: &Files, unread: Vec<String>) -> Vec<String> {
    let matters = |key: &String| {
        let key = key.to_lowercase();
        EXECUTORS_SECTIONS.contains(&key.split('.').next().unwrap_or_default())
            && !HARMLESS.iter().any(|prefix| key.starts_with(prefix))
    };
    let of_the_store = files
        .storage
        .config()
        .into_iter()
        .filter(|(key, value)| !STORE_KEYS.contains(&key.as_str()) && value != "false");
    let keys = unread
        .into_iter()
        .filter(matters)
        .chain(of_the_store.map(|(key, _)| format!("storage.stow.config.{key}")));
    let mut warnings: Vec<_> = keys
        .map(|key| format!("Flyte's config key {key} is not honoured"))
        .collect();
    if files.actions.kubernetes.namespace.is_some() && !files.executor.leader_elect {
        warnings.push("executor.leaderElect is not true in Flyte's config, so Flyte's own executor runs the same actions".to_owned());
    }
    warnings
}
