//! Recognizes the specs that Flyte writes.

use taskaction_api::TaskActionSpec;

pub(crate) const SLEEP_TYPE: &str = "core-sleep";

pub fn is_flytes(spec: &TaskActionSpec) -> bool {
    spec.task_template.is_some() || spec.condition_spec.is_some()
}

pub fn is_flytes_sleep(spec: &TaskActionSpec) -> bool {
    spec.task_template.is_some() && spec.task_type.as_deref() == Some(SLEEP_TYPE)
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
        Self {
            project,
            domain,
            run,
            action,
        }
    }
}
