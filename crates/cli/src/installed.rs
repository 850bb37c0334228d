//! Finds the settings of the operator that the chart has installed.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt, api::ListParams};
use taskaction_cluster::describe;
use taskaction_settings::Config;

const SELECTOR: &str = "app.kubernetes.io/name=taskaction-operator";
/// Where the manual installs it, for a user who may not list ConfigMaps everywhere.
const USUAL_NAMESPACES: [&str; 2] = ["taskaction", "flyte"];

/// The ConfigMap with the settings that any user may read, in a release of the manual's name.
const PUBLIC_PART: &str = "taskaction-operator-public";

/// The settings of the one operator that serves `namespace`, and where they are. The error says why there are none.
pub async fn settings(
    client: &Client,
    namespace: &str,
    flyte_config: &[String],
) -> Result<(String, Config), String> {
    let mut serving = serving(visible(client).await?, namespace, flyte_config)?;
    match serving.len() {
        0 | 1 => serving.pop().ok_or(format!(
            "no operator's ConfigMap serves the namespace {namespace}"
        )),
        count => Err(format!("{count} operators serve the namespace {namespace}")),
    }
}

/// Where the settings of an operator that serves `namespace` are. An empty `namespace` stands for any. Only a list of
/// the whole cluster can show that there is none.
pub async fn operator_serving(client: &Client, namespace: &str) -> Result<Option<String>, String> {
    let params = ListParams::default().labels(SELECTOR);
    let found = Api::<ConfigMap>::all(client.clone())
        .list(&params)
        .await
        .map_err(|error| describe(&error))?;
    Ok(serving(found.items, namespace, &[])?.pop().map(|(name, _)| name))
}

async fn visible(client: &Client) -> Result<Vec<ConfigMap>, String> {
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
    for usual in USUAL_NAMESPACES {
        if found.is_err()
            && let Ok(public) = Api::<ConfigMap>::namespaced(client.clone(), usual)
                .get(PUBLIC_PART)
                .await
        {
            found = Ok(vec![public]);
        }
    }
    found.map_err(|error| describe(&error))
}

fn serving(
    maps: Vec<ConfigMap>,
    namespace: &str,
    flyte_config: &[String],
) -> Result<Vec<(String, Config)>, String> {
    let mut serving = Vec::new();
    for map in maps {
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
