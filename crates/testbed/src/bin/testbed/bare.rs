//! The least that any controller could do for a task: create its Pod, write its status, release the Pod.
//!
//! It is the floor that the API server sets. It handles no error, and writes what the operator wrote for
//! an earlier task, with the operator's credentials.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future::ready};
use http::{HeaderValue, header::USER_AGENT};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use taskaction_api::TaskAction;
use taskaction_cluster::{Collection, Key};
use taskaction_testbed::{
    cluster::Cluster,
    spec::{Edit, scripted},
};

const IN_FLIGHT: usize = 12;
const FINALIZER: &str = "taskaction.flyte.org/result";

pub struct BareClient {
    cluster: Cluster,
    pod: Value,
    status: Value,
}

impl BareClient {
    pub const AGENT: &str = "bare-client";

    /// `namespace` has an action that the operator has finished.
    pub async fn imitating(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let model = cluster
            .get(&format!("/api/v1/namespaces/{namespace}/pods/task-0-0"))
            .await?;
        let mut action = cluster
            .get(&format!(
                "/apis/flyte.org/v1/namespaces/{namespace}/taskactions/task-0"
            ))
            .await?;
        let metadata = json!({
            "labels": model["metadata"]["labels"],
            "annotations": model["metadata"]["annotations"],
            "ownerReferences": model["metadata"]["ownerReferences"],
            "finalizers": [FINALIZER],
        });
        let spec = scripted("")["template"]["spec"]
            .take()
            .with("restartPolicy", "Never")
            .with("containers.0.env", &model["spec"]["containers"][0]["env"]);
        let mut cluster = cluster.clone();
        cluster.config.auth_info.token = Some(cluster.operator_token.clone().into());
        cluster
            .config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(Self::AGENT)));
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        Ok(Self {
            cluster: cluster.with_own_client()?,
            pod,
            status: action["status"].take(),
        })
    }

    /// Returns after its last request for `count` tasks.
    pub async fn serve(&self, namespace: &str, count: usize) -> Result<()> {
        let client = || self.cluster.client.clone();
        let pods = Collection::of::<Pod>(client());
        let actions = Collection::of::<TaskAction>(client());
        let text = |value: &Value| value.as_str().map(str::to_owned).context("not a string");
        let new = self
            .cluster
            .follow::<TaskAction>(namespace)
            .filter(|(action, _)| ready(action["status"]["conditions"].is_null()));
        let launch = new
            .take(count)
            .map(Ok)
            .try_for_each_concurrent(IN_FLIGHT, async |(action, _)| {
                let metadata = &action["metadata"];
                let pod = (self.pod.clone())
                    .with("metadata.name", &metadata["name"])
                    .with("metadata.annotations.version", &metadata["resourceVersion"])
                    .with("metadata.ownerReferences.0.name", &metadata["name"])
                    .with("metadata.ownerReferences.0.uid", &metadata["uid"]);
                pods.create(namespace, &pod).await?;
                anyhow::Ok(())
            });
        let ended = self.cluster.follow::<Pod>(namespace).filter(|(pod, _)| {
            ready(pod["status"]["phase"] == "Succeeded" && pod["metadata"]["finalizers"].is_array())
        });
        let finish = ended
            .take(count)
            .map(Ok)
            .try_for_each_concurrent(IN_FLIGHT, async |(pod, _)| {
                let metadata = &pod["metadata"];
                let key = Key::new(namespace, text(&metadata["name"])?);
                actions
                    .put_status(&key, &text(&metadata["annotations"]["version"])?, &self.status)
                    .await?;
                pods.remove_finalizers_and_managed_fields(&key, &text(&metadata["uid"])?, &[FINALIZER])
                    .await?;
                anyhow::Ok(())
            });
        tokio::try_join!(launch, finish).map(drop)
    }
}
