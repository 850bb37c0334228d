//! Submits many tasks, as TaskActions or as Jobs, and notices when each gets somewhere.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};
use taskaction_api::TaskAction;
use taskaction_testbed::{
    cluster::Cluster,
    node::StandIn,
    spec::{Edit, manifest, scripted},
};
use tokio::time::{Instant, timeout};

const SUBMITTERS: usize = 16;
const LIMIT: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Action,
    Job,
}

/// A namespace of its own, with a stand-in node.
pub struct Load {
    pub namespace: String,
    cluster: Cluster,
    kind: Kind,
    events: BoxStream<'static, (Value, bool)>,
    submitted: usize,
    _node: StandIn,
}

impl Load {
    pub async fn new(cluster: &Cluster, kind: Kind) -> Result<Self> {
        let namespace = format!("load-{:08x}", fastrand::u32(..));
        cluster.add_namespace(&namespace).await?;
        let events = match kind {
            Kind::Action => cluster.follow::<TaskAction>(&namespace).boxed(),
            Kind::Job => cluster.follow::<Job>(&namespace).boxed(),
        };
        let node = StandIn::start(cluster, &namespace);
        Ok(Self { namespace, cluster: cluster.clone(), kind, events, submitted: 0, _node: node })
    }

    /// The time from submitting `count` tasks until all have succeeded or, by the script `run`, run.
    pub async fn run(&mut self, count: usize, script: &str) -> Result<Duration> {
        let names: Vec<_> =
            (self.submitted..self.submitted + count).map(|number| format!("task-{number}")).collect();
        self.submitted += count;
        let (cluster, namespace, kind, events) =
            (&self.cluster, &self.namespace, self.kind, &mut self.events);
        let began = Instant::now();
        let submit = stream::iter(&names).map(Ok).try_for_each_concurrent(SUBMITTERS, async |name| {
            let spec = scripted(script).with("template.spec.restartPolicy", "Never");
            let (path, object) = match kind {
                Kind::Action => {
                    (format!("/apis/flyte.org/v1/namespaces/{namespace}/taskactions"), manifest(name, &spec))
                }
                Kind::Job => (
                    format!("/apis/batch/v1/namespaces/{namespace}/jobs"),
                    json!({"metadata": {"name": name}, "spec": spec}),
                ),
            };
            cluster.call("POST", &path, &object).await.map(drop)
        });
        let await_all = async {
            let mut left: HashSet<_> = names.iter().map(String::as_str).collect();
            let is_goal = |condition: &Value| match script {
                "run" => condition["reason"] == "Executing",
                _ => {
                    condition["status"] == "True"
                        && (condition["type"] == "Succeeded" || condition["type"] == "Complete")
                }
            };
            while !left.is_empty() {
                let (task, _) = events.next().await.context("the watch ended")?;
                if task["status"]["conditions"]
                    .as_array()
                    .is_some_and(|conditions| conditions.iter().any(is_goal))
                {
                    left.remove(task["metadata"]["name"].as_str().unwrap_or_default());
                }
            }
            Ok(())
        };
        timeout(LIMIT, async { tokio::try_join!(submit, await_all) }).await??;
        Ok(began.elapsed())
    }
}
