//! The Pod's labels and annotations.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};
use taskaction_api::PRIMARY_ANNOTATION;

use super::{Draft, webhook};
use crate::task::FlyteTask;

pub fn metadata(task: &FlyteTask, attempt: i32, draft: &Draft, template: Option<&PodTemplateSpec>) -> Value {
    let config = task.settings.k8s();
    let template = template
        .and_then(|template| template.metadata.clone())
        .unwrap_or_default();
    let mut labels = config.default_labels.clone();
    labels.extend(template.labels.into_iter().flatten().chain(draft.labels.clone()));
    labels.extend(execution_labels(task, attempt));

    let not_evictable = || {
        BTreeMap::from([(
            "cluster-autoscaler.kubernetes.io/safe-to-evict".into(),
            "false".into(),
        )])
    };
    let mut annotations = config.default_annotations.clone().unwrap_or_else(not_evictable);
    annotations.extend(
        template
            .annotations
            .into_iter()
            .flatten()
            .chain(draft.annotations.clone()),
    );
    annotations.extend(task.action.annotations.clone());
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    annotations.insert(PRIMARY_ANNOTATION.to_owned(), draft.primary.clone());
    webhook::mark(task, &mut labels, &mut annotations);
    json!({"labels": labels, "annotations": annotations})
}

/// The action's own labels, and those that say whose Pod it is.
pub fn execution_labels(task: &FlyteTask, attempt: i32) -> BTreeMap<String, String> {
    let names = &task.names;
    let mut labels = task.action.labels.clone();
    let task_name = task.template.id.as_ref().map_or("", |id| &id.name);
    let injected = [
        ("organization", "flyte"),
        ("project", &names.project),
        ("domain", &names.domain),
        ("run", &label_value(&names.run)),
        ("action", &label_value(&names.action)),
        ("attempt", &attempt.to_string()),
        ("task-name", &label_value(task_name)),
    ];
    labels.extend(
        injected
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| ((*key).into(), (*value).into())),
    );
    labels
}

pub fn label_value(text: &str) -> String {
    let last = text.chars().count().min(63).saturating_sub(1);
    let clean = |(index, character): (usize, char)| match character {
        _ if character.is_ascii_alphanumeric() => character,
        _ if index == 0 || index == last => 'x',
        '.' | '_' => character,
        _ => '-',
    };
    text.chars().take(63).enumerate().map(clean).collect()
}
