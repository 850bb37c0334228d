//! Finds the Pods of an attempt: the workload itself, or the member Pods of a Job or another object.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use taskaction_api::{AttemptRecord, TaskAction};
use taskaction_flyte::{is_flytes_sleep, runs_on_an_engine};
use taskaction_lifecycle::LOCAL_TARGET;
use taskaction_workloads::ownership::{ACTION_UID_LABEL, WORKLOAD_LABEL};

use crate::{Error, session::Session};

/// False for a sleep and for a condition.
pub fn has_pods(action: &TaskAction) -> bool {
    let spec = &action.spec;
    spec.template.is_some()
        || spec.resource.is_some()
        || (spec.task_template.is_some() && !is_flytes_sleep(spec))
}

/// Whether its workload is not a Pod itself, but has member Pods.
pub fn has_members(action: &TaskAction) -> bool {
    action.spec.resource.is_some() || runs_on_an_engine(&action.spec)
}

/// The label selector for the member Pods of a workload.
pub fn member_selector(action: &TaskAction, record: &AttemptRecord) -> String {
    format!(
        "{ACTION_UID_LABEL}={},{WORKLOAD_LABEL}={}",
        action.uid().unwrap_or_default(),
        record.workload
    )
}

/// The Pods that exist now, oldest first. Another Pod that has taken the name is not among them.
pub async fn of(session: &Session, action: &TaskAction, record: &AttemptRecord) -> Result<Vec<Pod>, Error> {
    let uid = action.uid().unwrap_or_default();
    let params = if has_members(action) {
        ListParams::default().labels(&member_selector(action, record))
    } else {
        ListParams::default().fields(&format!("metadata.name={}", record.workload))
    };
    let is_ours = |pod: &Pod| {
        pod.labels().get(ACTION_UID_LABEL) == Some(&uid)
            || pod.owner_references().iter().any(|it| it.uid == uid)
    };
    let beside = Api::<Pod>::namespaced(session.client.clone(), &action.namespace().unwrap_or_default());
    let mut pods: Vec<_> = beside.list(&params).await?.into_iter().filter(is_ours).collect();
    if pods.is_empty() && record.target != LOCAL_TARGET {
        // The target may be another namespace, which this user may not be allowed to see.
        let anywhere = Api::<Pod>::all(session.client.clone()).list(&params).await;
        pods.extend(anywhere.into_iter().flatten().filter(is_ours));
    }
    pods.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any()));
    Ok(pods)
}

/// Why [`of`] found none.
pub fn none_found(action: &TaskAction, record: &AttemptRecord) -> Error {
    let name = &record.workload;
    let has_members = has_members(action);
    if record.target != LOCAL_TARGET {
        let pods = if has_members {
            format!("-l {WORKLOAD_LABEL}={name}")
        } else {
            name.clone()
        };
        Error::Cluster(format!(
            "{name} is on the target {}: run `kubectl logs {pods}` there, in its namespace",
            record.target
        ))
    } else if has_members {
        Error::Input(format!(
            "{name} has no Pods with the label {WORKLOAD_LABEL}={name}"
        ))
    } else {
        Error::Input(format!("the action has no Pod named {name} any more"))
    }
}
