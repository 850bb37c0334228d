//! One suite for every plugin. To hold a new one to it, add a [`Candidate`] and a line at the end.

use std::ops::Deref;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use taskaction_api::TaskActionStatus;
use taskaction_flyte::messages::{core::TaskTemplate, workflow::ConditionAction};
use taskaction_testbed::{
    node::{self, is_live},
    process::{Operator, Signal},
    proxy::Fault,
    scenario::Scenario,
    spec::{Edit, as_job, scripted},
    wait::{eventually, until},
};
use tokio::process::Child;

use crate::{
    QUICK, Test, counters,
    crashes::through_a_kill,
    flyte::rig::{encoded, template},
    on_a_node::connectors::Ledger,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Candidate {
    Pod,
    Resource,
    Sleep,
    Flyte,
    Condition,
    /// Its test is among those `on_a_node`, since a connector's server needs a private network.
    Connector,
    Example,
}

/// What one test of a candidate runs in.
#[expect(clippy::large_enum_variant, reason = "there is one for each test")]
enum Setting {
    Plain(Scenario),
    WithConnector { ledger: Ledger, _server: Child },
}

impl Deref for Setting {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        match self {
            Self::Plain(scenario) => scenario,
            Self::WithConnector { ledger, .. } => &ledger.rig,
        }
    }
}

impl Setting {
    fn ledger(&self) -> Option<&Ledger> {
        if let Self::WithConnector { ledger, .. } = self {
            Some(ledger)
        } else {
            None
        }
    }

    fn jobs(&self) -> Vec<String> {
        self.ledger()
            .map(|ledger| ledger.phases("task"))
            .unwrap_or_default()
    }
}

impl Candidate {
    fn name(self) -> &'static str {
        match self {
            Self::Pod => "pod",
            Self::Resource => "resource",
            Self::Sleep => "sleep",
            Self::Flyte | Self::Condition | Self::Connector => "flyte",
            Self::Example => "await-config-map",
        }
    }

    /// Work that runs until [`Self::finish`], or ends by itself.
    fn spec(self, scenario: &Setting) -> Result<Value> {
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
            Self::Condition => {
                json!({"actionType": "condition", "conditionSpec": encoded::<ConditionAction>(json!({"name": "task"}))?})
            }
            Self::Connector => scenario
                .ledger()
                .map(|ledger| ledger.spec("task"))
                .unwrap_or_default(),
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
            Self::Connector => Some("GET secrets"),
            Self::Sleep | Self::Condition => None,
        }
    }

    /// The status of its work while that goes on, and once it has succeeded.
    fn reasons(self) -> [&'static str; 2] {
        if self == Self::Condition {
            ["Paused", "Signaled"]
        } else {
            ["Executing", "Completed"]
        }
    }

    async fn scenario(self) -> Result<Setting> {
        if self == Self::Connector {
            let ledger = Ledger::new().await?;
            return Ok(Setting::WithConnector {
                _server: ledger.serve().await?,
                ledger,
            });
        }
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
        Ok(Setting::Plain(scenario))
    }

    async fn operator(self, scenario: &Setting) -> Result<Operator> {
        if let Some(ledger) = scenario.ledger() {
            return ledger.operator().await;
        }
        let program = if self == Self::Example {
            "examples/await_config_map"
        } else {
            "taskaction-operator"
        };
        let flags = format!(
            "{QUICK} --config={} --flyte-config={}",
            scenario.file("ours").display(),
            scenario.file("flytes").display()
        );
        scenario.launch_program(program, &flags).await
    }

    async fn finish(self, scenario: &Setting) -> Test {
        if let Some(ledger) = scenario.ledger() {
            return ledger.end("task", "SUCCEEDED").await;
        }
        match self {
            Self::Sleep => Ok(()),
            Self::Condition => {
                let answer = json!({"status": {"signalValue": "CgQKAiAB"}});
                scenario
                    .cluster
                    .call("PATCH", &(scenario.action_path("task") + "/status"), &answer)
                    .await
                    .map(drop)
            }
            Self::Example => scenario
                .cluster
                .call(
                    "POST",
                    &scenario.path("configmaps"),
                    &json!({"metadata": {"name": "ready"}}),
                )
                .await
                .map(drop),
            _ => {
                let pods = scenario
                    .object(&scenario.path("pods"), |pods| {
                        pods["items"][0]["status"]["phase"] == "Running"
                    })
                    .await?;
                scenario
                    .exit(
                        pods["items"][0]["metadata"]["name"].as_str().unwrap_or_default(),
                        0,
                    )
                    .await
            }
        }
    }

    async fn succeeds_once(self, scenario: &Setting) -> Test {
        self.finish(scenario).await?;
        let status = scenario.reaches("task", self.reasons()[1]).await?;
        let has_attempts = self != Self::Condition;
        assert_eq!(
            (counters(&status), status.attempt_history.len()),
            ([has_attempts.into(), 0, 0], has_attempts.into())
        );
        assert!(scenario.kubectl("get pods -o name").await?.lines().count() + scenario.jobs().len() <= 1);
        nothing_is_left(scenario).await
    }

    async fn errors_are_counted_and_reset_and_looking_changes_nothing(self) -> Test {
        let scenario = self.scenario().await?;
        let operator = self.operator(&scenario).await?;
        operator
            .shows(&format!(
                "taskaction_system_failures_total{{plugin=\"{}\",cause=\"ServerError\"}} 0",
                self.name()
            ))
            .await?;
        self.launch_call()
            .inspect(|call| scenario.proxy.spoil(call, [Fault::Refuse(500); 2]));
        scenario.create("task", &self.spec(&scenario)?).await?;
        let running = scenario.reaches("task", self.reasons()[0]).await?;
        if self.launch_call().is_some() {
            operator
                .answers("/metrics", 200, "cause=\"ServerError\"} 2\n")
                .await?;
            operator.shows("taskaction_system_failure_resets_total 1").await?;
        }
        let writes = || {
            scenario
                .proxy
                .calls()
                .iter()
                .filter(|call| call.is_write() && call.what != "POST events")
                .count()
        };
        let before = writes();
        for nudge in 0..3 {
            let passes = reconciles(&operator).await?;
            let label = json!({"metadata": {"labels": {"nudge": nudge.to_string()}}});
            scenario
                .cluster
                .call("PATCH", &scenario.action_path("task"), &label)
                .await?;
            eventually(async || {
                anyhow::ensure!(reconciles(&operator).await? > passes, "it has not looked again");
                Ok(())
            })
            .await?;
        }
        let later = scenario.status("task").await?;
        assert!(
            later.is_final() || (later == running && writes() == before),
            "{later:?}"
        );
        self.succeeds_once(&scenario).await
    }

    async fn abort_works_twice(self) -> Test {
        let scenario = self.scenario().await?;
        let mut operator = self.operator(&scenario).await?;
        scenario
            .create("task", &self.spec(&scenario)?.with("retries", 3))
            .await?;
        scenario.reaches("task", self.reasons()[0]).await?;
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
        let scenario = self.scenario().await?;
        let operator = self.operator(&scenario).await?;
        scenario.proxy.kill_at_write(operator.pid, fatal_write);
        scenario.create("task", &self.spec(&scenario)?).await?;
        let life = async {
            let is_unconfirmed = |status: &TaskActionStatus| {
                status
                    .error_state
                    .as_ref()
                    .is_some_and(|it| it.code == "WorkloadUnconfirmed")
            };
            let has_begun =
                |status: &TaskActionStatus| !status.attempt_history.is_empty() || status.reason() == "Paused";
            let status = scenario
                .until("task", |status| has_begun(status) || is_unconfirmed(status))
                .await?;
            // The kill came between the write that announces a create and that create, which nobody can tell afterwards.
            if is_unconfirmed(&status) {
                assert!(
                    self == Self::Connector && scenario.jobs().is_empty(),
                    "{status:?}"
                );
                return nothing_is_left(&scenario).await;
            }
            self.succeeds_once(&scenario).await
        };
        through_a_kill(&scenario, (operator, fatal_write), self.operator(&scenario), life).await
    }

    pub async fn conforms(self) -> Test {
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

async fn nothing_is_left(scenario: &Setting) -> Test {
    eventually(async || {
        let pods = scenario.cluster.get(&scenario.path("pods")).await?;
        let jobs = scenario
            .cluster
            .get(&format!("/apis/batch/v1/namespaces/{}/jobs", scenario.namespace))
            .await?;
        let any_runs = pods["items"].as_array().into_iter().flatten().any(is_live);
        anyhow::ensure!(
            !any_runs && !jobs.to_string().contains("\"taskaction.flyte.org/result\""),
            "{pods} {jobs}"
        );
        Ok(())
    })
    .await?;
    until("no job runs", || !scenario.jobs().contains(&"RUNNING".to_owned())).await?;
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

conformance!(pod: Pod, resource: Resource, sleep: Sleep, flyte: Flyte, condition: Condition, the_example: Example);
