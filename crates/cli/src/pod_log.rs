//! The Pod of an attempt, and its log.

use std::pin::pin;

use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, LogParams},
};
use taskaction_api::{AttemptRecord, TaskAction};
use taskaction_flyte::is_flytes_sleep;
use taskaction_lifecycle::LOCAL_TARGET;
use taskaction_plugins::{marks::ACTION_UID_LABEL, pod::PRIMARY_ANNOTATION};

use crate::{Error, output, session::Session};

/// What to say of an action whose work is not a Pod of its own.
pub fn why_none(action: &TaskAction) -> Option<String> {
    let (name, spec) = (action.name_any(), &action.spec);
    if let Some(resource) = &spec.resource {
        let manifest = resource.manifest.to_object();
        let kind = manifest.get("kind").and_then(|kind| kind.as_str()).unwrap_or("resource");
        let latest = action.status.as_ref().and_then(|status| status.attempt_history.last());
        let hint = match latest {
            Some(record) if kind == "Job" => format!(": see `kubectl logs job/{}`", record.workload),
            Some(record) => format!(": see the Pods of {}", record.workload),
            None => String::new(),
        };
        return Some(format!("{name} runs a {kind}, not a Pod of its own{hint}"));
    }
    let only_waits = spec.template.is_none() && (spec.task_template.is_none() || is_flytes_sleep(spec));
    only_waits.then(|| format!("{name} only waits, so it has no log"))
}

pub async fn print(
    session: &Session,
    action: &TaskAction,
    record: &AttemptRecord,
    follow: bool,
    prefix: &str,
) -> Result<(), Error> {
    let pod = pod_of(session, action, record).await?;
    let first = pod.spec.as_ref().and_then(|spec| spec.containers.first()).map(|container| &container.name);
    let params = LogParams {
        container: pod.annotations().get(PRIMARY_ANNOTATION).or(first).cloned(),
        follow,
        ..LogParams::default()
    };
    let pods = Api::<Pod>::namespaced(session.client.clone(), &pod.namespace().unwrap_or_default());
    let (mut log, mut line) = (pin!(pods.log_stream(&record.workload, &params).await?), Vec::from(prefix));
    while log.read_until(b'\n', &mut line).await.map_err(|error| Error::Cluster(error.to_string()))? > 0 {
        output::log(&line);
        line.truncate(prefix.len());
    }
    Ok(())
}

/// Never a stranger's Pod that has taken the name.
pub async fn pod_of(session: &Session, action: &TaskAction, record: &AttemptRecord) -> Result<Pod, Error> {
    let (name, uid) = (&record.workload, action.uid().unwrap_or_default());
    let is_ours = |pod: &Pod| {
        pod.labels().get(ACTION_UID_LABEL) == Some(&uid)
            || pod.owner_references().iter().any(|it| it.uid == uid)
    };
    let beside = Api::<Pod>::namespaced(session.client.clone(), &action.namespace().unwrap_or_default())
        .get_opt(name)
        .await?;
    if let Some(pod) = beside.filter(is_ours) {
        return Ok(pod);
    }
    if record.target == LOCAL_TARGET {
        return Err(Error::Input(format!("the action has no Pod named {name} any more")));
    }
    let params = ListParams::default()
        .labels(&format!("{ACTION_UID_LABEL}={uid}"))
        .fields(&format!("metadata.name={name}"));
    let elsewhere = Api::<Pod>::all(session.client.clone())
        .list(&params)
        .await
        .ok()
        .and_then(|pods| pods.into_iter().next());
    elsewhere.ok_or_else(|| {
        Error::Cluster(format!("{name} is on the target {}: run `kubectl logs {name}` there", record.target))
    })
}
