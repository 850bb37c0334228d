//! Gathers what a Pod depends on from the cluster and the store.

use async_trait::async_trait;
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::{Pod, PodTemplate, PodTemplateSpec};
use kube::api::ApiResource;
use serde_json::Value;
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{Fault, Run, Verdict};
use taskaction_plugins::{LaunchContext, fault, pod::PodSource};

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
impl PodSource for FlyteTask {
    async fn pod(&self, run: &Run, context: &LaunchContext) -> Result<Value, Fault> {
        let pod =
            build(self, run.attempt, Draft::new(self, run.attempt)?, &self.look_up(run, context).await?)?;
        self.remove_stale_error(run, &ApiResource::erase::<Pod>(&()), context).await?;
        Ok(pod)
    }

    async fn preview(
        &self,
        run: &Run,
        context: Option<&LaunchContext>,
        skipped: &mut Vec<String>,
    ) -> Result<Value, Fault> {
        build(
            self,
            run.attempt,
            Draft::new(self, run.attempt)?,
            &self.look_up_for_preview(run, context, skipped).await?,
        )
    }
}

impl FlyteTask {
    pub async fn look_up(&self, run: &Run, context: &LaunchContext) -> Result<Lookups, Fault> {
        let draft = Draft::new(self, run.attempt)?;
        let mut lookups =
            Lookups { pod_template: self.pod_template(run, context).await?, ..Lookups::default() };
        if variables::names_an_input(&draft.spec) && !self.input_variables().is_empty() {
            lookups.inputs = Some(self.inputs().await?);
        }
        if self.settings.secret_mode == SecretMode::Native {
            lookups.secrets = secrets::locate(self, context).await?;
        }
        Ok(lookups)
    }

    pub async fn look_up_for_preview(
        &self,
        run: &Run,
        context: Option<&LaunchContext>,
        skipped: &mut Vec<String>,
    ) -> Result<Lookups, Fault> {
        let (draft, mut lookups) = (Draft::new(self, run.attempt)?, Lookups::default());
        if variables::names_an_input(&draft.spec) {
            skipped.push("the inputs on the command line: they are in storage".to_owned());
        }
        if self.pod_template_name().is_some() {
            let looked_up = OptionFuture::from(context.map(|context| self.pod_template(run, context))).await;
            lookups.pod_template = unless_skipped("the PodTemplate", looked_up, skipped)?.flatten();
        }
        if self.settings.secret_mode == SecretMode::Native && !secrets::wanted(self).is_empty() {
            let looked_up = OptionFuture::from(context.map(|context| secrets::locate(self, context))).await;
            let found = unless_skipped("the search for secrets", looked_up, skipped)?;
            lookups.secrets = found.map_or_else(|| secrets::likeliest(self), Ok)?;
        }
        Ok(lookups)
    }

    fn pod_template_name(&self) -> Option<&String> {
        [&self.options.pod_template_name, &self.settings.k8s().default_pod_template_name]
            .into_iter()
            .find(|name| !name.is_empty())
    }

    async fn pod_template(
        &self,
        run: &Run,
        context: &LaunchContext,
    ) -> Result<Option<PodTemplateSpec>, Fault> {
        let Some(name) = self.pod_template_name() else { return Ok(None) };
        let mut namespaces: Vec<_> =
            [&context.namespace].into_iter().chain(self.settings.namespaces.first()).collect();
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
            Err(bad_task(format!("there is no PodTemplate \"{name}\" in {namespaces:?}")))
        }
    }

    /// A relaunch shares its attempt's directory, and an old `error.pb` would fail it.
    pub async fn remove_stale_error(
        &self,
        run: &Run,
        kind: &ApiResource,
        context: &LaunchContext,
    ) -> Result<(), Fault> {
        let error_file = self.directory(run.attempt).join("error.pb");
        if !self.storage.exists(&error_file).await? {
            return Ok(());
        }
        // If the workload exists already, because the reply to its create was lost, the file is its own.
        let own = Collection::new(context.client.clone(), kind.clone())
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
    skipped: &mut Vec<String>,
) -> Result<Option<T>, Fault> {
    match looked_up {
        None => skipped.push(format!("{what}: there is no cluster to ask")),
        Some(Err(fault)) if fault.verdict == Verdict::System => skipped.push(format!("{what}: {fault}")),
        Some(answer) => return answer.map(Some),
    }
    Ok(None)
}
