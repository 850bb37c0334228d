//! Where a Pod may run, and as whom.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Toleration};

use super::Draft;
use crate::task::FlyteTask;

pub fn apply_defaults(draft: &mut Draft, task: &FlyteTask) {
    let config = task.settings.k8s();
    if let Some(primary) = draft.primary_container() {
        primary.security_context = primary
            .security_context
            .take()
            .or(config.default_security_context.clone());
    }
    let spec = &mut draft.spec;
    spec.restart_policy.get_or_insert_with(|| "Never".to_owned());

    let resources = resource_names(spec);
    let mut tolerations: Vec<_> = resources
        .iter()
        .filter_map(|name| config.resource_tolerations.get(name))
        .flatten()
        .cloned()
        .collect();
    tolerations.extend(
        config
            .interruptible_tolerations
            .iter()
            .filter(|_| task.interruptible)
            .cloned(),
    );
    tolerations.extend(
        config
            .default_tolerations
            .iter()
            .cloned()
            .chain(spec.tolerations.take().unwrap_or_default()),
    );
    let extended = config
        .add_tolerations_for_extended_resources
        .iter()
        .filter(|name| resources.contains(*name));
    tolerations.extend(extended.map(|name| toleration(name, None)));
    spec.tolerations = Some(tolerations).filter(|list| !list.is_empty());

    let mut selector = config.default_node_selector.clone();
    selector.extend(spec.node_selector.take().unwrap_or_default());
    selector.extend(
        config
            .interruptible_node_selector
            .clone()
            .into_iter()
            .filter(|_| task.interruptible),
    );
    spec.node_selector = Some(selector).filter(|map| !map.is_empty());

    let run_as = task
        .template
        .security_context
        .as_ref()
        .and_then(|context| context.run_as.as_ref());
    let default_account = &task.settings.files.executor.default_k8s_service_account;
    let accounts = [
        spec.service_account_name.as_ref(),
        run_as.map(|it| &it.k8s_service_account),
        Some(default_account),
    ];
    let account = accounts
        .into_iter()
        .flatten()
        .find(|name| !name.is_empty())
        .cloned();
    spec.service_account_name = account;

    spec.affinity = spec.affinity.take().or(config.default_affinity.clone());
    spec.scheduler_name = spec.scheduler_name.take().or(config.scheduler_name.clone());
    spec.security_context = spec
        .security_context
        .take()
        .or(config.default_pod_security_context.clone());
    spec.dns_config = spec.dns_config.take().or(config.default_pod_dns_config.clone());
    spec.host_network = config.enable_host_networking_pod.or(spec.host_network);
}

pub fn require_kind_of_node(spec: &mut PodSpec, task: &FlyteTask) {
    let config = task.settings.k8s();
    let requirement = if task.interruptible {
        &config.interruptible_node_selector_requirement
    } else {
        &config.non_interruptible_node_selector_requirement
    };
    if let Some(requirement) = requirement {
        require(spec, requirement);
    }
}

/// Gives a Pod again what the platform requires of it, after a user's own spec has been laid over it.
pub fn restore(spec: &mut PodSpec, task: &FlyteTask, has_own_affinity: bool) {
    let config = task.settings.k8s();
    let resources = resource_names(spec);
    let nodes = config
        .default_affinity
        .as_ref()
        .and_then(|affinity| affinity.node_affinity.as_ref());
    let required = nodes.and_then(|nodes| nodes.required_during_scheduling_ignored_during_execution.as_ref());
    let terms = required
        .filter(|_| has_own_affinity)
        .into_iter()
        .flat_map(|selector| &selector.node_selector_terms);
    for requirement in terms.flat_map(|term| term.match_expressions.iter().flatten()) {
        require(spec, requirement);
    }
    require_kind_of_node(spec, task);
    if task.interruptible && !config.interruptible_node_selector.is_empty() {
        spec.node_selector
            .get_or_insert_default()
            .extend(config.interruptible_node_selector.clone());
    }
    let of_resources = resources
        .iter()
        .filter_map(|name| config.resource_tolerations.get(name))
        .flatten()
        .cloned();
    let extended = config
        .add_tolerations_for_extended_resources
        .iter()
        .filter(|name| resources.contains(*name));
    let all = spec
        .tolerations
        .take()
        .into_iter()
        .flatten()
        .chain(of_resources)
        .chain(extended.map(|name| toleration(name, None)));
    for toleration in all {
        let kept = spec.tolerations.get_or_insert_default();
        if !kept.contains(&toleration) {
            kept.push(toleration);
        }
    }
}

/// A node needs to match only one node selector term, so a requirement is added to every term.
pub fn require(spec: &mut PodSpec, requirement: &NodeSelectorRequirement) {
    let nodes = spec
        .affinity
        .get_or_insert_default()
        .node_affinity
        .get_or_insert_default();
    let terms = &mut nodes
        .required_during_scheduling_ignored_during_execution
        .get_or_insert_default()
        .node_selector_terms;
    if terms.is_empty() {
        terms.push(NodeSelectorTerm::default());
    }
    for expressions in terms
        .iter_mut()
        .map(|term| term.match_expressions.get_or_insert_default())
    {
        if !expressions.contains(requirement) {
            expressions.push(requirement.clone());
        }
    }
}

pub fn toleration(key: &str, value: Option<&str>) -> Toleration {
    Toleration {
        key: Some(key.to_owned()),
        operator: Some(if value.is_some() { "Equal" } else { "Exists" }.to_owned()),
        value: value.map(str::to_owned),
        effect: Some("NoSchedule".to_owned()),
        toleration_seconds: None,
    }
}

/// The resources that any regular container asks for or is limited in.
pub fn resource_names(spec: &PodSpec) -> BTreeSet<String> {
    let resources = spec
        .containers
        .iter()
        .filter_map(|container| container.resources.as_ref());
    resources
        .flat_map(|it| it.requests.iter().chain(&it.limits))
        .flat_map(|side| side.keys().cloned())
        .collect()
}
