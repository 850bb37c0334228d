//! Targets as the administrator describes them, and what they change about a workload.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value};
use taskaction_api::pod_templates::pod_specs;
use taskaction_lifecycle::{Cause, Fault, LOCAL_TARGET, Verdict, admission::Destination};

#[derive(Clone, Debug, Default)]
pub struct Target {
    pub name: String,
    /// It is in another cluster than the actions.
    pub is_remote: bool,
    /// Where its workloads go, if not to each action's own namespace.
    pub namespace: Option<String>,
    /// The namespaces whose actions may use it. `None` means all of them.
    pub allowed_namespaces: Option<Vec<String>>,
    pub allowed_service_accounts: Option<Vec<String>>,
    pub pod_overrides: PodOverrides,
    pub unschedulable_after: Option<Duration>,
    /// An image that has `/taskaction-runner`, and that its nodes can pull.
    pub runner_image: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PodOverrides {
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Map<String, Value>>,
    priority_class_name: Option<String>,
    pub service_account_name: Option<String>,
}

impl Target {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    pub fn is_local(&self) -> bool {
        self.name == LOCAL_TARGET
    }

    /// Its workloads are beside their actions, where Kubernetes' garbage collector can remove them.
    pub fn is_beside_actions(&self) -> bool {
        !self.is_remote && self.namespace.is_none()
    }

    /// The namespace on this target for an action's workloads, or a denial if the action may not use it.
    pub fn namespace_for<'a>(&'a self, action_namespace: &'a str) -> Result<&'a str, Fault> {
        if self
            .allowed_namespaces
            .as_ref()
            .is_some_and(|allowed| !allowed.iter().any(|name| name == action_namespace))
        {
            return Err(self.denial(&format!(
                "namespace {action_namespace} is not among its allowedNamespaces"
            )));
        }
        Ok(self.namespace.as_deref().unwrap_or(action_namespace))
    }

    /// [`Self::namespace_for`], with the target's name.
    pub fn destination(&self, action_namespace: &str) -> Result<Destination, Fault> {
        Ok(Destination {
            target: self.name.as_str().into(),
            namespace: self.namespace_for(action_namespace)?.into(),
        })
    }

    /// Applies the overrides and the restrictions to every Pod spec in a workload.
    pub fn admit(&self, workload: &mut Value) -> Result<(), Fault> {
        pod_specs(workload)
            .into_iter()
            .try_for_each(|spec| self.admit_pod(spec))?;
        self.check_other_accounts(workload)
    }

    /// Some kinds, such as a SparkApplication, name an account outside any Pod spec.
    fn check_other_accounts(&self, value: &Value) -> Result<(), Fault> {
        let names_account =
            |field: &str| field.ends_with("serviceAccount") || field.ends_with("serviceAccountName");
        match value {
            Value::Object(fields) => fields.iter().try_for_each(|(field, value)| match value.as_str() {
                Some(account) if names_account(field) && !account.is_empty() => self.check_account(account),
                _ => self.check_other_accounts(value),
            }),
            Value::Array(items) => items.iter().try_for_each(|item| self.check_other_accounts(item)),
            _ => Ok(()),
        }
    }

    fn admit_pod(&self, spec: &mut Map<String, Value>) -> Result<(), Fault> {
        let overrides = &self.pod_overrides;
        if !overrides.node_selector.is_empty() {
            let mut selector = spec
                .get("nodeSelector")
                .and_then(Value::as_object)
                .cloned()
                .unwrap_or_default();
            selector.extend(
                overrides
                    .node_selector
                    .iter()
                    .map(|(label, value)| (label.clone(), value.as_str().into())),
            );
            spec.insert("nodeSelector".to_owned(), selector.into());
        }
        if !overrides.tolerations.is_empty() {
            let own = spec
                .get("tolerations")
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
                .cloned();
            let all = own
                .chain(overrides.tolerations.iter().cloned().map(Value::Object))
                .collect();
            spec.insert("tolerations".to_owned(), all);
        }
        for (field, value, alternative) in [
            ("priorityClassName", &overrides.priority_class_name, "priority"),
            (
                "serviceAccountName",
                &overrides.service_account_name,
                "serviceAccount",
            ),
        ] {
            if let Some(value) = value {
                spec.insert(field.to_owned(), value.as_str().into());
                spec.remove(alternative);
            }
        }
        let named = ["serviceAccountName", "serviceAccount"]
            .into_iter()
            .filter_map(|field| spec.get(field)?.as_str());
        self.check_account(
            named
                .into_iter()
                .find(|name| !name.is_empty())
                .unwrap_or("default"),
        )
    }

    fn check_account(&self, account: &str) -> Result<(), Fault> {
        if self
            .allowed_service_accounts
            .as_ref()
            .is_some_and(|allowed| !allowed.iter().any(|name| name == account))
        {
            return Err(self.denial(&format!(
                "service account {account} is not among its allowedServiceAccounts"
            )));
        }
        Ok(())
    }

    fn denial(&self, why: &str) -> Fault {
        Fault::new(
            Verdict::Denied,
            Cause::TargetPolicy,
            format!("target {} refuses: {why}", self.name),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn overrides_win_wherever_the_pod_spec_is() {
        let overrides = json!({"nodeSelector": {"pool": "spot"}, "tolerations": [{"key": "spot"}], "priorityClassName": "low", "serviceAccountName": "batch"});
        let target = Target {
            pod_overrides: serde_json::from_value(overrides).unwrap(),
            ..Target::default()
        };
        let spec = json!({"containers": [], "nodeSelector": {"pool": "a", "zone": "z"}, "tolerations": [{"key": "own"}], "priority": 9, "serviceAccount": "admin"});
        let mut job = json!({"spec": {"replicas": [{"template": {"spec": spec}}]}});
        target.admit(&mut job).unwrap();
        let expected = json!({
            "containers": [], "nodeSelector": {"pool": "spot", "zone": "z"}, "tolerations": [{"key": "own"}, {"key": "spot"}],
            "priorityClassName": "low", "serviceAccountName": "batch",
        });
        assert_eq!(job["spec"]["replicas"][0]["template"]["spec"], expected);
    }

    #[test]
    fn no_spelling_of_a_service_account_escapes_the_list() {
        let target = Target {
            allowed_service_accounts: Some(vec!["batch".to_owned()]),
            ..Target::default()
        };
        for (name, old_name, allowed) in [
            ("batch", "", true),
            ("", "batch", true),
            ("", "admin", false),
            ("admin", "batch", false),
            ("", "", false),
        ] {
            let mut pod =
                json!({"spec": {"containers": [], "serviceAccountName": name, "serviceAccount": old_name}});
            assert_eq!(target.admit(&mut pod).is_ok(), allowed, "{name} {old_name}");
        }
    }
}
