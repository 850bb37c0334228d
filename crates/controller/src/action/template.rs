//! The Pod template of an action whose cached form leaves it out.

use async_trait::async_trait;
use serde_json::Value;
use taskaction_api::TaskActionSpec;
use taskaction_cluster::{Collection, Key};
use taskaction_lifecycle::{Cause, Fault, Run};
use taskaction_plugins::{LaunchContext, Work, fault, pod::PodSource};

use super::Stored;

pub struct OmittedTemplate {
    pub actions: Collection,
    pub key: Key,
    pub uid: String,
    pub fingerprint: Option<u64>,
}

#[async_trait]
impl PodSource for OmittedTemplate {
    async fn pod(&self, run: &Run, context: &LaunchContext) -> Result<Value, Fault> {
        let live = self
            .actions
            .get(&self.key)
            .await
            .map_err(|error| fault(&error))?
            .filter(|live| live.uid() == self.uid);
        let spec: Option<TaskActionSpec> = live.map(|live| Stored::whole(&live, |_| false).1);
        match spec.map(|spec| Work::of(&spec)).transpose()? {
            Some(Work::Pod(source)) => source.pod(run, context).await,
            _ => Err(Fault::system(Cause::NotFound, "the action no longer exists")),
        }
    }

    async fn preview(
        &self,
        run: &Run,
        context: Option<&LaunchContext>,
        _: &mut Vec<String>,
    ) -> Result<Value, Fault> {
        self.pod(run, context.ok_or_else(|| Fault::system(Cause::Unreachable, "there is no cluster to ask"))?)
            .await
    }

    fn fingerprint(&self) -> Option<u64> {
        self.fingerprint
    }
}
