//! Finds the Pods of an attempt: the workload itself, or the member Pods of a Job or another object.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use taskaction_api::{AttemptRecord, PRIMARY_ANNOTATION, TaskAction, Timestamp};
use taskaction_flyte::{is_flytes_sleep, runs_on_an_engine};
use taskaction_lifecycle::LOCAL_TARGET;
use taskaction_workloads::ownership::{ACTION_UID_LABEL, WORKLOAD_LABEL};

use crate::{Error, session::Session, site::Site};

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

/// The Pods of a workload that exist now, oldest first, and where they are.
pub struct Found {
    pub site: Site,
    pub pods: Vec<Pod>,
}

impl Found {
    pub fn api_for(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.site.client.clone(), &pod.namespace().unwrap_or_default())
    }
}

/// Another Pod that has taken the name is not among them.
pub async fn of(session: &Session, action: &TaskAction, record: &AttemptRecord) -> Result<Found, Error> {
    let there = session
        .sites
        .of_target(&record.target)
        .filter(|_| record.target != LOCAL_TARGET);
    let site = there.unwrap_or_else(|| session.sites.own.clone());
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
    let namespace = namespace_of(session, action, record).await;
    let likely = Api::<Pod>::namespaced(
        site.client.clone(),
        namespace
            .as_ref()
            .or(action.metadata.namespace.as_ref())
            .map_or("", String::as_str),
    );
    let listed = likely.list(&params).await;
    let mut pods: Vec<_> = listed
        .iter()
        .flatten()
        .filter(|pod| is_ours(pod))
        .cloned()
        .collect();
    // The target may have a namespace of its own, which this user may not be allowed to see.
    for scope in site
        .namespace
        .iter()
        .map(String::as_str)
        .chain([""])
        .filter(|_| namespace.is_none())
    {
        if pods.is_empty() {
            let api = if scope.is_empty() {
                Api::<Pod>::all(site.client.clone())
            } else {
                Api::namespaced(site.client.clone(), scope)
            };
            pods.extend(api.list(&params).await.into_iter().flatten().filter(is_ours));
        }
    }
    if pods.is_empty() {
        listed?;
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
    Ok(Found { site, pods })
}

/// `None` if its target's settings are not known.
pub async fn namespace_of(session: &Session, action: &TaskAction, record: &AttemptRecord) -> Option<String> {
    if record.target == LOCAL_TARGET {
        return action.namespace();
    }
    session
        .settings()
        .await
        .ok()?
        .targets
        .get(&record.target)?
        .namespace
        .clone()
        .or(action.namespace())
}

/// Why [`of`] found none.
pub async fn none_found(session: &Session, action: &TaskAction, record: &AttemptRecord) -> Error {
    let (name, target) = (&record.workload, &record.target);
    let has_members = has_members(action);
    if target != LOCAL_TARGET && session.sites.of_target(target).is_none() {
        let pods = if has_members {
            format!("the Pods with the label {WORKLOAD_LABEL}={name}")
        } else {
            format!("the Pod {name}")
        };
        let namespace = namespace_of(session, action, record).await;
        let namespace = namespace.unwrap_or_else(|| {
            format!(
                "{} unless the target has its own",
                action.namespace().unwrap_or_default()
            )
        });
        Error::Cluster(format!(
            "it is on the target {target}, as {pods}, in the namespace {namespace}; to reach that, have a context named {target}, or give \
             --target-context {target}=CONTEXT"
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

pub fn running_since(pod: &Pod) -> Option<Timestamp> {
    let status = statuses(pod).find(|status| Some(&status.name) == primary(pod))?;
    Some(status.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0)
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
