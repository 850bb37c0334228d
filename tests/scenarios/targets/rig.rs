//! A scenario with a second cluster, `east`, behind a fault proxy of its own.

use std::{
    ops::Deref,
    sync::{Arc, Weak},
};

use anyhow::Result;
use serde_json::{Value, json};
use taskaction_testbed::{
    checker::{Checker, Counts},
    cluster::Cluster,
    process::Operator,
    proxy::Call,
    scenario::Scenario,
    spec::{Edit, scripted},
};

pub struct Rig {
    home: Scenario,
    pub east: Scenario,
    checker: Checker,
    _east_cluster: Arc<Cluster>,
}

impl Deref for Rig {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.home
    }
}

pub fn on(targets: &[&str], script: &str) -> Value {
    scripted(script).with("targets", targets)
}

/// Tests that overlap share one second control plane.
async fn east_cluster() -> Result<Arc<Cluster>> {
    static CURRENT: tokio::sync::Mutex<Weak<Cluster>> = tokio::sync::Mutex::const_new(Weak::new());
    let mut current = CURRENT.lock().await;
    let cluster = match current.upgrade() {
        Some(cluster) => cluster,
        None => Arc::new(Cluster::private(false).await?),
    };
    *current = Arc::downgrade(&cluster);
    Ok(cluster)
}

impl Rig {
    pub async fn new() -> Result<Self> {
        let home = Scenario::new().await?;
        let east_cluster = east_cluster().await?;
        let east = Scenario::on(east_cluster.with_own_client()?).await?;
        let places = [
            (&home.cluster, home.namespace.as_str()),
            (&east.cluster, &east.namespace),
        ];
        Ok(Self {
            checker: Checker::start(&home.cluster, &home.namespace, &places),
            home,
            east,
            _east_cluster: east_cluster,
        })
    }

    /// The target `east`, reached by a kubeconfig file.
    pub fn target(&self) -> Value {
        json!({"name": "east", "kubeconfig": self.east.file("kubeconfig"), "namespace": self.east.namespace, "allowedNamespaces": [self.namespace]})
    }

    pub async fn start(&self, targets: &[Value], flags: &str) -> Result<Operator> {
        self.operator(&format!(
            "--config={} {flags}",
            self.write("config", &json!({"targets": targets}))?
        ))
        .await
    }

    pub async fn east_is_empty(&self) -> Result<()> {
        self.east
            .object(&self.east.path("pods"), |pods| pods["items"] == json!([]))
            .await
            .map(drop)
    }

    pub async fn check(&self) -> Result<Counts> {
        let places = [
            (&self.cluster, self.namespace.as_str()),
            (&self.east.cluster, &self.east.namespace),
        ];
        let requests = || {
            [&self.proxy, &self.east.proxy]
                .iter()
                .flat_map(|proxy| proxy.calls())
                .filter(Call::is_work)
                .count()
        };
        self.checker.verify(&places, requests).await
    }
}
