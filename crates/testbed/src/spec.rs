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
