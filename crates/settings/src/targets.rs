//! An entry of the setting `targets`.

use serde::Deserialize;
use taskaction_cluster::{Key, Kubeconfig};
use taskaction_targets::{PodOverrides, Target};

use crate::values::{Name, Span};

#[derive(Clone, Deserialize)]
#[serde(try_from = "TargetText")]
pub struct TargetSettings {
    pub target: Target,
    /// `None` for a target in the operator's own cluster.
    pub access: Option<Access>,
}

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
    runner_image: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretText {
    namespace: Name,
    name: Name,
    key: Option<String>,
}

/// Where the credentials for another cluster come from.
#[derive(Clone)]
pub enum Access {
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

impl TryFrom<TargetText> for TargetSettings {
    type Error = &'static str;

    fn try_from(text: TargetText) -> Result<Self, Self::Error> {
        let TargetText {
            name: Name(name),
            context,
            allow_exec_and_files,
            allowed_namespaces,
            ..
        } = text;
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
            (None, None) => None,
            (source @ Some(_), None) => Some(Access::Kubeconfig(Kubeconfig { source, context })),
            (None, Some(SecretText { namespace, name, key })) => {
                let entry = key.unwrap_or("kubeconfig".to_owned());
                Some(Access::Secret(SecretSource {
                    secret: Key::new(namespace.0, name.0),
                    entry,
                    context,
                    allow_exec_and_files,
                }))
            }
        };
        // Whoever may use a shared namespace must not get the rights of every account in it.
        let usual_account = text
            .pod_overrides
            .service_account_name
            .clone()
            .unwrap_or("default".to_owned());
        let accounts = text
            .allowed_service_accounts
            .or(text.namespace.as_ref().map(|_| vec![usual_account]));
        let target = Target {
            name,
            is_remote: access.is_some(),
            namespace: text.namespace.map(|name| name.0),
            allowed_namespaces: Some(allowed_namespaces)
                .filter(|names| !names.iter().any(|name| name == "*")),
            allowed_service_accounts: accounts.filter(|names| !names.iter().any(|name| name == "*")),
            pod_overrides: text.pod_overrides,
            runner_image: text.runner_image,
            unschedulable_after: text.unschedulable_after.map(|span| span.0),
        };
        Ok(Self { target, access })
    }
}
