//! `convert`: prints the TaskAction that does what a Job does.

mod job;
mod refusals;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use taskaction_documents::Document;

use crate::{Error, manifests, output, schema, session::Session};

pub fn convert(session: &Session, files: &[PathBuf]) -> Result<(), Error> {
    let mut actions = Vec::new();
    for document in manifests::objects(files)? {
        match document.text("kind") {
            Some("Job") if document.text("apiVersion") == Some("batch/v1") => {
                actions.push(convert_one(&document)?);
            }
            Some("Job") => {
                return Err(document
                    .error_at("apiVersion", "apiVersion: must be batch/v1")
                    .into());
            }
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

fn convert_one(document: &Document) -> Result<serde_json::Value, Error> {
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
