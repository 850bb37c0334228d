//! The flags and keys, and the settings that result from them.

mod print;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clap::{Args, ValueEnum};
use serde::Deserialize;
use serde_json::{Map, Value};
use taskaction_cluster::Kubeconfig;
use taskaction_lifecycle::{Policy, Rule};
use taskaction_recorders::{ArchiveSettings, Webhook, are_traces_wanted};
use taskaction_targets::Targets;
use taskaction_workloads::{AllowedKind, StartGrace};

use crate::{
    Access,
    targets::TargetSettings,
    values::{Address, Name, Span, Ttl},
};

/// Each setting as a flag, a variable and a key of the file.
#[derive(Args, Clone, Default, Deserialize)]
#[serde(
    default,
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a map of settings"
)]
pub struct Settings {
    /// YAML file of settings, named as these flags in camelCase
    #[arg(long, value_name = "FILE", env = "TASKACTION_CONFIG")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// Flyte's own config files; repeat for several patterns
    #[arg(long, value_name = "GLOB", env = "TASKACTION_FLYTE_CONFIG")]
    flyte_config: Option<Vec<String>>,
    /// Path, list of paths or content [default: $KUBECONFIG, the Pod's service account, ~/.kube/config]
    #[arg(long, env = "TASKACTION_KUBECONFIG", hide_env_values = true)]
    kubeconfig: Option<String>,
    /// Context of the kubeconfig [default: the current one]
    #[arg(long, env = "TASKACTION_CONTEXT")]
    context: Option<String>,
    /// Namespace to serve; repeat for several [default: all]
    #[arg(
        long = "namespace",
        value_name = "NAME",
        env = "TASKACTION_NAMESPACES",
        value_delimiter = ','
    )]
    namespaces: Option<Vec<Name>>,
    /// Address of /metrics, /healthz and /readyz [default: 0.0.0.0:8080]
    #[arg(long, value_name = "ADDRESS", env = "TASKACTION_HTTP_ADDR")]
    http_addr: Option<Address>,
    /// Serve /metrics only here, with TLS and to Kubernetes tokens that may get it [default: on --http-addr, to anyone]
    #[arg(long, value_name = "ADDRESS", env = "TASKACTION_SECURE_METRICS_ADDR")]
    secure_metrics_addr: Option<Address>,
    /// Folder with tls.crt and tls.key for --secure-metrics-addr [default: a self-signed certificate]
    #[arg(long, value_name = "FOLDER", env = "TASKACTION_METRICS_CERT_DIR")]
    metrics_cert_dir: Option<PathBuf>,
    /// Work only while holding a Lease, so that several replicas can run
    #[arg(long, value_name = "BOOL", env = "TASKACTION_LEADER_ELECT", num_args = 0..=1, default_missing_value = "true")]
    leader_elect: Option<bool>,
    /// Namespace of the Lease [default: the Pod's or the context's]
    #[arg(long, value_name = "NAME", env = "TASKACTION_LEASE_NAMESPACE")]
    lease_namespace: Option<Name>,
    /// Name of the Lease [default: taskaction-operator]
    #[arg(long, value_name = "NAME", env = "TASKACTION_LEASE_NAME")]
    lease_name: Option<Name>,
    /// Format of the log; RUST_LOG sets its level [default: text]
    #[arg(long, value_name = "FORMAT", env = "TASKACTION_LOG_FORMAT")]
    log_format: Option<LogFormat>,
    /// Consecutive system failures that an action survives [default: 3]
    #[arg(long, value_name = "COUNT", env = "TASKACTION_MAX_SYSTEM_FAILURES")]
    max_system_failures: Option<u16>,
    /// Pause after the first system failure; it triples with each one [default: 10s]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_SYSTEM_FAILURE_BACKOFF")]
    system_failure_backoff: Option<Span>,
    /// Lost workloads that are replaced in an action's life [default: 20]
    #[arg(long, value_name = "COUNT", env = "TASKACTION_MAX_RELAUNCHES")]
    max_relaunches: Option<u16>,
    /// The most that an action's own maxRelaunches can allow [default: 1000]
    #[arg(long, value_name = "COUNT", env = "TASKACTION_MAX_RELAUNCHES_CEILING")]
    max_relaunches_ceiling: Option<u16>,
    /// How long a workload may be unreachable, or take to stop [default: 15m]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_OUTAGE_TOLERANCE")]
    outage_tolerance: Option<Span>,
    /// queueTimeout of actions that set none [default: 24h]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_QUEUE_TIMEOUT")]
    queue_timeout: Option<Span>,
    /// timeout of actions that set none, from their next launch on [default: none]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_DEFAULT_TIMEOUT")]
    default_timeout: Option<Span>,
    /// How long an action that has succeeded and sets no TTL is kept [default: for ever]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_TTL_AFTER_SUCCESS")]
    ttl_after_success: Option<Ttl>,
    /// The same after a failure or an abort [default: for ever]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_TTL_AFTER_FAILURE")]
    ttl_after_failure: Option<Ttl>,
    /// How long a Pod may lack a Secret or ConfigMap [default: 1m]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_MISSING_CONFIG_GRACE")]
    missing_config_grace: Option<Span>,
    /// How long a Pod's image may fail to pull [default: 3m]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_IMAGE_PULL_GRACE")]
    image_pull_grace: Option<Span>,
    /// An image with /taskaction-runner, such as the operator's own, for arrays with itemsPerPod
    #[arg(long, value_name = "IMAGE", env = "TASKACTION_RUNNER_IMAGE")]
    runner_image: Option<String>,
    /// Actions reconciled at once, which bounds the requests in flight [default: 16]
    #[arg(long, value_name = "COUNT", env = "TASKACTION_CONCURRENCY")]
    concurrency: Option<NonZeroUsize>,
    /// Limit on one request to an API server [default: 35s]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_REQUEST_TIMEOUT")]
    request_timeout: Option<Span>,
    /// Length of one watch request, from 3s to 290s; a silent watch is replaced after as long [default: 1m]
    #[arg(long, value_name = "DURATION", env = "TASKACTION_WATCH_TIMEOUT")]
    watch_timeout: Option<Span>,
    #[arg(skip)]
    verdict_rules: Option<Vec<Rule>>,
    #[arg(skip)]
    flyte: Option<taskaction_flyte::Options>,
    #[arg(skip)]
    targets: Option<Vec<TargetSettings>>,
    #[arg(skip)]
    default_targets: Option<Vec<Name>>,
    #[arg(skip)]
    allowed_kinds: Option<Vec<AllowedKind>>,
    #[arg(skip)]
    notify: Option<Vec<Webhook>>,
    #[arg(skip)]
    archive: Option<ArchiveSettings>,
}

/// The settings in force. It has no `Debug`, since it may hold an inline kubeconfig and storage keys.
#[derive(Clone)]
pub struct Config {
    pub kubeconfig: Kubeconfig,
    /// The namespaces to serve. Empty means all of them.
    pub namespaces: Vec<String>,
    pub http_addr: SocketAddr,
    pub secure_metrics_addr: Option<SocketAddr>,
    pub metrics_cert_dir: Option<PathBuf>,
    pub leader_elect: bool,
    pub lease_namespace: Option<String>,
    pub lease_name: String,
    pub log_format: LogFormat,
    pub policy: Policy,
    pub start_grace: StartGrace,
    pub runner_image: Option<String>,
    pub concurrency: usize,
    pub request_timeout: Duration,
    pub watch_timeout: Duration,
    pub verdict_rules: Arc<[Rule]>,
    pub flyte: Arc<taskaction_flyte::Settings>,
    pub targets: Arc<Targets>,
    /// How to reach each target that is in another cluster, by its name.
    pub access: BTreeMap<String, Access>,
    pub allowed_kinds: Vec<AllowedKind>,
    pub notify: Vec<Webhook>,
    pub archive: Option<ArchiveSettings>,
    /// The keys that only the file can set, and `flyteConfig`, as they were written.
    as_written: Map<String, Value>,
    /// The flags and the file.
    sources: Arc<(Settings, Settings)>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    File(#[from] taskaction_documents::Error),
    #[error(transparent)]
    Flyte(#[from] taskaction_flyte::SettingsError),
    #[error("{key}: {problem}")]
    Setting { key: &'static str, problem: String },
}

impl Settings {
    fn read(path: &Path) -> Result<(Self, Value), ConfigError> {
        match taskaction_documents::read_file(path)?.as_slice() {
            [] => Ok(Default::default()),
            [document] => Ok((document.parse()?, document.value())),
            [_, second, ..] => Err(second
                .error_at("", "settings go in one document; this is a second")
                .into()),
        }
    }

    pub fn resolve(self) -> Result<Config, ConfigError> {
        let (file, text) = self
            .config
            .as_deref()
            .map(Self::read)
            .transpose()?
            .unwrap_or_default();
        self.resolve_over(file, text)
    }

    fn resolve_over(self, file: Self, text: Value) -> Result<Config, ConfigError> {
        let sources = Arc::new((self.clone(), file.clone()));
        macro_rules! pick {
            ($field:ident) => {
                self.$field.or(file.$field)
            };
            ($field:ident or $default:expr) => {
                pick!($field).map_or($default, |value| value.0)
            };
        }
        let flyte_config = pick!(flyte_config).unwrap_or_default();
        let flyte = taskaction_flyte::Settings::load(&flyte_config, pick!(flyte).unwrap_or_default())?;
        let policy = Policy::default();
        let grace = StartGrace::default();
        let mut namespaces: Vec<_> = pick!(namespaces)
            .into_iter()
            .flatten()
            .map(|name| name.0)
            .collect();
        namespaces.sort();
        namespaces.dedup();
        let targets = pick!(targets).unwrap_or_default();
        let default_targets = pick!(default_targets).into_iter().flatten();
        let runner_image = pick!(runner_image);
        let config = Config {
            runner_image: runner_image.clone(),
            sources,
            as_written: print::as_written(text, &flyte_config),
            kubeconfig: Kubeconfig {
                source: pick!(kubeconfig),
                context: pick!(context),
            },
            namespaces,
            http_addr: pick!(http_addr or (Ipv4Addr::UNSPECIFIED, 8080).into()),
            secure_metrics_addr: pick!(secure_metrics_addr).map(|address| address.0),
            metrics_cert_dir: pick!(metrics_cert_dir),
            leader_elect: pick!(leader_elect).unwrap_or(false),
            lease_namespace: pick!(lease_namespace).map(|name| name.0),
            lease_name: pick!(lease_name or "taskaction-operator".to_owned()),
            log_format: pick!(log_format).unwrap_or(LogFormat::Text),
            policy: Policy {
                max_system_failures: pick!(max_system_failures)
                    .or(flyte.max_system_failures())
                    .map_or(policy.max_system_failures, i32::from),
                system_failure_backoff: pick!(system_failure_backoff or policy.system_failure_backoff),
                max_relaunches: pick!(max_relaunches).map_or(policy.max_relaunches, i32::from),
                max_relaunches_ceiling: pick!(max_relaunches_ceiling)
                    .map_or(policy.max_relaunches_ceiling, i32::from),
                outage_tolerance: pick!(outage_tolerance or policy.outage_tolerance),
                queue_timeout: pick!(queue_timeout or policy.queue_timeout),
                default_timeout: pick!(default_timeout).map(|span| span.0),
                ttl_after_success: pick!(ttl_after_success).map(|ttl| ttl.0),
                ttl_after_failure: pick!(ttl_after_failure).map(|ttl| ttl.0),
                has_traces: are_traces_wanted(),
            },
            start_grace: StartGrace {
                missing_config: pick!(missing_config_grace or flyte.missing_config_grace().unwrap_or(grace.missing_config)),
                image_pull: pick!(image_pull_grace or flyte.image_pull_grace().unwrap_or(grace.image_pull)),
            },
            concurrency: pick!(concurrency).map_or(16, NonZeroUsize::get),
            // A webhook may take 30 s, and the API server's error names it, which our own timeout could not.
            request_timeout: pick!(request_timeout or Duration::from_secs(35)),
            watch_timeout: pick!(watch_timeout or Duration::from_mins(1)),
            verdict_rules: pick!(verdict_rules).unwrap_or_default().into(),
            flyte: Arc::new(flyte),
            notify: pick!(notify).unwrap_or_default(),
            archive: pick!(archive),
            allowed_kinds: pick!(allowed_kinds).unwrap_or_else(AllowedKind::defaults),
            access: targets
                .iter()
                .filter_map(|it| Some((it.target.name.clone(), it.access.clone()?)))
                .collect(),
            targets: Targets::new(
                targets.into_iter().map(|it| it.target).collect(),
                default_targets.map(|name| name.0).collect(),
            )
            .map(|targets| Arc::new(targets.with_runner_image(runner_image.as_deref())))
            .map_err(|(key, problem)| ConfigError::Setting { key, problem })?,
        };
        if !(3..=290).contains(&config.watch_timeout.as_secs()) {
            return Err(ConfigError::Setting {
                key: "watchTimeout",
                problem: "must be from 3s to 290s".to_owned(),
            });
        }
        Ok(config)
    }
}

impl Config {
    /// These settings with Flyte's files read again, if those have changed. Our own file is not read again.
    pub fn with_changed_flyte_files(&self) -> Result<Option<Self>, ConfigError> {
        let (flags, file) = self.sources.as_ref();
        let new = flags
            .clone()
            .resolve_over(file.clone(), self.as_written.clone().into())?;
        Ok((!new.flyte.has_same_files_as(&self.flyte)).then_some(new))
    }

    /// An installed operator's settings, with the user's copies of Flyte's files in place of its own.
    pub fn for_preview(name: &str, text: &str, flyte_config: &[String]) -> Result<Self, ConfigError> {
        let documents = taskaction_documents::read(name, text.as_bytes())?;
        let mut installed: Settings = documents
            .first()
            .map(taskaction_documents::Document::parse)
            .transpose()?
            .unwrap_or_default();
        installed.flyte_config = Some(flyte_config.to_vec());
        Settings::default().resolve_over(installed, Value::Null)
    }

    /// The settings of these files alone, over the defaults.
    pub fn from_files(config: Option<PathBuf>, flyte_config: Vec<String>) -> Result<Self, ConfigError> {
        Settings {
            config,
            flyte_config: Some(flyte_config).filter(|globs| !globs.is_empty()),
            ..Settings::default()
        }
        .resolve()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    fn resolve(file: &str, flags: &[&str]) -> Result<Config, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("c.yaml");
        std::fs::write(&path, file).unwrap();
        let arguments = [&["operator", "--config", path.to_str().unwrap()], flags].concat();
        let matches = Settings::augment_args(Command::new("operator")).get_matches_from(arguments);
        let resolved = Settings::from_arg_matches(&matches).unwrap().resolve();
        resolved.map_err(|error| error.to_string().replace(path.to_str().unwrap(), "file"))
    }

    #[test]
    fn a_flag_beats_the_file_which_beats_the_default() {
        let file =
            "maxSystemFailures: 5\nqueueTimeout: 1h\nleaderElect: true\nnamespaces: [a]\nhttpAddr: ':90'";
        let flags = [
            "--max-system-failures=0",
            "--leader-elect=false",
            "--namespace=c,b",
            "--namespace=b",
        ];
        let config = resolve(file, &flags).unwrap();
        let queue_timeout = Duration::from_hours(1);
        assert_eq!(
            config.policy,
            Policy {
                max_system_failures: 0,
                queue_timeout,
                ..Policy::default()
            }
        );
        assert_eq!((config.leader_elect, config.http_addr.port()), (false, 90));
        assert_eq!(config.namespaces, ["b", "c"]);
    }

    #[test]
    fn the_printed_settings_read_back_as_they_were_and_hold_no_credential() {
        let file = "verdictRules: [{code: 403, verdict: wait}]\nflyte: {secrets: native}\ndefaultTargets: [east]\n\
            targets: [{name: east, allowedNamespaces: [a], kubeconfig: /east}]\nallowedKinds: []";
        let config = resolve(
            file,
            &[
                "--queue-timeout=90m",
                "--system-failure-backoff=250ms",
                "--namespace=a",
                "--context=c",
            ],
        )
        .unwrap();
        let again = resolve(&config.to_file().to_string(), &[]).unwrap();
        assert_eq!(
            format!("{:?}", (&again.policy, &again.targets, &again.verdict_rules)),
            format!("{:?}", (&config.policy, &config.targets, &config.verdict_rules))
        );
        assert_eq!(again.to_file(), config.to_file());
        let inline = resolve(
            &file.replace("/east", "'token: hunter2'"),
            &["--kubeconfig={token: hunter2}"],
        )
        .unwrap();
        assert!(!inline.to_file().to_string().contains("hunter2"));
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (file, start) in [
            (
                "# hello\nmaxSystemFailure: 5",
                "file:2: maxSystemFailure: unknown field",
            ),
            ("outageTolerance: 15", "file:1: outageTolerance: invalid type"),
            ("queueTimeout: 0s", "file:1: queueTimeout: must be from"),
            ("namespaces: [a/b]", "file:1: namespaces[0]: \"a/b\" is not"),
            (
                "verdictRules:\n- verdict: wait",
                "file:2: verdictRules[0]: a rule needs",
            ),
            (
                "concurrency: 1\n---\nconcurrency: 2",
                "file:3: settings go in one document",
            ),
            (
                "targets: [{name: a}]",
                "file:1: targets[0]: missing field `allowedNamespaces`",
            ),
            (
                "targets: [{name: a, allowedNamespaces: []}]",
                "file:1: targets[0]: allowedNamespaces",
            ),
            (
                "targets: [{name: local, allowedNamespaces: ['*']}]",
                "targets: there are two named local",
            ),
            (
                "defaultTargets: [east]",
                "defaultTargets: there is no target named \"east\"",
            ),
            ("watchTimeout: 5m", "watchTimeout: must be from"),
        ] {
            let error = resolve(file, &[]).err().unwrap();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
