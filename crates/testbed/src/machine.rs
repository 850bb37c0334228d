//! The machines of `tests/cluster/run --nodes=N`, and the trouble that they can be put through.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::{cluster::Cluster, process::run, repository, wait::eventually};

pub struct Machine<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a str,
}

impl Machine<'_> {
    /// Runs `tests/cluster/machine`, which lists the verbs.
    pub async fn does(&self, verb: &str) -> Result<()> {
        let mut script = self.cluster.tool(repository("tests/cluster/machine"));
        run(script.args([verb, self.name]), "").await.map(drop)
    }

    pub fn folder(&self) -> PathBuf {
        self.cluster.folder.join("machines").join(self.name)
    }

    /// Evicts its Pods, and does not wait for them.
    pub async fn drain(&self) -> Result<()> {
        self.cluster.kubectl(&format!("cordon {}", self.name)).await?;
        let mut pods = self
            .cluster
            .get(&format!("/api/v1/pods?fieldSelector=spec.nodeName={}", self.name))
            .await?;
        for pod in pods["items"].as_array_mut().into_iter().flatten() {
            let [namespace, name] =
                ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap_or(""));
            let eviction = serde_json::json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
            let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
            // It may have gone meanwhile.
            let _ = self.cluster.call("POST", &path, &eviction).await;
        }
        Ok(())
    }

    pub async fn label(&self, label: &str) -> Result<()> {
        self.cluster
            .kubectl(&format!("label --overwrite node {} {label}", self.name))
            .await
            .map(drop)
    }

    /// Deletes its Node, as a cloud does when it has taken the machine away.
    pub async fn delete(&self) -> Result<()> {
        self.cluster
            .kubectl(&format!("delete node {}", self.name))
            .await
            .map(drop)
    }

    /// Ends any trouble, and waits until it takes Pods.
    pub async fn restore(&self) -> Result<()> {
        self.does("reconnect").await?;
        self.does("boot").await?;
        self.cluster.kubectl(&format!("uncordon {}", self.name)).await?;
        eventually(async || {
            let node = self.cluster.get(&format!("/api/v1/nodes/{}", self.name)).await?;
            ensure!(node["spec"]["taints"].is_null(), "{}", node["spec"]);
            Ok(())
        })
        .await
    }
}
