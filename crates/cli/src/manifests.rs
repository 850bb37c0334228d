//! The TaskActions in what `-f` names.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::{Value, json};
use taskaction_api::TaskActionSpec;
use taskaction_documents::Document;

use crate::{Error, convert, output, schema, session::Session};

pub struct Manifest {
    pub document: Document,
    /// As it would be submitted: with a namespace, and without what a server adds.
    pub action: Value,
}

pub fn read(paths: &[PathBuf], session: &Session) -> Result<Vec<Manifest>, Error> {
    let mut manifests = Vec::new();
    let documents = objects(paths)?;
    // Beside a TaskAction, a Job or a Pod is some other part of the application.
    let converts = documents
        .iter()
        .all(|document| document.text("kind") != Some("TaskAction"));
    for document in documents {
        match document.text("kind").unwrap_or_default() {
            kind if converts && ["job", "pod"].contains(&kind.to_lowercase().as_str()) => {
                manifests.push(Manifest {
                    action: submitted(&document, &convert::job_or_pod(&document)?, session)?,
                    document,
                });
            }
            "TaskAction" => manifests.push(Manifest {
                action: submitted(&document, &document.value(), session)?,
                document,
            }),
            kind if is_misspelt_task_action(kind, &document) => {
                return Err(document
                    .error_at("kind", format!("kind: is {kind}, but must be spelt TaskAction"))
                    .into());
            }
            kind => output::note(
                &document
                    .error_at("kind", format!("skipping a {kind}"))
                    .to_string(),
            ),
        }
    }
    if manifests.is_empty() {
        Err(none_in("TaskAction, Job or Pod", paths))
    } else {
        Ok(manifests)
    }
}

/// Objects of any kind, with the items of each list in its place.
pub fn objects(paths: &[PathBuf]) -> Result<Vec<Document>, Error> {
    let mut objects = Vec::new();
    for path in paths {
        for document in documents(path)? {
            collect(document, &mut objects)?;
        }
    }
    Ok(objects)
}

pub fn none_in(kind: &str, paths: &[PathBuf]) -> Error {
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    Error::Input(format!("there is no {kind} in {}", names.join(", ")))
}

/// Whether a deployment tool finds its objects by this label or annotation. It would prune a copy that had it.
pub fn is_for_tracking(key: &str) -> bool {
    let prefixes = [
        "app.kubernetes.io/instance",
        "app.kubernetes.io/managed-by",
        "applyset.kubernetes.io/",
        "argocd.argoproj.io/",
        "config.k8s.io/",
        "helm.sh/",
        "helm.toolkit.fluxcd.io/",
        "kapp.k14s.io/",
        "kubectl.kubernetes.io/last-applied-configuration",
        "kustomize.toolkit.fluxcd.io/",
        "meta.helm.sh/",
    ];
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

fn documents(path: &Path) -> Result<Vec<Document>, Error> {
    if path == "-" {
        return Ok(taskaction_documents::read("<stdin>", io::stdin())?);
    }
    if !path.is_dir() {
        return Ok(taskaction_documents::read_file(path)?);
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<_> = entries.map_err(|error| Error::Input(format!("{}: {error}", path.display())))?;
    let is_manifest = |end: &std::ffi::OsStr| {
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| end.eq_ignore_ascii_case(known))
    };
    files.retain(|file| file.is_file() && file.extension().is_some_and(is_manifest));
    files.sort();
    Ok(files
        .iter()
        .map(|file| taskaction_documents::read_file(file))
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}

fn collect(document: Document, objects: &mut Vec<Document>) -> Result<(), Error> {
    match document.text("kind") {
        Some("List" | "TaskActionList" | "JobList") => {
            document
                .into_items("items")
                .into_iter()
                .try_for_each(|item| collect(item, objects))?;
        }
        Some(_) => objects.push(document),
        None => {
            return Err(document
                .error_at("", "kind: is missing, so this is not a Kubernetes object")
                .into());
        }
    }
    Ok(())
}

fn is_misspelt_task_action(kind: &str, document: &Document) -> bool {
    document.text("apiVersion") == Some("flyte.org/v1")
        || kind
            .to_lowercase()
            .replace(['-', '_', ' '], "")
            .starts_with("taskaction")
}

fn submitted(document: &Document, value: &Value, session: &Session) -> Result<Value, Error> {
    let mistake =
        |field: &str, problem: &str| Error::from(document.error_at(field, format!("{field}: {problem}")));
    if let Some((field, problem)) = schema::first_mistake(value) {
        return Err(mistake(&field, &problem));
    }
    if let Some(problem) = TaskActionSpec::deserialize(&value["spec"])
        .ok()
        .and_then(|spec| spec.unused_field())
    {
        output::note(&format!(
            "warning: {}",
            document.error_at(problem.split(':').next().unwrap_or("spec"), problem)
        ));
    }
    let mut metadata = value["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|field, value| {
        !value.is_null()
            && ["name", "generateName", "namespace", "labels", "annotations"].contains(&field.as_str())
    });
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    let namespace = metadata
        .entry("namespace")
        .or_insert(session.namespace.as_str().into());
    if session.namespace_is_explicit && *namespace != session.namespace.as_str() {
        return Err(mistake(
            "metadata.namespace",
            &format!("is {namespace}, but --namespace is {}", session.namespace),
        ));
    }
    let mut spec = value["spec"].as_object().cloned().unwrap_or_default();
    spec.retain(|_, value| !value.is_null());
    Ok(json!({"apiVersion": value["apiVersion"], "kind": "TaskAction", "metadata": metadata, "spec": spec}))
}
