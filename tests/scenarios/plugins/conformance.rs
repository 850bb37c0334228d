//! One suite for every plugin. To hold a new one to it, add a [`Candidate`] and a line at the end.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use taskaction_flyte::messages::core::TaskTemplate;
use taskaction_testbed::{
    node::{self, is_live},
    process::{Operator, Signal},
    proxy::Fault,
    scenario::Scenario,
    spec::{Edit, as_job, scripted},
    wait::eventually,
};

use crate::{
    QUICK, Test, counters,
    crashes::through_a_kill,
    flyte::rig::{encoded, template},
};

#[derive(Clone, Copy, PartialEq)]
enum Candidate {
    Pod,
    Resource,
    Sleep,
    Flyte,
    Example,
}

impl Candidate {
    fn name(self) -> &'static str {
        match self {
            Self::Pod => "pod",
            Self::Resource => "resource",
            Self::Sleep => "sleep",
            Self::Flyte => "flyte",
            Self::Example => "await-config-map",
        }
    }

    /// Work that runs until [`Self::finish`], or ends by itself.
    fn spec(self) -> Result<Value> {
        Ok(match self {
            Self::Pod => scripted("run"),
            Self::Resource => as_job(scripted("run")).with("resource.runningWhen", "self.status.active > 0"),
            Self::Sleep => json!({"sleep": "10s"}),
            Self::Flyte => {
                let pod = json!({"podSpec": scripted("")["template"]["spec"], "metadata": {"annotations": {node::SCRIPT: "run"}}});
                let task = template()
                    .with("container", Value::Null)
                    .with("k8sPod", pod)
                    .with("config.primary_container_name", "main");
                json!({
                    "runName": "r", "actionName": "a0", "project": "p", "domain": "d", "taskType": "python",
                    "inputUri": "file://b/in", "runOutputBase": "file://b/r", "taskTemplate": encoded::<TaskTemplate>(task)?,
                })
            }
            Self::Example => {
                json!({"resource": {"manifest": {"apiVersion": "example.com/v1", "kind": "AwaitConfigMap", "name": "ready"}}})
            }
        })
    }

    /// The request that its launch depends on.
    fn launch_call(self) -> Option<&'static str> {
        match self {
            Self::Pod | Self::Flyte => Some("POST pods"),
            Self::Resource => Some("POST jobs"),
            Self::Example => Some("GET configmaps"),
            Self::Sleep => None,
        }
    }

    async fn scenario() -> Result<Scenario> {
        let scenario = Scenario::new().await?;
        scenario.allow("get,patch", "configmaps,taskactions").await?;
        scenario.write(
            "ours",
            &json!({"flyte": {"namespaces": [scenario.namespace], "storagePrefixes": ["file://b"]}}),
        )?;
        scenario.write(
            "flytes",
            &json!({"storage": {"stow": {"kind": "local", "config": {"path": scenario.file("")}}}}),
        )?;
        Ok(scenario)
    }

    async fn operator(self, scenario: &Scenario) -> Result<Operator> {
        let program = if self == Self::Example { "examples/await_config_map" } else { "taskaction-operator" };
        let flags = format!(
            "{QUICK} --config={} --flyte-config={}",
            scenario.file("ours").display(),
            scenario.file("flytes").display()
        );
        scenario.launch_program(program, &flags).await
    }

    async fn finish(self, scenario: &Scenario) -> Test {
        match self {
            Self::Sleep => Ok(()),
            Self::Example => scenario
                .cluster
                .call("POST", &scenario.path("configmaps"), &json!({"metadata": {"name": "ready"}}))
                .await
                .map(drop),
            _ => {
                let pods = scenario
                    .object(&scenario.path("pods"), |pods| pods["items"][0]["status"]["phase"] == "Running")
                    .await?;
                scenario.exit(pods["items"][0]["metadata"]["name"].as_str().unwrap_or_default(), 0).await
            }
        }
    }

    async fn succeeds_once(self, scenario: &Scenario) -> Test {
        self.finish(scenario).await?;
        let status = scenario.reaches("task", "Completed").await?;
        assert_eq!((counters(&status), status.attempt_history.len()), ([1, 0, 0], 1));
        assert!(scenario.kubectl("get pods -o name").await?.lines().count() <= 1);
        nothing_is_left(scenario).await
    }

    async fn errors_are_counted_and_reset_and_looking_changes_nothing(self) -> Test {
        let scenario = Self::scenario().await?;
        let operator = self.operator(&scenario).await?;
        operator
            .shows(&format!(
                "taskaction_system_failures_total{{plugin=\"{}\",cause=\"ServerError\"}} 0",
                self.name()
            ))
            .await?;
        self.launch_call().inspect(|call| scenario.proxy.spoil(call, [Fault::Refuse(500); 2]));
        scenario.create("task", &self.spec()?).await?;
        let running = scenario.reaches("task", "Executing").await?;
        if self.launch_call().is_some() {
            operator.answers("/metrics", 200, "cause=\"ServerError\"} 2\n").await?;
            operator.shows("taskaction_system_failure_resets_total 1").await?;
        }
        let writes = || {
            scenario.proxy.calls().iter().filter(|call| call.is_write() && call.what != "POST events").count()
        };
        let before = writes();
        for nudge in 0..3 {
            let (passes, label) =
                (reconciles(&operator).await?, json!({"metadata": {"labels": {"nudge": nudge.to_string()}}}));
            scenario.cluster.call("PATCH", &scenario.action_path("task"), &label).await?;
            eventually(async || {
                anyhow::ensure!(reconciles(&operator).await? > passes, "it has not looked again");
                Ok(())
            })
            .await?;
        }
        let later = scenario.status("task").await?;
        assert!(later.is_final() || (later == running && writes() == before), "{later:?}");
        self.succeeds_once(&scenario).await
    }

    async fn abort_works_twice(self) -> Test {
        let scenario = Self::scenario().await?;
        let mut operator = self.operator(&scenario).await?;
        scenario.create("task", &self.spec()?.with("retries", 3)).await?;
        scenario.reaches("task", "Executing").await?;
        // Without the reply to its first try, the operator must try again.
        let mut replies = [Fault::LoseReply].into_iter();
        scenario.proxy.set(move |call| {
            ["PATCH pods", "DELETE jobs"]
                .contains(&call.what.as_str())
                .then(|| replies.next())
                .flatten()
                .unwrap_or(Fault::None)
        });
        scenario.edit("task", json!({"abort": true})).await?;
        scenario.reaches("task", "Aborted").await?;
        operator.stop(Signal::KILL).await?;
        let _operator = self.operator(&scenario).await?;
        nothing_is_left(&scenario).await
    }

    /// Returns whether there were that many writes.
    async fn survives_a_kill_after(self, fatal_write: usize) -> Result<bool> {
        let scenario = Self::scenario().await?;
        let operator = self.operator(&scenario).await?;
        let (process, mut writes) = (operator.pid, 0);
        scenario.proxy.set(move |call| {
            writes += usize::from(call.is_write());
            if call.is_write() && writes == fatal_write { Fault::Kill(process) } else { Fault::None }
        });
        scenario.create("task", &self.spec()?).await?;
        let life = async {
            scenario.until("task", |status| !status.attempt_history.is_empty()).await?;
            self.succeeds_once(&scenario).await
        };
        through_a_kill(&scenario, (operator, fatal_write), self.operator(&scenario), life).await
    }

    async fn conforms(self) -> Test {
        tokio::try_join!(
            self.errors_are_counted_and_reset_and_looking_changes_nothing(),
            self.abort_works_twice()
        )?;
        for first in (1..).step_by(3) {
            if try_join_all((first..first + 3).map(|write| self.survives_a_kill_after(write)))
                .await?
                .contains(&false)
            {
                break;
            }
        }
        Ok(())
    }
}

async fn reconciles(operator: &Operator) -> Result<u64> {
    let metrics = operator.answers("/metrics", 200, "").await?;
    Ok(metrics
        .lines()
        .find_map(|line| line.strip_prefix("taskaction_reconcile_seconds_count "))
        .unwrap_or("")
        .parse()?)
}

async fn nothing_is_left(scenario: &Scenario) -> Test {
    eventually(async || {
        let pods = scenario.cluster.get(&scenario.path("pods")).await?;
        let jobs =
            scenario.cluster.get(&format!("/apis/batch/v1/namespaces/{}/jobs", scenario.namespace)).await?;
        let any_runs = pods["items"].as_array().into_iter().flatten().any(is_live);
        anyhow::ensure!(
            !any_runs && !jobs.to_string().contains("\"taskaction.flyte.org/result\""),
            "{pods} {jobs}"
        );
        Ok(())
    })
    .await?;
    scenario.check().await.map(drop)
}

macro_rules! conformance {
    ($($test:ident: $candidate:ident),*) => {$(
        #[tokio::test]
        async fn $test() -> Test {
            Box::pin(Candidate::$candidate.conforms()).await
        }
    )*};
}

conformance!(pod: Pod, resource: Resource, sleep: Sleep, flyte: Flyte, the_example: Example);
