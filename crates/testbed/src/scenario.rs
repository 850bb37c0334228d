//! One namespace with everything a test needs around it.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use taskaction_api::TaskActionStatus;
use tempfile::TempDir;

use crate::{
    checker::{Checker, Counts},
    cluster::Cluster,
    node::{self, StandIn},
    process::{Operator, built},
    proxy::Proxy,
    spec::manifest,
    wait::eventually,
    webhook::await_refusal,
};

pub struct Scenario {
    pub namespace: String,
    pub proxy: Proxy,
    pub checker: Checker,
    /// The variables of its operators and of the kubectl plugin.
    pub env: Vec<(&'static str, String)>,
    _node: StandIn,
    folder: TempDir,
    pub cluster: Cluster,
}

impl Scenario {
    pub async fn new() -> Result<Self> {
        Self::on(Cluster::shared().await?).await
    }

    /// With an operator that is ready.
    pub async fn with_operator(flags: &str) -> Result<(Self, Operator)> {
        let scenario = Self::new().await?;
        let operator = scenario.operator(flags).await?;
        Ok((scenario, operator))
    }

    pub async fn on(cluster: Cluster) -> Result<Self> {
        let namespace = format!("t{:08x}", fastrand::u32(..));
        cluster.add_namespace(&namespace).await?;
        let scenario = Self {
            proxy: Proxy::start(&cluster).await?,
            checker: Checker::start(&cluster, &namespace, &[(&cluster, &namespace)]),
            _node: StandIn::start(&cluster, &namespace),
            env: Vec::new(),
            folder: tempfile::tempdir()?,
            namespace,
            cluster,
        };
        scenario.write(
            "kubeconfig",
            &scenario
                .proxy
                .kubeconfig(&json!({"token": scenario.cluster.operator_token})),
        )?;
        Ok(scenario)
    }

    /// Forgets what the checker has seen so far.
    pub fn with_new_checker(self) -> Self {
        let checker = Checker::start(
            &self.cluster,
            &self.namespace,
            &[(&self.cluster, &self.namespace)],
        );
        Self { checker, ..self }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a scratch file in one step, and returns its path.
    pub fn write(&self, name: &str, content: &impl ToString) -> Result<String> {
        fs::write(self.file("next"), content.to_string())?;
        fs::rename(self.file("next"), self.file(name))?;
        Ok(self.file(name).display().to_string())
    }

    /// Starts an operator for this namespace, behind the proxy and under the chart's permissions.
    pub async fn launch(&self, flags: &str) -> Result<Operator> {
        self.launch_program("taskaction-operator", flags).await
    }

    pub async fn launch_program(&self, program: &str, flags: &str) -> Result<Operator> {
        let flags: Vec<_> = ["--namespace", &self.namespace]
            .into_iter()
            .chain(flags.split_whitespace())
            .collect();
        let mut command = tokio::process::Command::new(built(program)?);
        command.envs(self.env.clone());
        Operator::of_command(command, &self.file("kubeconfig"), &flags).await
    }

    pub async fn operator(&self, flags: &str) -> Result<Operator> {
        self.launch(flags).await?.ready().await
    }

    /// Grants the operator more in this namespace, as the chart would with other values.
    pub async fn allow(&self, verbs: &str, resources: &str) -> Result<()> {
        let name = format!("extra-{:08x}", fastrand::u32(..));
        self.kubectl(&format!(
            "create role {name} --verb={verbs} --resource={resources}"
        ))
        .await?;
        self.kubectl(&format!(
            "create rolebinding {name} --role={name} --serviceaccount=default:taskaction-operator"
        ))
        .await
        .map(drop)
    }

    pub fn action_path(&self, name: &str) -> String {
        format!(
            "/apis/flyte.org/v1/namespaces/{}/taskactions/{name}",
            self.namespace
        )
    }

    /// The path of something in the core API, such as `pods/a-0`.
    pub fn path(&self, object: &str) -> String {
        format!("/api/v1/namespaces/{}/{object}", self.namespace)
    }

    pub async fn kubectl(&self, arguments: &str) -> Result<String> {
        self.kubectl_with(arguments, "").await
    }

    pub async fn kubectl_with(&self, arguments: &str, input: &str) -> Result<String> {
        self.cluster
            .kubectl_with(&format!("--namespace={} {arguments}", self.namespace), input)
            .await
    }

    pub async fn create(&self, name: &str, spec: &Value) -> Result<Value> {
        self.cluster
            .call(
                "POST",
                self.action_path("").trim_end_matches('/'),
                &manifest(name, spec),
            )
            .await
    }

    pub async fn edit(&self, name: &str, spec: Value) -> Result<Value> {
        self.cluster
            .call("PATCH", &self.action_path(name), &json!({"spec": spec}))
            .await
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.cluster.call("DELETE", path, &Value::Null).await.map(drop)
    }

    pub async fn status(&self, name: &str) -> Result<TaskActionStatus> {
        let status = self.cluster.get(&self.action_path(name)).await?["status"].take();
        Ok(serde_json::from_value::<Option<_>>(status)?.unwrap_or_default())
    }

    /// Waits for a status. It fails early if the action ends in another.
    pub async fn until(
        &self,
        name: &str,
        holds: impl Fn(&TaskActionStatus) -> bool,
    ) -> Result<TaskActionStatus> {
        let status = eventually(async || {
            let status = self.status(name).await?;
            ensure!(holds(&status) || status.is_final(), "{name} is {}", json!(status));
            Ok(status)
        })
        .await?;
        ensure!(holds(&status), "{name} ended as {}", json!(status));
        Ok(status)
    }

    pub async fn reaches(&self, name: &str, reason: &str) -> Result<TaskActionStatus> {
        self.until(name, |status| status.reason() == reason).await
    }

    pub async fn waits_for(&self, name: &str, cause: &str) -> Result<TaskActionStatus> {
        self.until(name, |status| {
            status
                .waiting
                .as_ref()
                .is_some_and(|waiting| waiting.cause == cause)
        })
        .await
    }

    /// Waits for a failure with this code, and these words in its message.
    pub async fn fails(&self, name: &str, code: &str, words: &str) -> Result<TaskActionStatus> {
        let is_it = |error: &taskaction_api::ErrorState| error.code == code && error.message.contains(words);
        self.until(name, |status| status.error_state.as_ref().is_some_and(is_it))
            .await
    }

    /// The Pod of the action's latest workload, once it runs.
    pub async fn running_pod(&self, name: &str) -> Result<String> {
        let mut status = self.reaches(name, "Executing").await?;
        Ok(status.attempt_history.pop().context("no record")?.workload)
    }

    /// Ends a Pod of the stand-in node.
    pub async fn exit(&self, pod: &str, code: i32) -> Result<()> {
        node::exit(&self.cluster, &self.path(&format!("pods/{pod}")), code).await
    }

    /// Waits until the object at `path` is as wanted.
    pub async fn object(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(async || {
            let object = self.cluster.get(path).await?;
            ensure!(holds(&object), "{object}");
            Ok(object)
        })
        .await
    }

    pub async fn gone(&self, path: &str) -> Result<()> {
        eventually(async || {
            let answer = self.cluster.get(path).await;
            ensure!(
                answer
                    .as_ref()
                    .is_err_and(|error| error.to_string().contains("NotFound")),
                "{answer:?}"
            );
            Ok(())
        })
        .await
    }

    /// Waits for an Event with this reason, and returns its message.
    pub async fn event(&self, reason: &str) -> Result<String> {
        let path = self.path(&format!(
            "events?fieldSelector=reason={reason},involvedObject.kind=TaskAction"
        ));
        let events = self.object(&path, |list| list["items"][0].is_object()).await?;
        Ok(events["items"][0]["message"]
            .as_str()
            .unwrap_or_default()
            .to_owned())
    }

    /// Sets a ResourceQuota, and waits until the server enforces it.
    pub async fn quota(&self, hard: Value) -> Result<()> {
        let metadata = json!({"name": "team", "namespace": self.namespace});
        self.cluster.apply(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})).await?;
        self.object(&self.path("resourcequotas/team"), |quota| {
            quota["status"]["hard"] == hard
        })
        .await
        .map(drop)
    }

    /// Enforces the PodSecurity level `restricted`, and waits until the server does.
    pub async fn restrict(&self) -> Result<()> {
        let label = "pod-security.kubernetes.io/enforce=restricted";
        self.cluster
            .kubectl(&format!("label namespace {} {label}", self.namespace))
            .await?;
        let probe =
            json!({"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        await_refusal(&self.cluster, &self.namespace, &probe, "violates PodSecurity").await
    }

    /// The end of every scenario.
    pub async fn check(&self) -> Result<Counts> {
        let requests = || self.proxy.calls().iter().filter(|call| call.is_work()).count();
        self.checker
            .verify(&[(&self.cluster, &self.namespace)], requests)
            .await
    }
}
