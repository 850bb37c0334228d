//! The workloads that an action would get, built by the code that builds the real ones.

use std::sync::Arc;

use kube::{Client, api::ApiResource};
use serde_json::Value;
use taskaction_api::{TaskActionStatus, Timestamp};
use taskaction_cluster::RawObject;
use taskaction_flyte::Flyte;
use taskaction_lifecycle::{Fault, LOCAL_TARGET, Verdict, current_run};
use taskaction_plugins::{Place, marks};

use crate::{
    Config,
    action::{Action, Intent},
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
    /// Or why this target would not take it.
    pub workload: Result<Value, Fault>,
    /// What could not be looked up, and why.
    pub skipped: Vec<String>,
}

/// Changes nothing, and reads from `cluster` only what a Flyte task refers to. An error means that
/// the action would fail on any target.
pub async fn preview(
    config: &Config,
    manifest: &Value,
    cluster: Option<&Client>,
) -> Result<Vec<Rendered>, Fault> {
    let (action, now) = (as_stored(manifest)?, Timestamp::now());
    let flyte = Flyte::start(config.flyte.clone(), Arc::new(|_| {}));
    let task = match action.intent(&flyte, &config.targets)? {
        Intent::Run(task) => *task,
        Intent::Await(condition) => {
            return condition.problem().map_or(Ok(Vec::new()), |problem| Err(Fault::invalid_spec(problem)));
        }
    };
    let (subject, work) = (&task.subject, Flyte::inner_work(task.work));
    let names = subject
        .targets
        .iter()
        .map(|choice| choice.name.as_str())
        .chain(subject.targets.is_empty().then_some(LOCAL_TARGET));
    let mut all = Vec::new();
    for target in names.filter_map(|name| config.targets.get(name)) {
        let mut chosen = TaskActionStatus::default();
        chosen.target = Some(target.name.clone());
        let (run, mut skipped) = (current_run(subject, &chosen, &config.policy, now), Vec::new());
        let there = cluster.filter(|_| !target.is_remote).zip(target.namespace_for(&subject.namespace).ok());
        let place = there
            .map(|(client, namespace)| Place { namespace: namespace.to_owned(), client: client.clone() });
        let Some((kind, built)) =
            work.preview(&run, place.as_ref(), &config.allowed_kinds, &mut skipped).await?
        else {
            continue;
        };
        let workload = match built {
            Err(fault) if fault.verdict == Verdict::Invalid && !fault.depends_on_target() => {
                return Err(fault);
            }
            built => built
                .and_then(|mut it| marks::stamp(&mut it, subject, &run, target, PLACEHOLDER).map(|()| it)),
        };
        all.push(Rendered {
            target: target.name.clone(),
            is_remote: target.is_remote,
            kind,
            workload,
            skipped,
        });
    }
    Ok(all)
}

fn as_stored(manifest: &Value) -> Result<Action, Fault> {
    let mut manifest = manifest.clone();
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
        let generated =
            format!("{}xxxxx", metadata.get("generateName").and_then(Value::as_str).unwrap_or_default());
        metadata.entry("name").or_insert(generated.into());
        metadata.insert("uid".to_owned(), PLACEHOLDER.into());
    }
    let object = serde_json::from_str::<RawObject>(&manifest.to_string());
    Ok(Action::decode(&object.map_err(|error| Fault::invalid_spec(error.to_string()))?))
}
