//! The actions that `run` begins from, before its flags change them.

use k8s_openapi::api::batch::v1::{CronJob, Job};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use taskaction_api::text;

use crate::{
    Error,
    arguments::{Container, Run},
    convert, manifests, overrides, retry,
    session::{Session, bare_name},
};

const LONGEST_STEM: usize = 30;

pub async fn actions(session: &Session, options: &Run) -> Result<Vec<Value>, Error> {
    let container = &options.overrides.container;
    let mut actions = match (&options.from, &container.image) {
        (Some(source), _) => vec![from_the_cluster(session, source).await?],
        _ if !options.files.is_empty() => manifests::read(&options.files, session)?
            .into_iter()
            .map(|it| it.action)
            .collect(),
        (None, Some(image)) => vec![json!({
            "apiVersion": "flyte.org/v1",
            "kind": "TaskAction",
            "metadata": {"name": stem_of(image), "namespace": session.namespace},
            "spec": {"template": {"spec": {"containers": [{"name": "main"}]}}},
        })],
        (None, None) => return Err(Error::Input("give --image, -f or --from".to_owned())),
    };
    if options.name.is_some() && actions.len() > 1 {
        return Err(Error::Input(format!(
            "a name fits one action, and there are {}",
            actions.len()
        )));
    }
    // A template is used many times, so its own name would be taken.
    let is_a_template = options.files.is_empty() || *container != Container::default();
    for metadata in actions
        .iter_mut()
        .filter_map(|action| action["metadata"].as_object_mut())
    {
        if let Some(name) = &options.name {
            metadata.remove("generateName");
            metadata.insert("name".to_owned(), json!(name));
        } else if is_a_template && let Some(Value::String(name)) = metadata.remove("name") {
            metadata.insert(
                "generateName".to_owned(),
                json!(format!("{}-", text::name_stem(&name, LONGEST_STEM))),
            );
        }
    }
    Ok(actions)
}

async fn from_the_cluster(session: &Session, source: &str) -> Result<Value, Error> {
    let (client, namespace) = (session.client.clone(), &session.namespace);
    let (kind, name) = source.split_once('/').unwrap_or(("", source));
    let absent = || Error::Input(format!("there is no {source} in namespace {namespace}"));
    let mut job = match kind.to_lowercase().trim_end_matches(".batch") {
        "cronjob" | "cronjobs" | "cj" => json!(
            Api::<CronJob>::namespaced(client, namespace)
                .get_opt(name)
                .await?
                .ok_or_else(absent)?
        )["spec"]["jobTemplate"]
            .take(),
        "job" | "jobs" => json!(
            Api::<Job>::namespaced(client, namespace)
                .get_opt(name)
                .await?
                .ok_or_else(absent)?
        ),
        _ if source.contains('/') && bare_name(source).is_ok() => {
            let original = session.action(source).await?;
            retry::unless_copyable(&original).map_or(Ok(()), |why| Err(Error::Input(why)))?;
            let mut copy = retry::copy_of(&original);
            copy.metadata.name = Some(original.name_any());
            return Ok(json!(copy));
        }
        _ => {
            return Err(Error::Input(
                "--from takes ta/NAME, cronjob/NAME or job/NAME".to_owned(),
            ));
        }
    };
    overrides::set(&mut job, &["metadata", "name"], json!(name));
    job["metadata"]["namespace"] = json!(namespace);
    let mut action = convert::without_remarks(&job)
        .map_err(|(field, why)| Error::Input(format!("{source}: {field}: {why}")))?;
    for field in ["labels", "annotations"] {
        action["metadata"]
            .get_mut(field)
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|all| all.retain(|key, _| !manifests::is_for_tracking(key)));
    }
    Ok(action)
}

/// `trainer` for `registry.example.com/ml/trainer:3`.
fn stem_of(image: &str) -> String {
    let repository = image
        .rsplit('/')
        .next()
        .and_then(|last| last.split([':', '@']).next())
        .unwrap_or_default();
    let stem = repository
        .to_ascii_lowercase()
        .replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    Some(stem.trim_matches('-'))
        .filter(|stem| !stem.is_empty())
        .unwrap_or("task")
        .to_owned()
}
