//! Finds the Pods of an attempt: the workload itself, or the member Pods of a Job or another object.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use taskaction_api::{AttemptRecord, PRIMARY_ANNOTATION, TaskAction};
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
    // A Job owns all its Pods, so one that has only their labels is somebody's copy.
    if pods
        .iter()
        .flat_map(ResourceExt::owner_references)
        .any(|owner| owner.kind == "Job")
    {
        pods.retain(|pod| !pod.owner_references().is_empty());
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

pub fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

pub fn has_started(status: &ContainerStatus) -> bool {
    [&status.state, &status.last_state]
        .into_iter()
        .flatten()
        .any(|state| state.running.is_some() || state.terminated.is_some())
}

pub fn primary(pod: &Pod) -> Option<&String> {
    pod.annotations()
        .get(PRIMARY_ANNOTATION)
        .or(Some(&pod.spec.as_ref()?.containers.first()?.name))
}

pub fn primary_has_started(pod: &Pod) -> bool {
    statuses(pod).any(|status| Some(&status.name) == primary(pod) && has_started(status))
}

/// The primary container or, if that has not started, the init container that it is waiting for.
pub fn container_to_read(pod: &Pod) -> Option<String> {
    let init = pod
        .status
        .iter()
        .flat_map(|status| &status.init_container_statuses)
        .flatten();
    let blocking = init
        .rev()
        .find(|status| has_started(status))
        .filter(|_| !primary_has_started(pod));
    blocking.map(|status| &status.name).or(primary(pod)).cloned()
}

/// Whether a container that `logs` would read has started.
pub fn has_log(pod: &Pod) -> bool {
    let container = container_to_read(pod);
    statuses(pod).any(|status| Some(&status.name) == container.as_ref() && has_started(status))
}
