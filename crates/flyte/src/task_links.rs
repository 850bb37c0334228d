//! Fills in the variables of a link that a task has before it has a Pod.

use std::convert::Infallible;

use crate::{placeholders::fill, task::FlyteTask};

/// `uri` with the variables that are known before the attempt has a Pod.
pub fn filled_for_the_task(uri: &str, task: &FlyteTask, attempt: i32) -> String {
    filled(uri, |name| variable_of_the_task(task, attempt, name))
}

pub fn filled(uri: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let Ok(uri) = fill(uri, |name| {
        Ok::<_, Infallible>(value_of(name).filter(|value| !value.is_empty()))
    });
    uri
}

pub fn variable_of_the_task(task: &FlyteTask, attempt: i32, name: &str) -> Option<String> {
    if let Some((_, key)) = name
        .split_once('.')
        .filter(|(prefix, _)| prefix.eq_ignore_ascii_case("taskConfig"))
    {
        return task.template.config.get(key).cloned();
    }
    let id = task.template.id.as_ref();
    Some(match name.to_lowercase().as_str() {
        "namespace" => task.action.namespace.clone(),
        "taskid" => id?.name.clone(),
        "taskversion" => id?.version.clone(),
        "taskorg" => id?.org.clone(),
        "taskproject" => id?.project.clone(),
        "taskdomain" => id?.domain.clone(),
        "taskretryattempt" => attempt.saturating_sub(1).to_string(),
        "nodeid" | "generatedname" => task.generated_name(attempt),
        "runname" | "executionname" => task.names.run.clone(),
        "actionname" => task.names.action.clone(),
        "executionproject" => task.names.project.clone(),
        "executiondomain" => task.names.domain.clone(),
        _ => return None,
    })
}
