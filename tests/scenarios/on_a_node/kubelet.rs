//! Every way of ending or of not starting that the real kubelet can be made to produce.
//!
//! With `CAPTURE` set to a folder, each case's Pod and Events are saved there, for the table tests in
//! `crates/workloads/src/pod`.

mod endings;
mod registry;
mod starts;

use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::{Value, json};
use taskaction_testbed::{scenario::Scenario, spec::shell};

const MAIN: &str = "template.spec.containers.0";

/// A task that exits with `code` as soon as it is asked to. Only the first Pod of an action waits for that.
fn polite(code: u8) -> Value {
    let mut spec = shell(&format!(
        "trap 'exit {code}' TERM; case $HOSTNAME in *-0) sleep 600 & wait;; esac"
    ));
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 30.into();
    spec
}

fn helper(command: &str) -> Value {
    json!({"name": "helper", "image": "busybox:1.35", "command": ["sh", "-c", command]})
}

/// Every version of every Pod in a scenario.
struct Recorder<'a> {
    scenario: &'a Scenario,
    versions: Arc<Mutex<Vec<Value>>>,
}

impl<'a> Recorder<'a> {
    fn start(scenario: &'a Scenario) -> Self {
        let versions = Arc::<Mutex<Vec<Value>>>::default();
        let mut pods = scenario.cluster.follow::<Pod>(&scenario.namespace).boxed();
        let seen = versions.clone();
        tokio::spawn(async move {
            while let Some((pod, _)) = pods.next().await {
                seen.lock().push(pod);
            }
        });
        Self { scenario, versions }
    }

    /// Saves the first Pod of an action. Unless `with_delete`, what follows our own stop or delete is left out.
    async fn save(&self, action: &str, with_delete: bool) -> Result<()> {
        let Some(folder) = std::env::var_os("CAPTURE") else {
            return Ok(());
        };
        let name = format!("{action}-0");
        let events = self
            .scenario
            .cluster
            .get(
                &self
                    .scenario
                    .path(&format!("events?fieldSelector=involvedObject.name={name}")),
            )
            .await?;
        let versions = self.versions.lock().clone();
        let versions = versions.into_iter().filter(|pod| pod["metadata"]["name"] == name);
        let is_untouched = |pod: &Value| {
            pod["spec"]["activeDeadlineSeconds"] != 1
                && (with_delete || pod["metadata"]["deletionTimestamp"].is_null())
        };
        let mut lines: Vec<_> = versions
            .take_while(is_untouched)
            .map(|pod| trimmed(pod, true))
            .collect();
        lines.dedup();
        let from_the_kubelet = events["items"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|event| event["source"]["component"] == "kubelet");
        lines.extend(from_the_kubelet.map(|event| trimmed(event.clone(), false)));
        Ok(std::fs::write(
            std::path::Path::new(&folder).join(format!("{action}.jsonl")),
            lines.concat(),
        )?)
    }
}

/// One line, without the bulky fields that say nothing about an outcome.
fn trimmed(mut object: Value, is_pod: bool) -> String {
    fn trim(value: &mut Value) {
        const BULK: &str = "managedFields annotations labels ownerReferences finalizers uid namespace projected volumeMounts tolerations \
            imageID containerID hostIP hostIPs podIP podIPs lastProbeTime user allocatedResources terminationMessagePath \
            terminationMessagePolicy imagePullPolicy dnsPolicy enableServiceLinks preemptionPolicy schedulerName serviceAccount \
            serviceAccountName qosClass eventTime reportingComponent reportingInstance source firstTimestamp";
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| !BULK.split(' ').any(|bulk| bulk == name));
                fields.values_mut().for_each(trim);
            }
            Value::Array(items) => items.iter_mut().for_each(trim),
            _ => {}
        }
    }
    trim(&mut object);
    if let (true, Some(metadata)) = (is_pod, object["metadata"].as_object_mut()) {
        metadata.remove("resourceVersion");
    }
    object["kind"] = if is_pod { "Pod" } else { "Event" }.into();
    format!("{object}\n")
}
