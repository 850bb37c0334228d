//! Gathers what a Pod depends on from the cluster and the store.

use async_trait::async_trait;
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::{PodTemplate, PodTemplateSpec};
use serde_json::Value;
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{Fault, Run, Verdict};
use taskaction_plugin::{LaunchContext, Purpose, Source, fault};

use super::{
    Draft, build,
    secrets::{self, Located},
    variables,
};
use crate::{
    messages::core::LiteralMap,
    settings::SecretMode,
    task::{FlyteTask, bad_task},
};

#[derive(Default)]
pub struct Lookups {
    /// Only if the command line names an input.
    pub inputs: Option<LiteralMap>,
    pub pod_template: Option<PodTemplateSpec>,
    /// In native mode: where each of the task's secrets is.
    pub secrets: Vec<Located>,
}

#[async_trait]
impl Source for FlyteTask {
    async fn build(&self, run: &Run, purpose: Purpose<'_>) -> Result<Value, Fault> {
        self.build_with(run, purpose, |lookups| {
            build(self, run.attempt, Draft::new(self, run.attempt)?, lookups)
        })
        .await
    }
}

impl FlyteTask {
    /// Gathers what `build` needs. For a launch it then readies the attempt's directory.
    pub async fn build_with(
        &self,
        run: &Run,
        mut purpose: Purpose<'_>,
        build: impl FnOnce(&Lookups) -> Result<Value, Fault>,
    ) -> Result<Value, Fault> {
        let object = build(&self.look_up(run, &mut purpose).await?)?;
        if let Purpose::Launch(context) = purpose {
            self.remove_stale_error(run, context).await?;
        }
        Ok(object)
    }

    /// A preview leaves out what it cannot get, and notes that in `skipped`.
    async fn look_up(&self, run: &Run, purpose: &mut Purpose<'_>) -> Result<Lookups, Fault> {
        let mut lookups = Lookups::default();
        let names_an_input = variables::names_an_input(&Draft::new(self, run.attempt)?.spec);
        if let (true, Purpose::Preview { skipped, .. }) = (names_an_input, &mut *purpose) {
            skipped.push("the inputs on the command line: they are in storage".to_owned());
        } else if names_an_input && !self.input_variables().is_empty() {
            lookups.inputs = Some(self.inputs().await?);
        }
        if let Some(name) = self.pod_template_name() {
            let context = purpose.context();
            let found = OptionFuture::from(context.map(|it| self.pod_template(name, run, it))).await;
            lookups.pod_template = unless_skipped("the PodTemplate", found, purpose)?.flatten();
        }
        if self.settings.secret_mode == SecretMode::Native && !secrets::wanted(self).is_empty() {
            let found = OptionFuture::from(purpose.context().map(|it| secrets::locate(self, it))).await;
            let found = unless_skipped("the search for secrets", found, purpose)?;
            lookups.secrets = found.map_or_else(|| secrets::likeliest(self), Ok)?;
        }
        Ok(lookups)
    }

    fn pod_template_name(&self) -> Option<&String> {
        [
            &self.options.pod_template_name,
            &self.settings.k8s().default_pod_template_name,
        ]
        .into_iter()
        .find(|name| !name.is_empty())
    }

    async fn pod_template(
        &self,
        name: &str,
        run: &Run,
        context: &LaunchContext,
    ) -> Result<Option<PodTemplateSpec>, Fault> {
        let mut namespaces: Vec<_> = [&context.namespace]
            .into_iter()
            .chain(self.settings.namespaces.first())
            .collect();
        namespaces.dedup();
        for namespace in &namespaces {
            let key = Key::new(*namespace, name);
            let mut found = self.pod_templates.get(&run.target, key.clone(), context).await?;
            // Only a fresh read may fail the task.
            if found.is_none() && !self.options.pod_template_name.is_empty() {
                found = Collection::of::<PodTemplate>(context.client.clone())
                    .get(&key)
                    .await
                    .map_err(|error| fault(&error))?;
            }
            if let Some(template) = found {
                return Ok(template
                    .parse::<PodTemplate>()
                    .map_err(|error| bad_task(error.to_string()))?
                    .template);
            }
        }
        if self.options.pod_template_name.is_empty() {
            Ok(None)
        } else {
            Err(bad_task(format!(
                "there is no PodTemplate \"{name}\" in {namespaces:?}"
            )))
        }
    }

    /// A relaunch shares its attempt's directory, and an old `error.pb` would fail it.
    async fn remove_stale_error(&self, run: &Run, context: &LaunchContext) -> Result<(), Fault> {
        let error_file = self.directory(run.attempt).join("error.pb");
        if !self.storage.exists(&error_file).await? {
            return Ok(());
        }
        // If the workload exists already, because the reply to its create was lost, the file is its own.
        let own = Collection::new(context.client.clone(), context.kind.clone())
            .get(&Key::new(&context.namespace, &run.name))
            .await;
        match own.map_err(|error| fault(&error))? {
            Some(_) => Ok(()),
            None => self.storage.delete(&error_file).await,
        }
    }
}

fn unless_skipped<T>(
    what: &str,
    looked_up: Option<Result<T, Fault>>,
    purpose: &mut Purpose<'_>,
) -> Result<Option<T>, Fault> {
    let Purpose::Preview { skipped, .. } = purpose else {
        return looked_up.transpose();
    };
    match looked_up {
        None => skipped.push(format!("{what}: there is no cluster to ask")),
        Some(Err(fault)) if fault.verdict == Verdict::System => skipped.push(format!("{what}: {fault}")),
        Some(answer) => return answer.map(Some),
    }
    Ok(None)
}
