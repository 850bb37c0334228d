//! The values of placeholders in command lines.

use k8s_openapi::api::core::v1::PodSpec;
use taskaction_lifecycle::Fault;

use super::literals::text_of;
use crate::{
    messages::core::LiteralMap,
    placeholders::fill,
    task::{FlyteTask, bad_task},
};

/// This is more than an API server accepts. A few mentions of a large input could otherwise fill our memory.
const MAX_RENDERED: usize = 4 << 20;

pub fn names_an_input(spec: &PodSpec) -> bool {
    let containers = spec
        .containers
        .iter()
        .chain(spec.init_containers.iter().flatten());
    let mut words = containers
        .flat_map(|container| container.command.iter().chain(&container.args))
        .flatten();
    words.any(|word| {
        fill(word, |name| {
            if input_name(name).is_some() {
                Err(())
            } else {
                Ok(None)
            }
        })
        .is_err()
    })
}

pub struct Variables<'a> {
    task: &'a FlyteTask,
    attempt: i32,
    inputs: Option<&'a LiteralMap>,
    rendered: std::cell::Cell<usize>,
}

impl<'a> Variables<'a> {
    pub fn new(task: &'a FlyteTask, attempt: i32, inputs: Option<&'a LiteralMap>) -> Self {
        Self {
            task,
            attempt,
            inputs: inputs.filter(|inputs| !inputs.literals.is_empty()),
            rendered: 0.into(),
        }
    }

    pub fn render(&self, word: &str) -> Result<String, Fault> {
        fill(word, |name| {
            let value = match (input_name(name), self.inputs) {
                (Some(name), Some(inputs)) => Some(input(name, inputs)?),
                _ => self.fixed(&name.to_lowercase()),
            };
            self.rendered
                .update(|bytes| bytes + value.as_ref().map_or(0, String::len));
            if self.rendered.get() > MAX_RENDERED {
                return Err(bad_task(format!(
                    "the command line grows beyond {} MiB",
                    MAX_RENDERED >> 20
                )));
            }
            Ok(value)
        })
    }

    fn fixed(&self, name: &str) -> Option<String> {
        let task = self.task;
        let attempt = self.attempt;
        let checkpoints = |attempt| task.directory(attempt).join("_flytecheckpoints").to_string();
        Some(match name {
            "input" => task.input_prefix.join("inputs.pb").to_string(),
            "inputprefix" => task.input_prefix.to_string(),
            "outputprefix" | "rawoutputdataprefix" => task.directory(attempt).to_string(),
            "checkpointoutputprefix" => checkpoints(attempt),
            "prevcheckpointprefix" if attempt > 1 => checkpoints(attempt - 1),
            "prevcheckpointprefix" => "\"\"".to_owned(),
            "perretryuniquekey" => identifier(&task.generated_name(attempt)),
            "tasktemplatepath" => "inline://taskTemplate".to_owned(),
            "namespace" => task.action.namespace.clone(),
            _ => return None,
        })
    }
}

fn input_name(variable: &str) -> Option<&str> {
    variable
        .split_once('.')
        .filter(|(prefix, _)| prefix.eq_ignore_ascii_case("inputs"))
        .map(|(_, name)| name)
}

fn identifier(name: &str) -> String {
    let rest = name.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let words: Vec<_> = rest.split(['-', '.']).filter(|word| !word.is_empty()).collect();
    format!(
        "{}{}",
        if rest.len() < name.len() { "a" } else { "" },
        words.join("_")
    )
}

fn input(name: &str, inputs: &LiteralMap) -> Result<String, Fault> {
    let literal = inputs.literals.get(name).ok_or_else(|| {
        bad_task(format!(
            "the command line names the input \"{name}\", which is not given"
        ))
    })?;
    text_of(literal).ok_or_else(|| {
        bad_task(format!(
            "the input \"{name}\" is of a kind that cannot go on a command line"
        ))
    })
}
