//! Reads one kubeconfig as kubectl does.

use std::{fs::File, path::Path};

use kube::config::{self, Kubeconfig};
use serde_json::{Map, Value};

use super::KubeconfigError;

/// The fields that name a file, which may be relative to the kubeconfig's folder.
const PATHS: [&str; 4] = [
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
];

/// `None` if the file is missing or has nothing in it.
pub fn read(path: &Path) -> Result<Option<Kubeconfig>, KubeconfigError> {
    if path.try_exists().is_ok_and(|exists| !exists) {
        return Ok(None);
    }
    let origin = path.display().to_string();
    let text = read_text(path).map_err(|why| KubeconfigError::Unreadable {
        origin: origin.clone(),
        why,
    })?;
    parse(&origin, &text, path.parent())
}

pub fn read_text(path: &Path) -> Result<String, String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    taskaction_documents::read_text(file)
        .map_err(|(line, why)| line.map_or(why.clone(), |line| format!("line {line} is {why}")))
}

/// `None` for a kubeconfig with nothing in it.
pub fn parse(origin: &str, text: &str, folder: Option<&Path>) -> Result<Option<Kubeconfig>, KubeconfigError> {
    let malformed = |why: String| KubeconfigError::Malformed {
        origin: origin.to_owned(),
        why,
    };
    let file = Kubeconfig::from_yaml(text).map_err(|error| match error {
        config::KubeconfigError::Parse(why) => malformed(format!(
            "cannot parse line {}",
            why.location().map_or(1, |at| at.line())
        )),
        other => malformed(other.to_string()),
    })?;
    let mut file =
        normalized(&file, folder).ok_or_else(|| malformed("a field has the wrong type".to_owned()))?;
    file.current_context.take_if(|name| name.is_empty());
    let is_bare = file.clusters.is_empty() && file.contexts.is_empty() && file.auth_infos.is_empty();
    if file.kind.as_deref().is_some_and(|kind| kind != "Config") || (is_bare && !file.other.is_empty()) {
        return Err(malformed("it has no clusters, users or contexts".to_owned()));
    }
    Ok((!is_bare || file.current_context.is_some()).then_some(file))
}

fn normalized(file: &Kubeconfig, folder: Option<&Path>) -> Option<Kubeconfig> {
    let mut json = serde_json::to_value(file).ok()?;
    for (list, entry) in [
        ("clusters", "cluster"),
        ("users", "user"),
        ("contexts", "context"),
    ] {
        let entries = json
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        entries
            .filter_map(|named| named.get_mut(entry)?.as_object_mut())
            .for_each(|fields| normalize(fields, folder));
    }
    serde_json::from_value(json).ok()
}

fn normalize(fields: &mut Map<String, Value>, folder: Option<&Path>) {
    // To Go, an empty string is the same as none. kube needs a context's `cluster` to be there.
    fields.retain(|name, value| *value != "" || name == "cluster");
    let resolve =
        |path: &mut String| *path = folder.unwrap_or(Path::new("")).join(&*path).display().to_string();
    for (name, value) in fields {
        match value {
            Value::String(path) if PATHS.contains(&name.as_str()) => resolve(path),
            Value::String(base64) if name.ends_with("-data") => base64.retain(|c| !c.is_ascii_whitespace()),
            // A command with no slash is looked up in `PATH`.
            Value::Object(exec) => match exec.get_mut("command") {
                Some(Value::String(command)) if command.contains('/') => resolve(command),
                _ => {}
            },
            _ => {}
        }
    }
}
