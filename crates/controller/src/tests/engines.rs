//! Replays what the real engines and kubelets wrote when a node was lost. `tests/interop/test_engine_trouble.py`
//! captures these files.

use std::{fs, path::Path, time::Duration};

use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};
use taskaction_api::Timestamp;
use taskaction_testbed::{spec::shell, wait::now};
use tokio::time::sleep;

use super::rig::Rig;

const ENGINES: [(&str, &str, &str); 5] = [
    ("clustered", "jobset.x-k8s.io/v1alpha2", "JobSet"),
    ("dask", "kubernetes.dask.org/v1", "DaskJob"),
    ("pytorch", "kubeflow.org/v1", "PyTorchJob"),
    ("ray", "ray.io/v1", "RayJob"),
    ("spark", "sparkoperator.k8s.io/v1beta2", "SparkApplication"),
];

fn shift_times(value: &mut Value, by: SignedDuration) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| shift_times(field, by)),
        Value::Array(items) => items.iter_mut().for_each(|item| shift_times(item, by)),
        Value::String(text) if let Ok(time) = text.parse::<Timestamp>() => *text = (time + by).to_string(),
        _ => {}
    }
}

/// The lines of a capture, as if its action were the rig's, and had begun now.
fn captured(engine: &str, case: &str) -> Vec<Value> {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("src/tests/captured/{engine}-{case}.jsonl"));
    let text = fs::read_to_string(path)
        .unwrap()
        .replace(&format!("{engine}-0"), "a-0");
    let text = text.replace(&format!("flyte/{engine}"), "default/a");
    let mut lines: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let creation = |line: &Value| {
        line["object"]["metadata"]["creationTimestamp"]
            .as_str()?
            .parse::<Timestamp>()
            .ok()
    };
    let by = SignedDuration::from_secs(
        now()
            .duration_since(lines.iter().filter_map(creation).min().unwrap())
            .as_secs()
            + 1,
    );
    for line in &mut lines {
        shift_times(line, by);
    }
    lines
}

/// No capture has `node-1` lose a Pod unless it dies, so it is left out.
async fn replay(rig: &mut Rig, resource: &str, lines: Vec<Value>) {
    for node in ["node-2", "node-3"] {
        rig.api.apply("nodes", node, &json!({}));
    }
    let action_uid = rig.api.get("taskactions", "a")["metadata"]["uid"].take();
    for mut line in lines {
        let mut object = line["object"].take();
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        match (
            line["operator"].as_str(),
            object["kind"].as_str(),
            line["deleted"]["metadata"]["name"].as_str(),
        ) {
            (Some("down"), ..) => {
                rig.reaches("Executing").await;
                rig.replica = None;
            }
            (Some(_), ..) => rig.restart(),
            (.., Some(pod)) => rig.api.remove("pods", pod),
            (_, Some("Event"), _) => rig.api.replace("events", &name, object),
            (_, Some("Pod"), _) => {
                object["metadata"]["labels"]["taskaction.flyte.org/uid"] = action_uid.clone();
                // It stays until the capture says that it has gone.
                object["metadata"]["finalizers"] = json!(["capture"]);
                rig.api.replace("pods", &name, object);
            }
            _ => {
                let mut workload = rig.api.get(resource, &name);
                workload["status"] = object["status"].take();
                rig.api.replace(resource, &name, workload);
            }
        }
        sleep(Duration::from_millis(200)).await;
        if rig
            .status()
            .attempt_history
            .iter()
            .any(|record| record.finished_at.is_some())
        {
            return;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_node_is_never_the_tasks_failure() {
    let mut template = shell("true")["template"].take();
    template["spec"]["restartPolicy"] = "Never".into();
    for (engine, api_version, kind) in ENGINES {
        for case in [
            "worker-drained-up",
            "worker-drained-down",
            "leader-died-up",
            "leader-died-down",
        ] {
            let spec = json!({"template": template, "driver": {}, "executor": {}});
            let mut rig = Rig::running(
                &json!({"resource": {"manifest": {"apiVersion": api_version, "kind": kind, "spec": spec}}}),
            );
            rig.reaches("Queued").await;
            replay(
                &mut rig,
                &format!("{}s", kind.to_lowercase()),
                captured(engine, case),
            )
            .await;
            let mut status = rig
                .until(|status| status.attempt_history[0].finished_at.is_some())
                .await;
            // The others replace a worker by themselves.
            let is_lost = matches!(engine, "clustered" | "pytorch") || case.starts_with("leader");
            let code = status.attempt_history.remove(0).error.map(|error| error.code);
            assert_eq!(
                code.as_deref(),
                is_lost.then_some("WorkloadLost"),
                "{engine} {case}"
            );
        }
    }
}
