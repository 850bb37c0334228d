//! Runs a kubeconfig's exec plugin.
//!
//! kube can do that too, but runs the plugin three times for each client, and blocks while it does.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::Duration,
};

use data_encoding::BASE64;
use k8s_openapi::jiff::Timestamp;
use kube::config::{AuthInfo, Cluster, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use taskaction_api::duration;
use tokio::{process::Command, time::timeout};

/// The limit on a plugin that may be waiting for someone to type a password or to use a browser.
const INTERACTIVE_LIMIT: Duration = Duration::from_mins(10);

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Replaces the user's exec plugin with the credential that it prints, and returns when that expires.
pub async fn log_in(
    user: &mut AuthInfo,
    cluster: Option<&Cluster>,
    limit: Duration,
) -> Result<Option<Timestamp>, String> {
    let Some(plugin) = user.exec.take().filter(|_| !has_credential(user)) else {
        return Ok(None);
    };
    let program = plugin
        .command
        .as_deref()
        .ok_or("its exec plugin has no command")?;
    // The arguments, the environment and the output may all hold secrets, so only the command is named.
    let credential = run(program, &plugin, cluster, limit)
        .await
        .map_err(|why| format!("its exec plugin `{program}` {why}"))?;
    let encode = |pem: Option<String>| {
        pem.filter(|pem| !pem.is_empty())
            .map(|pem| BASE64.encode(format!("{pem}\n").as_bytes()))
    };
    user.token = credential
        .token
        .filter(|token| !token.is_empty())
        .map(|token| token.trim().into());
    user.client_certificate_data = encode(credential.client_certificate_data);
    user.client_key_data = encode(credential.client_key_data).map(Into::into);
    if !has_credential(user) {
        return Err(format!(
            "its exec plugin `{program}` printed neither a token nor a certificate"
        ));
    }
    Ok(credential.expiration_timestamp)
}

/// What to add to a 401, so that the reader knows where the refused credential came from.
pub fn hint_on_refusal(user: &AuthInfo) -> Option<String> {
    if let Some(provider) = &user.auth_provider {
        return Some(format!(
            "only kubectl renews the token of the auth-provider {}: run any kubectl command first, or use an exec plugin",
            provider.name
        ));
    }
    let program = user
        .exec
        .as_ref()
        .filter(|_| !has_credential(user))?
        .command
        .as_ref()?;
    Some(format!("the credential came from the exec plugin `{program}`"))
}

fn has_credential(user: &AuthInfo) -> bool {
    user.token.is_some()
        || user.username.is_some()
        || user.client_certificate.is_some()
        || user.client_certificate_data.is_some()
}

async fn run(
    program: &str,
    plugin: &ExecConfig,
    cluster: Option<&Cluster>,
    limit: Duration,
) -> Result<Credential, String> {
    let is_interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut spec = json!({"interactive": is_interactive});
    if let Some(cluster) = cluster.filter(|_| plugin.provide_cluster_info) {
        spec["cluster"] = json!(
            ExecAuthCluster::try_from(cluster)
                .map_err(|error| format!("cannot be told of the cluster: {error}"))?
        );
    }
    let variables = plugin
        .env
        .iter()
        .flatten()
        .filter_map(|it| Some((it.get("name")?, it.get("value")?)));
    let mut command = Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .kill_on_drop(true);
    command.env(
        "KUBERNETES_EXEC_INFO",
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).to_string(),
    );
    command
        .stdin(if is_interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped());
    let child = command.spawn().map_err(|error| match &plugin.install_hint {
        Some(hint) => format!("cannot be run: {error}\n{}", hint.trim()),
        None => format!("cannot be run: {error}"),
    })?;
    let limit = if io::stderr().is_terminal() {
        INTERACTIVE_LIMIT
    } else {
        limit
    };
    let output = timeout(limit, child.wait_with_output())
        .await
        .map_err(|_| format!("did not finish within {}", duration::format(limit)))?;
    let output = output.map_err(|error| format!("failed: {error}"))?;
    if !output.status.success() {
        return Err(format!("failed with {}", output.status));
    }
    // Like kubectl, this takes YAML as well as JSON.
    let documents = taskaction_documents::read(program, output.stdout.as_slice()).unwrap_or_default();
    let credential = documents
        .first()
        .and_then(|document| document.parse::<ExecCredential>().ok());
    credential
        .map(|it| it.status)
        .ok_or("did not print an ExecCredential".to_owned())
}
