//! The administrator's targets.

use serde::Deserialize;
use taskaction_cluster::{Key, Kubeconfig};
use taskaction_lifecycle::{Fault, LOCAL_TARGET, TargetChoice};
use taskaction_plugins::{PodOverrides, Target};

use super::{ConfigError, Name, Span};

/// As many as an action may list.
const MAX_DEFAULTS: usize = 16;

#[derive(Clone, Deserialize)]
#[serde(try_from = "TargetText")]
pub struct TargetSettings(Target, Access);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TargetText {
    name: Name,
    kubeconfig: Option<String>,
    kubeconfig_secret: Option<SecretText>,
    context: Option<String>,
    #[serde(default)]
    allow_exec_and_files: bool,
    namespace: Option<Name>,
    allowed_namespaces: Vec<String>,
    allowed_service_accounts: Option<Vec<String>>,
    #[serde(default)]
    pod_overrides: PodOverrides,
    unschedulable_after: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretText {
    namespace: Name,
    name: Name,
    key: Option<String>,
}

/// How a target's cluster is reached.
#[derive(Clone, Debug)]
pub enum Access {
    OwnCluster,
    Kubeconfig(Kubeconfig),
    Secret(SecretSource),
}

#[derive(Clone, Debug)]
pub struct SecretSource {
    pub secret: Key,
    pub entry: String,
    pub context: Option<String>,
    pub allow_exec_and_files: bool,
}

/// Every target, `local` first.
#[derive(Debug)]
pub struct Targets {
    pub(crate) all: Vec<(Target, Access)>,
    defaults: Vec<String>,
}

impl TryFrom<TargetText> for TargetSettings {
    type Error = &'static str;

    fn try_from(text: TargetText) -> Result<Self, Self::Error> {
        let TargetText { name: Name(name), context, allow_exec_and_files, allowed_namespaces, .. } = text;
        if name.len() > 63 || name.trim_matches(['-', '.']) != name {
            return Err(
                "name must be fit for a label: at most 63 characters, with a letter or digit at each end",
            );
        }
        if allowed_namespaces.is_empty() {
            return Err("allowedNamespaces must list whose actions may use it, or \"*\"");
        }
        let access = match (text.kubeconfig, text.kubeconfig_secret) {
            (Some(_), Some(_)) => return Err("set kubeconfig or kubeconfigSecret, not both"),
            (None, None) if context.is_some() => return Err("context needs kubeconfig or kubeconfigSecret"),
            (None, None) => Access::OwnCluster,
            (source @ Some(_), None) => Access::Kubeconfig(Kubeconfig { source, context }),
            (None, Some(SecretText { namespace, name, key })) => {
                let entry = key.unwrap_or("kubeconfig".to_owned());
                Access::Secret(SecretSource {
                    secret: Key::new(namespace.0, name.0),
                    entry,
                    context,
                    allow_exec_and_files,
                })
            }
        };
        let mut target = Target::named(&name);
        target.is_remote = !matches!(access, Access::OwnCluster);
        target.namespace = text.namespace.map(|name| name.0);
        target.allowed_namespaces =
            Some(allowed_namespaces).filter(|names| !names.iter().any(|name| name == "*"));
        target.allowed_service_accounts = text.allowed_service_accounts;
        target.pod_overrides = text.pod_overrides;
        target.unschedulable_after = text.unschedulable_after.map(|span| span.0);
        Ok(Self(target, access))
    }
}

impl Targets {
    pub(super) fn new(settings: Vec<TargetSettings>, defaults: Vec<Name>) -> Result<Self, ConfigError> {
        let defaults = defaults.into_iter().map(|name| name.0).collect();
        let mut targets = Self { all: vec![(Target::named(LOCAL_TARGET), Access::OwnCluster)], defaults };
        for TargetSettings(target, access) in settings {
            if targets.get(&target.name).is_some() {
                return Err(ConfigError::Setting {
                    key: "targets",
                    problem: format!("there are two named {}", target.name),
                });
            }
            targets.all.push((target, access));
        }
        let too_many =
            (targets.defaults.len() > MAX_DEFAULTS).then(|| format!("may list at most {MAX_DEFAULTS}"));
        match targets.first_unknown(&targets.defaults).or(too_many) {
            Some(problem) => Err(ConfigError::Setting { key: "defaultTargets", problem }),
            None => Ok(targets),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Target> {
        self.all.iter().map(|(target, _)| target).find(|target| target.name == name)
    }

    /// The places to try for an action that lists `wanted`, which may be none.
    pub fn choices(&self, wanted: &[String]) -> Vec<TargetChoice> {
        let mut choices = Vec::<TargetChoice>::new();
        for name in if wanted.is_empty() { &self.defaults } else { wanted } {
            if choices.iter().all(|choice| choice.name != *name) {
                let unschedulable_after = self.get(name).and_then(|target| target.unschedulable_after);
                choices.push(TargetChoice { name: name.clone(), unschedulable_after });
            }
        }
        choices
    }

    /// A misspelt name is a mistake in the spec, not a target to skip.
    pub fn check(&self, wanted: &[String]) -> Result<(), Fault> {
        self.first_unknown(wanted)
            .map_or(Ok(()), |problem| Err(Fault::invalid_spec(format!("spec.targets: {problem}"))))
    }

    fn first_unknown(&self, names: &[String]) -> Option<String> {
        names
            .iter()
            .find(|name| self.get(name).is_none())
            .map(|name| format!("there is no target named \"{name}\""))
    }
}
