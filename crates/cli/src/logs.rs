//! The logs of an action's Pods, and following an action to its end.

use std::{collections::HashSet, pin::pin, time::Duration};

use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, LogParams},
};
use taskaction_api::{AttemptRecord, TaskAction, TaskActionStatus};
use taskaction_lifecycle::LOCAL_TARGET;
use taskaction_plugins::{marks::ACTION_UID_LABEL, pod::PRIMARY_ANNOTATION};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{Error, output, session::Session, why};

/// After an action ends, for its Pod to stop and its log to arrive.
const LAST_LINES: Duration = Duration::from_secs(45);

#[derive(Clone, Copy)]
pub struct Watch {
    pub phases: bool,
    pub logs: bool,
    /// Put the action's name before each line of its log.
    pub prefix: bool,
    pub from_attempt: i32,
}

pub async fn logs(session: &Session, name: &str, follow_it: bool, attempt: Option<i32>) -> Result<(), Error> {
    let action = session.action(name).await?;
    let status = action.status.clone().unwrap_or_default();
    if follow_it && attempt.is_none() && !status.is_final() {
        Box::pin(follow(
            session,
            &action,
            Watch { phases: false, logs: true, prefix: false, from_attempt: status.attempts },
        ))
        .await;
        return Ok(());
    }
    let record =
        status.attempt_history.iter().rfind(|record| attempt.is_none_or(|attempt| record.attempt == attempt));
    let which = attempt.map_or(String::new(), |attempt| format!(" for attempt {attempt}"));
    let record = record.ok_or_else(|| {
        Error::Input(format!("{name} has no Pod{which}; see `kubectl taskaction why {name}`"))
    })?;
    print(session, &action, record, follow_it, "").await
}

/// Returns the action as it was last seen: ended, or about to be deleted.
pub async fn follow(session: &Session, action: &TaskAction, watch: Watch) -> TaskAction {
    let (name, has_pods) =
        (action.name_any(), action.spec.template.is_some() || action.spec.task_template.is_some());
    let (started, mut to_print) = mpsc::unbounded_channel();
    let mut printer = pin!(async {
        let prefix = if watch.prefix { format!("[{name}] ") } else { String::new() };
        while let Some(record) = to_print.recv().await {
            if let Err(error) = print(session, action, &record, true, &prefix).await {
                output::note(&format!("{name}: no log: {error}"));
            }
        }
    });
    let mut latest = action.clone();
    let watcher = async {
        let (started, mut versions) = (started, pin!(session.follow(action)));
        let (mut shown, mut printed, mut silence) =
            (String::new(), HashSet::new(), pin!(sleep(why::SILENCE)));
        while !latest.status.as_ref().is_some_and(TaskActionStatus::is_final) {
            tokio::select! {
                version = versions.next() => latest = if let Some(version) = version { version } else { break },
                () = &mut silence, if shown.is_empty() => {
                    shown = format!("{name}: {}", why::NO_OPERATOR);
                    output::note(&shown);
                }
            }
            let Some(status) = &latest.status else { continue };
            let phase = format!("{name}: {}: {}", status.reason(), status.message());
            if std::mem::replace(&mut shown, phase) != shown && watch.phases {
                output::note(&shown);
            }
            let wanted = status
                .attempt_history
                .iter()
                .filter(|it| watch.logs && has_pods && it.attempt >= watch.from_attempt);
            for record in
                wanted.filter(|record| record.started_at.is_some() && printed.insert(record.workload.clone()))
            {
                let _ = started.send(record.clone());
            }
        }
    };
    tokio::select! {
        () = watcher => drop(timeout(LAST_LINES, &mut printer).await),
        () = &mut printer => {}
    }
    latest
}

async fn print(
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
