//! A Flyte action as it is written.

use std::collections::BTreeMap;

use taskaction_api::TaskActionSpec;
use taskaction_lifecycle::Subject;

pub(crate) const SLEEP_TYPE: &str = "core-sleep";

pub fn is_flytes(spec: &TaskActionSpec) -> bool {
    spec.task_template.is_some() || spec.condition_spec.is_some()
}

pub fn is_flytes_sleep(spec: &TaskActionSpec) -> bool {
    spec.task_template.is_some() && spec.task_type.as_deref() == Some(SLEEP_TYPE)
}

/// An action's labels and annotations, which its Pods inherit.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

pub struct FlyteAction<'a> {
    pub subject: Subject,
    pub spec: &'a TaskActionSpec,
    pub metadata: &'a Metadata,
}

/// Flyte's names for an action.
#[derive(Clone)]
pub struct Names {
    pub project: String,
    pub domain: String,
    pub run: String,
    pub action: String,
}

impl Names {
    pub fn of(spec: &TaskActionSpec) -> Self {
        let [project, domain, run, action] = [&spec.project, &spec.domain, &spec.run_name, &spec.action_name]
            .map(|name| name.clone().unwrap_or_default());
        Self { project, domain, run, action }
    }
}
