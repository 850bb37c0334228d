//! `{{ .name }}` in command lines and log links.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::PodSpec;
use regex::Regex;
use taskaction_api::Timestamp;
use taskaction_lifecycle::Fault;

use crate::{
    messages::core::{Literal, LiteralMap, literal, primitive, scalar},
    task::{FlyteTask, bad_task},
};

const MAX_MSGPACK_DEPTH: usize = 100;
/// More than an API server takes. A few mentions of a large input could otherwise fill our memory.
const MAX_RENDERED: usize = 4 << 20;

static PLACEHOLDER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\{\{\s*[.$]([^{}\s]+)\s*\}\}").ok());

/// Replaces each placeholder for which `value_of` has a value, and leaves the others as written.
pub fn fill<E>(text: &str, mut value_of: impl FnMut(&str) -> Result<Option<String>, E>) -> Result<String, E> {
    let (mut filled, mut copied) = (String::new(), 0);
    for found in PLACEHOLDER.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        if let Some(value) = value_of(&found[1])? {
            filled.extend([&text[copied..found.get_match().start()], &value]);
            copied = found.get_match().end();
        }
    }
    Ok(filled + &text[copied..])
}

pub fn names_an_input(spec: &PodSpec) -> bool {
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let mut words =
        containers.flat_map(|container| container.command.iter().chain(&container.args)).flatten();
    words.any(|word| fill(word, |name| if input_name(name).is_some() { Err(()) } else { Ok(None) }).is_err())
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
            self.rendered.update(|bytes| bytes + value.as_ref().map_or(0, String::len));
            if self.rendered.get() > MAX_RENDERED {
                return Err(bad_task(format!("the command line grows beyond {} MiB", MAX_RENDERED >> 20)));
            }
            Ok(value)
        })
    }

    fn fixed(&self, name: &str) -> Option<String> {
        let (task, attempt) = (self.task, self.attempt);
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
            "namespace" => task.subject.namespace.clone(),
            _ => return None,
        })
    }
}

fn input_name(variable: &str) -> Option<&str> {
    variable.split_once('.').filter(|(prefix, _)| prefix.eq_ignore_ascii_case("inputs")).map(|(_, name)| name)
}

fn identifier(name: &str) -> String {
    let rest = name.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let words: Vec<_> = rest.split(['-', '.']).filter(|word| !word.is_empty()).collect();
    format!("{}{}", if rest.len() < name.len() { "a" } else { "" }, words.join("_"))
}

fn input(name: &str, inputs: &LiteralMap) -> Result<String, Fault> {
    let literal = inputs.literals.get(name).ok_or_else(|| {
        bad_task(format!("the command line names the input \"{name}\", which is not given"))
    })?;
    text_of(literal).ok_or_else(|| {
        bad_task(format!("the input \"{name}\" is of a kind that cannot go on a command line"))
    })
}

fn text_of(literal: &Literal) -> Option<String> {
    let scalar = match literal.value.as_ref()? {
        literal::Value::Scalar(scalar) => scalar.value.as_ref()?,
        literal::Value::Collection(list) => {
            return Some(format!(
                "[{}]",
                list.literals.iter().map(text_of).collect::<Option<Vec<_>>>()?.join(",")
            ));
        }
        _ => return None,
    };
    match scalar {
        scalar::Value::Primitive(primitive) => primitive_text(primitive.value.as_ref()?),
        scalar::Value::Blob(blob) => Some(blob.uri.clone()),
        scalar::Value::Schema(schema) => Some(schema.uri.clone()),
        scalar::Value::Binary(binary) if binary.tag == "msgpack" => Some(go_text(
            &rmpv::decode::read_value_with_max_depth(&mut binary.value.as_slice(), MAX_MSGPACK_DEPTH).ok()?,
        )),
        _ => None,
    }
}

fn primitive_text(value: &primitive::Value) -> Option<String> {
    Some(match value {
        primitive::Value::Integer(number) => number.to_string(),
        primitive::Value::FloatValue(number) => go_float(*number),
        primitive::Value::StringValue(text) => text.clone(),
        primitive::Value::Boolean(flag) => flag.to_string(),
        primitive::Value::Datetime(time) => Timestamp::new(time.seconds, time.nanos).ok()?.to_string(),
        primitive::Value::Duration(length) => {
            let parts = [("seconds", length.seconds), ("nanos", length.nanos.into())]
                .into_iter()
                .filter(|(_, count)| *count != 0);
            parts.map(|(unit, count)| format!("{unit}:{count}")).collect::<Vec<_>>().join(" ")
        }
    })
}

/// As Go's `%v` prints it, which is what tasks written for Flyte parse.
fn go_text(value: &rmpv::Value) -> String {
    use rmpv::Value::{Array, F32, F64, Map, Nil, String};
    match value {
        Nil => "<nil>".to_owned(),
        F32(number) => number.to_string(),
        F64(number) => go_float(*number),
        String(text) => std::string::String::from_utf8_lossy(text.as_bytes()).into_owned(),
        Array(items) => format!("[{}]", items.iter().map(go_text).collect::<Vec<_>>().join(" ")),
        Map(entries) => {
            let sorted: std::collections::BTreeMap<_, _> =
                entries.iter().map(|(key, value)| (go_text(key), go_text(value))).collect();
            format!(
                "map[{}]",
                sorted.iter().map(|(key, value)| format!("{key}:{value}")).collect::<Vec<_>>().join(" ")
            )
        }
        other => other.to_string(),
    }
}

fn go_float(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)))
    {
        Some((digits, exponent)) if !(-4..21).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}
