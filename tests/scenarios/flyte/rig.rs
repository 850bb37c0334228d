//! A scenario with Flyte's services, its config and a store.

use std::{fs, ops::Deref, path::PathBuf, process::Stdio};

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use prost::{Message, Name};
use serde_json::{Value, json};
use taskaction_flyte::messages::{
    core::{ErrorDocument, TaskTemplate},
    from_json,
};
use taskaction_testbed::{
    checker::Counts,
    node,
    process::{Operator, http_get},
    repository,
    scenario::Scenario,
    spec::{Edit, manifest},
    wait::eventually,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

pub struct Rig {
    scenario: Scenario,
    services: String,
    _services: Child,
    /// Flyte's config, and the `flyte` key of ours.
    pub config: Value,
    pub options: Value,
    pub bucket: String,
}

impl Deref for Rig {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.scenario
    }
}

/// The environment that has Flyte's SDK.
pub fn sdk() -> Result<PathBuf> {
    Ok(std::env::var_os("FLYTE_SDK")
        .context("Flyte's SDK is not set up: use `make scenarios`")?
        .into())
}

pub fn python(script: &str) -> Result<Command> {
    let mut command = Command::new(sdk()?.join("bin/python"));
    command
        .arg("-B")
        .arg(repository("tests/flyte").join(script))
        .kill_on_drop(true);
    Ok(command)
}

pub fn encoded<M: Message + Name + Default>(json: Value) -> Result<ByteString> {
    Ok(ByteString(
        from_json::<M>(json).map_err(anyhow::Error::msg)?.encode_to_vec(),
    ))
}

pub fn template() -> Value {
    json!({"id": {"project": "p", "domain": "d", "name": "t"}, "container": {"image": "none"}})
}

impl Rig {
    pub async fn new() -> Result<Self> {
        Self::on(Scenario::new().await?).await
    }

    pub async fn on(scenario: Scenario) -> Result<Self> {
        let cluster = &scenario.cluster;
        let actions = format!(
            "{}{}",
            cluster.config.cluster_url,
            scenario.action_path("").trim_matches('/')
        );
        let mut command = python("services.py")?;
        command
            .env("ACTIONS_URL", actions)
            .env("TOKEN", &cluster.operator_token)
            .env("SSL_CERT_FILE", cluster.folder.join("certs/apiserver.crt"));
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let services = BufReader::new(child.stdout.take().context("no stdout")?)
            .lines()
            .next_line()
            .await?
            .context("no address")?;
        let url = format!("http://{services}");
        let bucket = "file://bucket".to_owned();
        let options = json!({"namespaces": [scenario.namespace], "storagePrefixes": [bucket], "eventsUrl": url, "cacheUrl": url});
        let config = json!({
            "executor": {"requeueDuration": "1s", "cluster": "here"},
            "storage": {"stow": {"kind": "local", "config": {"path": scenario.file("")}}},
            "plugins": {"k8s": {"default-pod-template-name": "default"}},
        });
        let rig = Self {
            scenario,
            services,
            _services: child,
            config,
            options,
            bucket,
        };
        rig.pod_template(
            json!({"nodeName": node::NAME, "containers": [{"name": "default", "image": "none"}]}),
        )
        .await?;
        rig.allow("get,patch", "podtemplates,taskactions").await?;
        Ok(rig)
    }

    pub async fn pod_template(&self, spec: Value) -> Result<()> {
        let template = json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "default"}, "template": {"spec": spec}});
        self.kubectl_with("apply -f -", &template.to_string())
            .await
            .map(drop)
    }

    pub async fn start(&self, flags: &str) -> Result<Operator> {
        self.start_with(json!({}), flags).await
    }

    /// With more of the operator's own settings.
    pub async fn start_with(&self, settings: Value, flags: &str) -> Result<Operator> {
        let ours = self.write("ours", &settings.with("flyte", &self.options))?;
        let flytes = self.write("flytes", &self.config)?;
        self.operator(&format!("--config={ours} --flyte-config={flytes} {flags}"))
            .await
    }

    /// The spec of the root action of a run.
    pub fn spec(&self, run: &str, template: &impl serde::Serialize) -> Value {
        json!({
            "runName": run, "actionName": "a0", "project": "p", "domain": "d", "taskType": "python", "taskTemplate": template,
            "inputUri": format!("{}/in/inputs.pb", self.bucket), "runOutputBase": format!("{}/p/d/{run}/", self.bucket),
        })
    }

    /// An action named as its run, whose Pods inherit the stand-in's script.
    pub async fn submit(&self, run: &str, template: Value, script: &str) -> Result<Value> {
        self.submit_with(run, template, script, "kind", json!("TaskAction"))
            .await
    }

    /// The same, with one field of the action set.
    pub async fn submit_with(
        &self,
        run: &str,
        template: Value,
        script: &str,
        field: &str,
        value: Value,
    ) -> Result<Value> {
        let action = manifest(run, &self.spec(run, &encoded::<TaskTemplate>(template)?));
        let action = action
            .with("metadata.annotations", json!({node::SCRIPT: script}))
            .with(field, value);
        self.cluster
            .call("POST", self.action_path("").trim_end_matches('/'), &action)
            .await
    }

    /// A file of an attempt's directory, whose place is taken from the action's events.
    pub async fn attempt_file(&self, run: &str, attempt: u8, name: &str) -> Result<PathBuf> {
        let events = self.events(run, |events| !events.is_empty()).await?;
        let outputs = events[0]["outputs"]["outputUri"]
            .as_str()
            .and_then(|uri| uri.strip_prefix("file://"))
            .context("no outputs")?;
        let directory = self
            .file(outputs)
            .ancestors()
            .nth(2)
            .context("too short")?
            .join(attempt.to_string());
        fs::create_dir_all(&directory)?;
        Ok(directory.join(name))
    }

    pub async fn write_error(&self, run: &str, attempt: u8, origin: &str) -> Result<()> {
        let error = json!({"error": {"code": "Boom", "message": "it broke", "kind": "RECOVERABLE", "origin": origin}});
        Ok(fs::write(
            self.attempt_file(run, attempt, "error.pb").await?,
            encoded::<ErrorDocument>(error)?.0,
        )?)
    }

    /// Asks the services for `/state`, `/down` or `/up` until their state is as wanted.
    pub async fn services(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(async || {
            let state = serde_json::from_str(&http_get(&self.services, path).await?.1)?;
            ensure!(holds(&state), "{state}");
            Ok(state)
        })
        .await
    }

    pub async fn events(&self, run: &str, holds: impl Fn(&[Value]) -> bool) -> Result<Vec<Value>> {
        let of_run = |state: &Value| -> Vec<_> {
            state["events"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|event| event["id"]["run"]["name"] == run)
                .cloned()
                .collect()
        };
        Ok(of_run(
            &self.services("/state", |state| holds(&of_run(state))).await?,
        ))
    }

    pub async fn event_of(&self, run: &str, attempt: u8, phase: &str) -> Result<Value> {
        let is_it =
            |event: &&Value| event["attempt"] == attempt && event["phase"] == format!("ACTION_PHASE_{phase}");
        let events = self
            .events(run, |events| events.iter().any(|event| is_it(&event)))
            .await?;
        events.iter().find(is_it).cloned().context("no such event")
    }

    /// The scenario's checks, and that no end event came after its status.
    pub async fn check(&self) -> Result<Counts> {
        let late = self.services("/state", |_| true).await?["late"].take();
        ensure!(
            late == json!([]),
            "these ended in status before Flyte had their events: {late}"
        );
        self.scenario.check().await
    }

    /// Waits until the operator has labelled the action as finished, and let go of it.
    pub async fn settled(&self, run: &str) -> Result<Value> {
        let is_settled = |action: &Value| {
            action["metadata"]["labels"]["flyte.org/termination-status"] == "terminated"
                && action["metadata"]["finalizers"].is_null()
        };
        self.object(&self.action_path(run), is_settled).await
    }
}
