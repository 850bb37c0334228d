//! Tests that drain, cut off, reboot and delete real nodes. They share three, and so run one at a time.

mod drains;
mod kubelets;
mod partitions;

use std::{fs, ops::Deref};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use taskaction_api::TaskActionStatus;
use taskaction_testbed::{
    machine::Machine,
    scenario::Scenario,
    spec::{Edit, shell_with_folder},
    wait::until,
};

use crate::counters;

/// A scenario whose tasks begin on `node-1`, note each of their starts on this machine, and run until they are let go.
struct Rig(Scenario);

impl Deref for Rig {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.0
    }
}

impl Rig {
    async fn new() -> Result<Self> {
        let rig = Self(Scenario::new().await?);
        for name in ["node-1", "node-2", "node-3"] {
            rig.machine(name).restore().await?;
        }
        Ok(rig)
    }

    fn machine<'a>(&'a self, name: &'a str) -> Machine<'a> {
        Machine {
            cluster: &self.cluster,
            name,
        }
    }

    /// `on_term` is what it does when it is told to stop, and `meanwhile` what it does while it waits.
    fn task(&self, on_term: &str, meanwhile: &str) -> Value {
        let command = format!(
            "trap '{on_term}' TERM; echo $NODE >> /host/$TASKACTION_NAME.starts; \
             until [ -e /host/go -o -e /host/$TASKACTION_NAME.go ]; do {meanwhile}; sleep 0.5 & wait; done; \
             touch /host/$TASKACTION_NAME.done"
        );
        let first = json!({"key": "metadata.name", "operator": "In", "values": ["node-1"]});
        shell_with_folder(&command, &self.file(""))
            .with("template.spec.terminationGracePeriodSeconds", 20)
            .with(
                "template.spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution",
                json!([{"weight": 10, "preference": {"matchFields": [first]}}]),
            )
    }

    /// The node of each start.
    fn starts(&self, name: &str) -> Vec<String> {
        let lines = fs::read_to_string(self.file(&format!("{name}.starts"))).unwrap_or_default();
        lines.lines().map(str::to_owned).collect()
    }

    async fn start(&self, tasks: &[(&str, Value)]) -> Result<()> {
        for (name, spec) in tasks {
            self.create(name, spec).await?;
        }
        for (name, spec) in tasks {
            let pods = spec["resource"]["manifest"]["spec"]["parallelism"]
                .as_u64()
                .unwrap_or(1);
            until("its Pods have started", || self.starts(name).len() as u64 == pods).await?;
            self.reaches(name, "Executing").await?;
        }
        Ok(())
    }

    /// Lets one task go, and waits until it is done, whether or not its node can tell.
    async fn finish(&self, name: &str) -> Result<()> {
        self.write(&format!("{name}.go"), &"")?;
        until("it is done", || self.file(&format!("{name}.done")).exists()).await
    }

    /// Waits for a success that has spent no retry, after this many relaunches and starts.
    async fn completes(&self, name: &str, relaunches: i32, starts: usize) -> Result<TaskActionStatus> {
        let status = self.reaches(name, "Completed").await?;
        assert_eq!(
            (counters(&status), self.starts(name).len()),
            ([1, 0, relaunches], starts),
            "{name}: {}",
            json!(status)
        );
        Ok(status)
    }
}

/// Why the first workload was lost.
fn first_cause(status: &TaskActionStatus) -> Result<&str> {
    status.attempt_history[0]
        .error
        .as_ref()
        .and_then(|error| error.cause.as_deref())
        .context("it was not lost")
}
