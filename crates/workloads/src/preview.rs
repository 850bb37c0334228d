//! The workloads that a task would get, built by the code that builds the real ones.

use kube::{Client, api::ApiResource};
use serde_json::Value;
use taskaction_api::TaskActionStatus;
use taskaction_lifecycle::{Fault, Policy, Verdict, current_run};
use taskaction_plugin::{LaunchContext, Purpose, Task, Work};
use taskaction_targets::Target;

use crate::{AllowedKind, build, ownership::Claim};

/// An action's first workload on one of its targets.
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

/// Changes nothing, and reads from `cluster` only what the work refers to. An error means that the task
/// would fail on any target, and `None` that it creates nothing.
pub async fn preview(
    Task { action, work }: &Task,
    target: &Target,
    allowed: &[AllowedKind],
    cluster: Option<&Client>,
) -> Result<Option<Rendered>, Fault> {
    if !matches!(work, Work::Pod(_) | Work::Resource(_)) {
        return Ok(None);
    }
    let kind = build::kind_of(work, allowed)?;
    let chosen = TaskActionStatus {
        target: Some(target.name.clone()),
        ..TaskActionStatus::default()
    };
    let run = current_run(action, &chosen, &Policy::default(), action.created_at);
    let there = cluster
        .filter(|_| !target.is_remote)
        .zip(target.namespace_for(&action.namespace).ok());
    let context = there.map(|(client, namespace)| LaunchContext {
        kind: kind.clone(),
        namespace: namespace.to_owned(),
        client: client.clone(),
    });
    // Only a cluster can give the installation's id, so the action's stand-in for a UID serves for it too.
    let claim = Claim {
        action,
        run: &run,
        target,
        installation: &action.uid,
    };
    let mut skipped = Vec::new();
    if let Work::Resource(resource) = work {
        skipped.extend(ignored_metadata(&resource.manifest()));
    }
    let purpose = Purpose::Preview {
        context: context.as_ref(),
        skipped: &mut skipped,
    };
    let mut workload = build::object(work, claim, purpose).await;
    match (&mut workload, work) {
        (Err(fault), _) if fault.verdict == Verdict::Invalid && !fault.depends_on_target() => {
            return Err(fault.clone());
        }
        (Ok(object), Work::Resource(resource)) => build::label_pods(resource, object, claim),
        _ => {}
    }
    let member_pods = workload
        .as_ref()
        .map(|workload| build::member_pods(workload, "/spec"))
        .unwrap_or_default();
    Ok(Some(Rendered {
        target: target.name.clone(),
        is_remote: target.is_remote,
        kind,
        workload,
        member_pods,
        skipped,
    }))
}

/// Says which of the manifest's name and namespace are replaced.
fn ignored_metadata(manifest: &Value) -> impl Iterator<Item = String> {
    let reasons = [
        ("name", "it is named after its action"),
        ("generateName", "it is named after its action"),
        ("namespace", "its action and target decide where it runs"),
    ];
    reasons.into_iter().filter_map(|(field, why)| {
        Some(format!(
            "the manifest's own {field} \"{}\": {why}",
            manifest["metadata"][field].as_str()?
        ))
    })
}
