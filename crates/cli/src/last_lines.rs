//! The end of the log that explains a failure. It is read with the user's own rights, and is stored nowhere.

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, ResourceExt, api::LogParams};
use serde::Serialize;
use taskaction_api::{TaskAction, Timestamp};

use crate::{Error, pod_log, pods, session::Session};

const LINES: i64 = 10;
/// A line can be of any length, and the kubelet's own limit would cut the last line and not the first.
const MOST_READ: i64 = 1 << 20;
const MOST_SHOWN: usize = 4096;

#[derive(Clone, Serialize)]
pub struct LastLines {
    pub pod: String,
    pub container: String,
    #[serde(skip)]
    pub is_primary: bool,
    /// The lines, or why they cannot be read.
    pub text: String,
}

/// Those of the latest attempt that has failed, or else of a container that keeps the task from starting.
pub async fn of(session: &Session, action: &TaskAction) -> Option<LastLines> {
    let status = action.status.as_ref().filter(|_| pods::has_pods(action))?;
    let last = status.attempt_history.last()?;
    let is_crashing = status
        .waiting
        .as_ref()
        .is_some_and(|waiting| waiting.cause == "CrashLoopBackOff");
    let message = last
        .error
        .as_ref()
        .map(|error| error.message.as_str())
        .or(is_crashing.then(|| status.message()))?;
    let found = pods::of(session, action, last).await.ok()?;
    let pods = &found.pods;
    let named = pods
        .iter()
        .find(|pod| message.contains(&format!("Pod {},", pod.name_any())));
    let pod = named.or_else(|| pods.iter().rfind(|pod| pods::has_log(pod)))?;
    let container = container_at_fault(pod, message)?;
    let text = read(&found.api_for(pod), pod, container)
        .await
        .unwrap_or_else(|error| format!("(cannot be read: {error})"));
    (!text.is_empty()).then(|| LastLines {
        pod: pod.name_any(),
        container: container.name.clone(),
        is_primary: pods::primary(pod) == Some(&container.name),
        text,
    })
}

/// When a Pod's task last printed. `None` means that it has printed nothing.
pub async fn last_printed_at(api: &Api<Pod>, pod: &Pod) -> Result<Option<Timestamp>, kube::Error> {
    let params = LogParams {
        container: pods::primary(pod).cloned(),
        tail_lines: Some(1),
        limit_bytes: Some(64),
        timestamps: true,
        ..LogParams::default()
    };
    let mut line = Vec::new();
    Box::pin(api.log_stream(&pod.name_any(), &params).await?)
        .read_to_end(&mut line)
        .await
        .map_err(kube::Error::ReadEvents)?;
    Ok(String::from_utf8_lossy(&line)
        .split(' ')
        .next()
        .and_then(|stamp| stamp.parse().ok()))
}

/// The one that the operator's message names, or else the one that `logs` reads.
fn container_at_fault<'a>(pod: &'a Pod, message: &str) -> Option<&'a ContainerStatus> {
    let ours = taskaction_api::text::without_tasks_words(message);
    let started = || pods::statuses(pod).filter(|status| pods::has_started(status));
    let usual = pods::container_to_read(pod);
    started()
        .find(|status| ours.contains(&format!("container {} ", status.name)))
        .or_else(|| started().find(|status| Some(&status.name) == usual.as_ref()))
}

async fn read(api: &Api<Pod>, pod: &Pod, container: &ContainerStatus) -> Result<String, Error> {
    let params = LogParams {
        container: Some(container.name.clone()),
        tail_lines: Some(LINES),
        limit_bytes: Some(MOST_READ),
        ..LogParams::default()
    };
    let mut bytes = Vec::new();
    let mut stream = Box::pin(api.log_stream(&pod.name_any(), &params).await?);
    stream
        .read_to_end(&mut bytes)
        .await
        .map_err(kube::Error::ReadEvents)?;
    if let (_, Some(of_the_kubelet)) = pod_log::split_off_error(&bytes, true) {
        return Err(Error::Cluster(of_the_kubelet));
    }
    let end = bytes.split_at(bytes.len().saturating_sub(MOST_SHOWN)).1;
    Ok(String::from_utf8_lossy(end).trim_end().to_owned())
}
