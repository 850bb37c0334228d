//! No image can be pulled, so Pods that need Python borrow this machine's.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use taskaction_testbed::{process::run, repository};
use tokio::process::Command;

use crate::flyte::rig::sdk;

/// A Pod spec with one container, `default`, that has Flyte's SDK, Dask and the tasks of `tests/flyte`.
pub async fn pod_with_python() -> Result<Value> {
    let prefix = run(
        Command::new(sdk()?.join("bin/python")).args(["-c", "import sys; print(sys.base_prefix)"]),
        "",
    )
    .await?;
    let tasks = repository("tests/flyte").canonicalize()?;
    let folders = [
        "/usr".into(),
        "/lib".into(),
        "/lib64".into(),
        "/etc/ssl".into(),
        prefix.trim().into(),
        sdk()?,
        tasks.clone(),
    ];
    let folders: BTreeSet<_> = folders.into_iter().filter(|folder| folder.exists()).collect();
    let named = || {
        folders
            .iter()
            .enumerate()
            .map(|(number, path)| (format!("v{number}"), path))
    };
    let volumes: Vec<_> = named()
        .map(|(name, path)| json!({"name": name, "hostPath": {"path": path}}))
        .collect();
    let mounts: Vec<_> = named()
        .map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true}))
        .collect();
    let env = json!([{"name": "PATH", "value": sdk()?.join("bin")}, {"name": "PYTHONPATH", "value": tasks}]);
    let container = json!({"name": "default", "image": "busybox:1.35", "imagePullPolicy": "Never", "volumeMounts": mounts, "env": env, "workingDir": "/tmp"});
    Ok(
        json!({"nodeName": "node-1", "terminationGracePeriodSeconds": 1, "volumes": volumes, "containers": [container]}),
    )
}
