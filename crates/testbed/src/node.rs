//! Plays the kubelet, for load and for what a real one cannot be made to do.
//!
//! A Pod's annotation [`SCRIPT`] says how it behaves:
//!
//! | Script | The Pod |
//! | --- | --- |
//! | `exit N` | ends at once with that code |
//! | `run` | runs until it is stopped |
//! | `run MS exit N` | runs for that many milliseconds first |
//! | `dead` | runs, and then its node never answers again |
//! | `pending` | is left alone |

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures::StreamExt;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::{Cluster, has_real_node},
    wait::eventually,
};

pub const NAME: &str = "stand-in";
pub const SCRIPT: &str = "testbed/script";

pub fn manifest(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"unschedulable": true}})
}

pub struct StandIn {
    _task: AbortOnDropHandle<()>,
}

impl StandIn {
    pub fn start(cluster: &Cluster, namespace: &str) -> Self {
        let mut events = cluster.follow::<Pod>(namespace).boxed();
        let cluster = Arc::new(cluster.clone());
        let slots = Arc::new(Semaphore::new(16));
        let task = tokio::spawn(async move {
            let mut started = HashSet::new();
            let mut stopped = HashSet::new();
            let mut work = JoinSet::new();
            while let Some((pod, _)) = events.next().await {
                while work.try_join_next().is_some() {}
                let metadata = &pod["metadata"];
                let spec = &pod["spec"];
                let script = metadata["annotations"][SCRIPT]
                    .as_str()
                    .unwrap_or("run 1000 exit 0")
                    .to_owned();
                let is_ours = spec["nodeName"]
                    .as_str()
                    .map_or(!has_real_node(), |node| node.starts_with(NAME));
                let must_stop =
                    metadata["deletionTimestamp"].is_string() || spec["activeDeadlineSeconds"] == 1;
                let act = match (must_stop, script.as_str()) {
                    _ if !is_ours => false,
                    (true, "dead") | (false, "pending") => false,
                    (true, _) => stopped.insert((
                        metadata["uid"].to_string(),
                        metadata["deletionTimestamp"].is_string(),
                    )),
                    (false, _) => {
                        pod["status"]["phase"] == "Pending" && started.insert(metadata["uid"].to_string())
                    }
                };
                if act {
                    let kubelet = Kubelet {
                        cluster: cluster.clone(),
                        slots: slots.clone(),
                        pod,
                    };
                    work.spawn(async move {
                        if must_stop {
                            kubelet.stop().await
                        } else {
                            kubelet.play(&script).await
                        }
                    });
                }
            }
        });
        Self {
            _task: AbortOnDropHandle::new(task),
        }
    }
}

struct Kubelet {
    cluster: Arc<Cluster>,
    slots: Arc<Semaphore>,
    pod: Value,
}

impl Kubelet {
    async fn play(mut self, script: &str) -> Result<()> {
        match script.split(' ').collect::<Vec<_>>()[..] {
            ["exit", code] => self.report(&exited(code.parse()?)).await,
            ["run" | "dead"] => self.report(&running()).await,
            ["run", milliseconds, "exit", code] => {
                self.report(&running()).await?;
                sleep(Duration::from_millis(milliseconds.parse()?)).await;
                self.report(&exited(code.parse()?)).await
            }
            _ => bail!("unknown script {script}"),
        }
    }

    async fn stop(mut self) -> Result<()> {
        self.report(&exited(137)).await?;
        let metadata = &self.pod["metadata"];
        if metadata["deletionGracePeriodSeconds"]
            .as_u64()
            .is_some_and(|seconds| seconds > 0)
        {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            self.cluster.call("DELETE", &self.path(), &options).await?;
        }
        Ok(())
    }

    /// As a kubelet does, it keeps trying through an outage, and never changes a Pod that has ended.
    async fn report(&mut self, state: &Value) -> Result<()> {
        let status = status(&self.pod, state);
        let path = self.path();
        let uid = self.pod["metadata"]["uid"].clone();
        let slots = self.slots.clone();
        let _slot = slots.acquire().await?;
        while self.pod["metadata"]["uid"] == uid && is_live(&self.pod) {
            let patch = json!({"metadata": {"resourceVersion": self.pod["metadata"]["resourceVersion"]}, "status": status});
            if let Ok(pod) = self
                .cluster
                .call("PATCH", &format!("{path}/status"), &patch)
                .await
            {
                self.pod = pod;
                break;
            }
            match self.cluster.get(&path).await {
                Ok(pod) => self.pod = pod,
                Err(error) if error.to_string().contains("NotFound") => return Err(error),
                Err(_) => sleep(Duration::from_millis(200)).await,
            }
        }
        Ok(())
    }

    fn path(&self) -> String {
        let [namespace, name] =
            ["namespace", "name"].map(|field| self.pod["metadata"][field].as_str().unwrap_or(""));
        format!("/api/v1/namespaces/{namespace}/pods/{name}")
    }
}

/// Ends the Pod at `path`, once it exists.
pub async fn exit(cluster: &Cluster, path: &str, code: i32) -> Result<()> {
    let pod = eventually(async || cluster.get(path).await).await?;
    cluster
        .call(
            "PATCH",
            &format!("{path}/status"),
            &json!({"status": status(&pod, &exited(code))}),
        )
        .await
        .map(drop)
}

pub fn is_live(pod: &Value) -> bool {
    !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

fn running() -> Value {
    json!({"running": {"startedAt": Time(Timestamp::now())}})
}

fn exited(code: i32) -> Value {
    let now = Time(Timestamp::now());
    json!({"terminated": {"exitCode": code, "startedAt": now, "finishedAt": now}})
}

/// The status of `pod` with its first container in this state.
fn status(pod: &Value, state: &Value) -> Value {
    let phase = state["terminated"]["exitCode"]
        .as_i64()
        .map_or("Running", |code| if code == 0 { "Succeeded" } else { "Failed" });
    let name = &pod["spec"]["containers"][0]["name"];
    let mut container = json!({"name": name, "image": "none", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    if pod["spec"]["nodeName"] == crate::kubelet_logs::NODE {
        container["containerID"] = "stand-in://1".into();
    }
    // A kubelet that knows of a deadline says so, whatever the exit code.
    if phase != "Running" && pod["spec"]["activeDeadlineSeconds"] == 1 {
        return json!({"phase": "Failed", "reason": "DeadlineExceeded", "containerStatuses": [container]});
    }
    json!({"phase": phase, "containerStatuses": [container]})
}
