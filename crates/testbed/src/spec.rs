//! Short ways to write actions.

use serde_json::{Value, json};

use crate::node;

/// The spec of an action whose Pod the stand-in node plays by `script`.
pub fn scripted(script: &str) -> Value {
    let spec = json!({"nodeName": node::NAME, "containers": [{"name": "main", "image": "none"}]});
    json!({"template": {"metadata": {"annotations": {node::SCRIPT: script}}, "spec": spec}})
}

/// The spec of an action that runs a shell command on the real node.
pub fn shell(command: &str) -> Value {
    let main = json!({"name": "main", "image": "busybox:1.35", "command": ["sh", "-c", command]});
    json!({"template": {"spec": {"terminationGracePeriodSeconds": 1, "containers": [main]}}})
}

/// As [`shell`], with a folder of this machine at `/host`, and the name of the node in `NODE`.
pub fn shell_with_folder(command: &str, folder: &std::path::Path) -> Value {
    let node = json!({"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
    shell(command)
        .with(
            "template.spec.volumes",
            json!([{"name": "host", "hostPath": {"path": folder}}]),
        )
        .with(
            "template.spec.containers.0.volumeMounts",
            json!([{"name": "host", "mountPath": "/host"}]),
        )
        .with("template.spec.containers.0.env", [node])
}

/// The spec of an action that runs the Pod template of `spec` as an Indexed Job, with all its shards at once.
pub fn as_indexed_job(spec: Value, shards: u32) -> Value {
    as_job(spec)
        .with("resource.manifest.spec.completionMode", "Indexed")
        .with("resource.manifest.spec.completions", shards)
        .with("resource.manifest.spec.parallelism", shards)
}

/// The spec of an action that runs the Pod template of `spec` as a Job.
pub fn as_job(spec: Value) -> Value {
    let spec = spec
        .with("template.spec.restartPolicy", "Never")
        .with("backoffLimit", 0);
    json!({"resource": {"manifest": {"apiVersion": "batch/v1", "kind": "Job", "spec": spec}}})
}

pub trait Edit {
    /// Sets the field at a dotted path, such as `template.spec.containers.0.image`.
    fn with(self, path: &str, value: impl serde::Serialize) -> Self;
}

impl Edit for Value {
    fn with(mut self, path: &str, value: impl serde::Serialize) -> Self {
        let field = path
            .split('.')
            .fold(&mut self, |parent, step| match step.parse::<usize>() {
                Ok(index) => &mut parent[index],
                Err(_) => &mut parent[step],
            });
        *field = json!(value);
        self
    }
}

pub fn manifest(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "flyte.org/v1", "kind": "TaskAction", "metadata": {"name": name}, "spec": spec})
}

/// The image of the test cluster that has the runner, and nothing else.
pub const RUNNER_IMAGE: &str = "testbed.invalid/runner:1";
