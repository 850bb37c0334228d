//! The workloads that an action would get, built by the code that builds the real ones.

use std::sync::Arc;

use kube::{Client, api::ApiResource};
use serde_json::Value;
use taskaction_api::{TaskActionStatus, Timestamp};
use taskaction_cluster::RawObject;
use taskaction_lifecycle::{Cause, Fault, LOCAL_TARGET, Policy, Verdict, current_run};
use taskaction_plugins::{Inherited, LaunchContext, Task, resource::AllowedKind};

use crate::{
    Frontend, Targets,
    action::{Action, Stored},
};

/// Stands for the action's UID and the installation's id, which only a cluster can give.
const PLACEHOLDER: &str = "00000000-0000-0000-0000-000000000000";

/// An action's first workload on one of its targets.
#[non_exhaustive]
pub struct Rendered {
    pub target: String,
    /// The target is in another cluster than the action.
    pub is_remote: bool,
    pub kind: ApiResource,
    /// The object, or why this target would not take it.
    pub workload: Result<Value, Fault>,
    /// For a kind other than a Pod: one Pod from each of its templates.
    pub member_pods: Vec<Value>,
    /// What could not be looked up or was left out, and why.
    pub skipped: Vec<String>,
}

pub struct Previewer {
    pub frontends: Vec<Arc<dyn Frontend>>,
    pub targets: Arc<Targets>,
    pub allowed_kinds: Vec<AllowedKind>,
}

impl Previewer {
    /// Changes nothing, and reads from `cluster` only what the work refers to. An error means that the
    /// action would fail on any target.
    pub async fn preview(&self, manifest: &Value, cluster: Option<&Client>) -> Result<Vec<Rendered>, Fault> {
        let (task, inherited) = self.task(manifest)?;
        let listed = task.subject.targets.iter().map(|choice| choice.name.as_str());
        let names = listed.chain(task.subject.targets.is_empty().then_some(LOCAL_TARGET));
        let mut all = Vec::new();
        for target in names.filter_map(|name| self.targets.get(name)) {
            let mut chosen = TaskActionStatus::default();
            chosen.target = Some(target.name.clone());
            let (run, mut skipped) =
                (current_run(&task.subject, &chosen, &Policy::default(), Timestamp::now()), Vec::new());
            let there =
                cluster.filter(|_| !target.is_remote).zip(target.namespace_for(&task.subject.namespace).ok());
            let context = there.map(|(client, namespace)| LaunchContext {
                namespace: namespace.to_owned(),
                client: client.clone(),
            });
            let Some((kind, built)) =
                task.work.preview(&run, context.as_ref(), &self.allowed_kinds, &mut skipped).await?
            else {
                continue;
            };
            let workload = match built {
                Err(fault) if fault.verdict == Verdict::Invalid && !fault.depends_on_target() => {
                    return Err(fault);
                }
                built => built.and_then(|mut object| {
                    task.finish_workload(&mut object, &run, target, PLACEHOLDER, &inherited).map(|()| object)
                }),
            };
            let member_pods = workload.as_ref().map(Task::member_pods).unwrap_or_default();
            all.push(Rendered {
                target: target.name.clone(),
                is_remote: target.is_remote,
                kind,
                workload,
                member_pods,
                skipped,
            });
        }
        Ok(all)
    }

    fn task(&self, manifest: &Value) -> Result<(Task, Inherited), Fault> {
        let mut manifest = manifest.clone();
        if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
            let generated =
                format!("{}xxxxx", metadata.get("generateName").and_then(Value::as_str).unwrap_or_default());
            metadata.entry("name").or_insert(generated.into());
            metadata.insert("uid".to_owned(), PLACEHOLDER.into());
        }
        let object = serde_json::from_str::<RawObject>(&manifest.to_string());
        let object = object.map_err(|error| Fault::invalid_spec(error.to_string()))?;
        let (stored, ..) =
            Stored::whole(&object, |spec| self.frontends.iter().any(|frontend| frontend.claims(spec)));
        let action = Action::decode(&object.key(), &stored, None, &self.frontends, None);
        let plan = action.plan(&TaskActionStatus::default(), &self.targets, false);
        let mut task = plan
            .map_err(|failure| {
                Fault::new(Verdict::Invalid, Cause::Code(failure.fixed_code()), failure.message)
            })?
            .task;
        if let Some((frontend, _)) = action.frontend(&self.targets) {
            task.work = frontend.work_to_preview(task.work)?;
        }
        Ok((task, action.inherited))
    }
}
