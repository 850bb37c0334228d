//! Finds the settings of the operator that the chart has installed.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt, api::ListParams};
use taskaction_cluster::describe;
use taskaction_settings::Config;

const SELECTOR: &str = "app.kubernetes.io/name=taskaction-operator";
/// Where the manual installs it, for a user who may not list ConfigMaps everywhere.
const USUAL_NAMESPACES: [&str; 2] = ["taskaction", "flyte"];

/// The settings of the one operator that serves `namespace`, and where they are. The error says why there are none.
pub async fn settings(
    client: &Client,
    namespace: &str,
    flyte_config: &[String],
) -> Result<(String, Config), String> {
    let mut serving = all_serving(client, namespace, flyte_config).await?;
    match serving.len() {
        0 | 1 => serving.pop().ok_or(format!(
            "no operator's ConfigMap serves the namespace {namespace}"
        )),
        count => Err(format!("{count} operators serve the namespace {namespace}")),
    }
}

/// An empty `namespace` stands for any.
pub async fn all_serving(
    client: &Client,
    namespace: &str,
    flyte_config: &[String],
) -> Result<Vec<(String, Config)>, String> {
    let params = ListParams::default().labels(SELECTOR);
    let mut found = Api::<ConfigMap>::all(client.clone())
        .list(&params)
        .await
        .map(|list| list.items);
    for usual in USUAL_NAMESPACES {
        if found.is_err()
            && let Ok(list) = Api::<ConfigMap>::namespaced(client.clone(), usual)
                .list(&params)
                .await
            && !list.items.is_empty()
        {
            found = Ok(list.items);
        }
    }
    let mut serving = Vec::new();
    for map in found.map_err(|error| describe(&error))? {
        let Some(text) = map.data.as_ref().and_then(|data| data.get("config.yaml")) else {
            continue;
        };
        let name = format!(
            "ConfigMap {}/{}",
            map.namespace().unwrap_or_default(),
            map.name_any()
        );
        let config = Config::for_preview(&name, text, flyte_config).map_err(|error| error.to_string())?;
        if namespace.is_empty()
            || config.namespaces.is_empty()
            || config.namespaces.iter().any(|served| served == namespace)
        {
            serving.push((name, config));
        }
    }
    Ok(serving)
}
