//! A task's secrets in native mode, referred to where they are. No value passes through a Pod's
//! spec, or stays in the operator. Only a connector is sent values.

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use k8s_openapi::api::core::v1::{self as k8s, EnvVar, EnvVarSource, SecretKeySelector, Volume, VolumeMount};
use md5::{Digest, Md5};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{Cause, Fault, Verdict};
use taskaction_plugin::{LaunchContext, fault};

use super::{Draft, environment::variable};
use crate::{
    messages::core::{Secret, secret::MountType},
    task::{FlyteTask, bad_task},
};

const FOLDER: &str = "/etc/flyte/secrets";
const VOLUME: &str = "flyte-secrets";

/// A place where a secret may be kept, and how it then reaches the task.
#[derive(Clone)]
pub struct Located {
    /// The Kubernetes Secret, and the entry in it.
    object: String,
    entry: String,
    description: String,
    variables: Vec<String>,
    /// Below [`FOLDER`]. If so, the variables hold this path instead of the value.
    file: Option<String>,
}

pub fn wanted(task: &FlyteTask) -> &[Secret] {
    task.template
        .security_context
        .as_ref()
        .map_or(&[], |context| &context.secrets)
}

pub async fn locate(task: &FlyteTask, context: &LaunchContext) -> Result<Vec<Located>, Fault> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Entries {
        /// Only the keys of a Secret. Its values are skipped during parsing.
        data: BTreeMap<String, Option<IgnoredAny>>,
    }

    let objects = Collection::of::<k8s::Secret>(context.client.clone());
    let mut located = Vec::new();
    'secrets: for secret in wanted(task) {
        let candidates = candidates(task, secret)?;
        for candidate in &candidates {
            let object = objects
                .get(&Key::new(&context.namespace, &candidate.object))
                .await
                .map_err(|error| {
                    let fault = fault(&error);
                    Fault::system(
                        fault.cause,
                        format!("cannot look for the secret \"{}\": {fault}", secret.key),
                    )
                })?;
            if object.is_some_and(|object| {
                object
                    .parse::<Entries>()
                    .unwrap_or_default()
                    .data
                    .contains_key(&candidate.entry)
            }) {
                located.push(candidate.clone());
                continue 'secrets;
            }
        }
        let tried: Vec<_> = candidates
            .iter()
            .map(|it| format!("{} ({})", it.object, it.description))
            .collect();
        let message = format!(
            "the secret \"{}\" does not exist; looked in namespace {} for the Secrets {}. For a secret kept \
             anywhere else, set flyte.secrets to webhook",
            secret.key,
            context.namespace,
            tried.join(", ")
        );
        return Err(Fault::new(Verdict::Invalid, Cause::SecretNotFound, message));
    }
    Ok(located)
}

/// The value of a secret that a connector needs. Unlike a Pod, it cannot be given a reference.
pub async fn value(task: &FlyteTask, name: &str, cluster: &kube::Client) -> Result<String, Fault> {
    let objects = Collection::of::<k8s::Secret>(cluster.clone());
    for place in embedded(
        task,
        &Secret {
            key: name.to_owned(),
            ..Secret::default()
        },
    ) {
        let found = objects
            .get(&Key::new(&task.action.namespace, &place.object))
            .await
            .map_err(|error| {
                let fault = fault(&error);
                let remedy = "the chart's value flyte.secrets=native lets the operator read Secrets";
                Fault::system(
                    fault.cause,
                    format!("cannot read the connector's secret \"{name}\": {fault}; {remedy}"),
                )
            })?;
        if let Some(bytes) =
            found.and_then(|object| object.parse::<k8s::Secret>().ok()?.data?.remove(&place.entry))
        {
            return String::from_utf8(bytes.0)
                .map_err(|_| bad_task(format!("the secret \"{name}\" is not text")));
        }
    }
    let message =
        format!("the secret \"{name}\" does not exist for the task's project, for its domain, or globally");
    Err(Fault::new(Verdict::Invalid, Cause::SecretNotFound, message))
}

/// For each secret, the first place to look.
pub fn likeliest(task: &FlyteTask) -> Result<Vec<Located>, Fault> {
    wanted(task)
        .iter()
        .map(|secret| Ok(candidates(task, secret)?.swap_remove(0)))
        .collect()
}

/// In the order in which Flyte's webhook would look; never empty.
fn candidates(task: &FlyteTask, secret: &Secret) -> Result<Vec<Located>, Fault> {
    let webhook = &task.settings.files.webhook;
    let only = [webhook
        .secret_manager_type
        .clone()
        .unwrap_or("Embedded".to_owned())];
    let managers = if webhook.secret_manager_types.is_empty() {
        &only[..]
    } else {
        &webhook.secret_manager_types
    };
    let backend = webhook
        .embedded_secret_manager_config
        .r#type
        .as_deref()
        .unwrap_or("K8s");
    let mut candidates = Vec::new();
    for manager in managers.iter().map(|manager| manager.to_lowercase()) {
        match manager.as_str() {
            "embedded" if backend.eq_ignore_ascii_case("K8s") => candidates.extend(embedded(task, secret)),
            "k8s" => candidates.push(grouped(task, secret)),
            _ => {}
        }
    }
    if candidates.is_empty() {
        return Err(bad_task(
            "Flyte is set to keep its secrets outside Kubernetes: set flyte.secrets to webhook",
        ));
    }
    Ok(candidates)
}

fn embedded(task: &FlyteTask, secret: &Secret) -> [Located; 3] {
    let domain = task.names.domain.as_str();
    let project = task.names.project.as_str();
    let key = &secret.key;
    let file = (secret.mount_requirement() == MountType::File).then(|| key.clone());
    let variables = match (secret.env_var.as_str(), &file) {
        ("", Some(_)) => Vec::new(),
        ("", None) => vec![prefixed(task, key)],
        (own, _) => vec![own.to_owned()],
    };
    let scopes = [
        (domain, project, format!("project {project}")),
        (domain, "", format!("domain {domain}")),
        ("", "", "global".to_owned()),
    ];
    scopes.map(|(domain, project, description)| {
        let entry = format!("u__org__flyte__domain__{domain}__project__{project}__key__{key}");
        Located {
            object: HEXLOWER.encode(&Md5::digest(&entry)),
            entry,
            description,
            variables: variables.clone(),
            file: file.clone(),
        }
    })
}

fn grouped(task: &FlyteTask, secret: &Secret) -> Located {
    let Secret {
        group, key, env_var, ..
    } = secret;
    let is_file = secret.mount_requirement() != MountType::EnvVar;
    let usual = (!is_file).then(|| prefixed(task, format!("{group}_{key}").trim_start_matches('_')));
    Located {
        object: if group.is_empty() {
            HEXLOWER.encode(&Md5::digest(key))
        } else {
            group.clone()
        },
        entry: key.clone(),
        description: "its group".to_owned(),
        variables: usual
            .into_iter()
            .chain((!env_var.is_empty()).then(|| env_var.clone()))
            .collect(),
        file: is_file.then(|| format!("{group}/{key}").trim_start_matches('/').to_lowercase()),
    }
}

fn prefixed(task: &FlyteTask, name: &str) -> String {
    format!(
        "{}{name}",
        task.settings
            .files
            .webhook
            .secret_env_var_prefix
            .as_deref()
            .unwrap_or("_UNION_")
    )
    .to_uppercase()
}

pub fn inject(draft: &mut Draft, task: &FlyteTask, secrets: &[Located]) {
    let mut env = Vec::new();
    let mut files = Vec::new();
    for Located {
        object,
        entry,
        variables,
        file,
        ..
    } in secrets
    {
        if let Some(path) = file {
            files.push(json!({"secret": {"name": object, "items": [{"key": entry, "path": path}]}}));
            env.extend(
                variables
                    .iter()
                    .map(|name| variable(name, &format!("{FOLDER}/{path}"))),
            );
        } else {
            let secret_key_ref = Some(SecretKeySelector {
                name: object.clone(),
                key: entry.clone(),
                optional: None,
            });
            let value_from = Some(EnvVarSource {
                secret_key_ref,
                ..EnvVarSource::default()
            });
            env.extend(variables.iter().map(|name| EnvVar {
                name: name.clone(),
                value: None,
                value_from: value_from.clone(),
            }));
        }
    }
    if files.len() < secrets.len() {
        env.push(variable("FLYTE_SECRETS_ENV_PREFIX", &prefixed(task, "")));
    }
    let mut mount = None;
    if !files.is_empty() {
        env.extend([
            variable("FLYTE_SECRETS_DEFAULT_DIR", FOLDER),
            variable("FLYTE_SECRETS_FILE_PREFIX", ""),
        ]);
        let volume =
            serde_json::from_value::<Volume>(json!({"name": VOLUME, "projected": {"sources": files}}));
        draft.spec.volumes.get_or_insert_default().extend(volume);
        mount = Some(VolumeMount {
            name: VOLUME.to_owned(),
            mount_path: FOLDER.to_owned(),
            read_only: Some(true),
            ..Default::default()
        });
    }
    for container in draft.containers().filter(|_| !secrets.is_empty()) {
        let own = container
            .env
            .take()
            .into_iter()
            .flatten()
            .filter(|own| env.iter().all(|secret| secret.name != own.name));
        container.env = Some(env.iter().cloned().chain(own).collect());
        container
            .volume_mounts
            .get_or_insert_default()
            .extend(mount.clone());
    }
}
