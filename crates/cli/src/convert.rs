//! `convert`: prints the TaskAction that does what a Job does.

mod job;
mod refusals;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use serde_json::{Value, json};
use taskaction_documents::Document;

use crate::{Error, manifests, output, schema, session::Session};

pub fn convert(session: &Session, files: &[PathBuf]) -> Result<(), Error> {
    let mut actions = Vec::new();
    for document in manifests::objects(files)? {
        match document.text("kind") {
            Some(kind) if kind.eq_ignore_ascii_case("job") => actions.push(job_or_pod(&document)?),
            Some("CronJob") => note(
                &document,
                "kind",
                "skipping a CronJob: a TaskAction has no schedule, but a CronJob can create one",
            ),
            kind => note(
                &document,
                "kind",
                &format!("skipping a {}", kind.unwrap_or_default()),
            ),
        }
    }
    if actions.is_empty() {
        return Err(manifests::none_in("Job", files));
    }
    output::manifests(session.format, &actions);
    Ok(())
}

pub fn job_or_pod(document: &Document) -> Result<Value, Error> {
    let mistake =
        |field: &str, problem: &str| Err(document.error_at(field, format!("{field}: {problem}")).into());
    match (
        document.text("kind").unwrap_or_default(),
        document.text("apiVersion"),
    ) {
        ("Job", Some("batch/v1")) => convert_one(document),
        ("Job", _) => mistake("apiVersion", "must be batch/v1"),
        ("Pod", Some("v1")) => Ok(of_a_pod(document.value())),
        ("Pod", _) => mistake("apiVersion", "must be v1"),
        (kind, _) if kind.eq_ignore_ascii_case("job") => {
            mistake("kind", &format!("is {kind}, but must be spelt Job"))
        }
        (kind, _) => mistake("kind", &format!("is {kind}, but must be spelt Pod")),
    }
}

pub fn without_remarks(job: &Value) -> Result<Value, job::Remark> {
    job::to_action(job).map(|(action, _)| action)
}

/// The action decides by itself when its task runs again.
fn of_a_pod(mut pod: Value) -> Value {
    pod["spec"]
        .as_object_mut()
        .map(|spec| spec.remove("restartPolicy"));
    let mut metadata = pod["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|field, _| ["labels", "annotations"].contains(&field.as_str()));
    let template = json!({"metadata": metadata, "spec": pod["spec"]});
    json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "metadata": pod["metadata"], "spec": {"template": template}})
}

fn convert_one(document: &Document) -> Result<Value, Error> {
    let mistake = |(field, problem): (String, String)| {
        Error::from(document.error_at(&field, format!("{field}: {problem}")))
    };
    // This checks the types of the Job's fields, and names the line of one that is wrong.
    document.parse::<job::Job>()?;
    let (action, remarks) = job::to_action(&document.value()).map_err(mistake)?;
    if let Some(found) = schema::first_mistake(&action) {
        return Err(mistake(found));
    }
    for (field, remark) in remarks {
        note(document, &field, &format!("{field}: {remark}"));
    }
    Ok(action)
}

fn note(document: &Document, field: &str, remark: &str) {
    output::note(&document.error_at(field, remark).to_string());
}
