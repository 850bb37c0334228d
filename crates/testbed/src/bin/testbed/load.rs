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
/// The longest silence, after which we take it that nothing more will happen.
const LIMIT: Duration = Duration::from_mins(3);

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
        Ok(Self {
            namespace,
            cluster: cluster.clone(),
            kind,
            events,
            submitted: 0,
            _node: node,
        })
    }

    /// The time from submitting `count` tasks until all have succeeded or, by the script `run`, run.
    pub async fn run(&mut self, count: usize, script: &str) -> Result<Duration> {
        let spec = scripted(script).with("template.spec.restartPolicy", "Never");
        self.run_spec(
            count,
            &spec,
            if script == "run" { "Executing" } else { "Completed" },
        )
        .await
    }

    /// The time from submitting `count` tasks until each has had a condition with this reason.
    pub async fn run_spec(&mut self, count: usize, spec: &Value, reason: &str) -> Result<Duration> {
        let names = self.next_names(count);
        let began = Instant::now();
        let submit = submit(&self.cluster, &self.namespace, self.kind, &names, spec);
        tokio::try_join!(submit, await_all(&mut self.events, &names, reason))?;
        Ok(began.elapsed())
    }

    /// Returns their names, without waiting for them.
    pub async fn submit(&mut self, count: usize, spec: &Value) -> Result<Vec<String>> {
        let names = self.next_names(count);
        submit(&self.cluster, &self.namespace, self.kind, &names, spec).await?;
        Ok(names)
    }

    pub async fn until(&mut self, names: &[String], reason: &str) -> Result<()> {
        await_all(&mut self.events, names, reason).await
    }

    fn next_names(&mut self, count: usize) -> Vec<String> {
        self.submitted += count;
        (self.submitted - count..self.submitted)
            .map(|number| format!("task-{number}"))
            .collect()
    }
}

async fn submit(
    cluster: &Cluster,
    namespace: &str,
    kind: Kind,
    names: &[String],
    spec: &Value,
) -> Result<()> {
    let create = async |name: &String| {
        let (path, object) = match kind {
            Kind::Action => (
                format!("/apis/flyte.org/v1/namespaces/{namespace}/taskactions"),
                manifest(name, spec),
            ),
            Kind::Job => (
                format!("/apis/batch/v1/namespaces/{namespace}/jobs"),
                json!({"metadata": {"name": name}, "spec": spec}),
            ),
        };
        cluster.call("POST", &path, &object).await.map(drop)
    };
    stream::iter(names)
        .map(Ok)
        .try_for_each_concurrent(SUBMITTERS, create)
        .await
}

async fn await_all(
    events: &mut BoxStream<'static, (Value, bool)>,
    names: &[String],
    reason: &str,
) -> Result<()> {
    let mut left: HashSet<_> = names.iter().map(String::as_str).collect();
    let is_goal = |condition: &Value| {
        condition["reason"] == reason || (reason == "Completed" && condition["type"] == "Complete")
    };
    while !left.is_empty() {
        let silence = || {
            format!(
                "{} are not {reason}, such as {:?}, and nothing happens",
                left.len(),
                left.iter().next()
            )
        };
        let (task, _) = timeout(LIMIT, events.next())
            .await
            .with_context(silence)?
            .context("the watch ended")?;
        if task["status"]["conditions"]
            .as_array()
            .is_some_and(|conditions| conditions.iter().any(is_goal))
        {
            left.remove(task["metadata"]["name"].as_str().unwrap_or_default());
        }
    }
    Ok(())
}
