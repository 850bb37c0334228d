//! The end of the log that explains a failure. It is read with the user's own rights, and is stored nowhere.

use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, ResourceExt, api::LogParams};
use serde::Serialize;
use taskaction_api::TaskAction;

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
    let pods = pods::of(session, action, last).await.ok()?;
    let named = pods
        .iter()
        .find(|pod| message.contains(&format!("Pod {},", pod.name_any())));
    let pod = named.or_else(|| pods.iter().rfind(|pod| pods::has_log(pod)))?;
    let container = container_at_fault(pod, message)?;
    let text = read(session, pod, container)
        .await
        .unwrap_or_else(|error| format!("(cannot be read: {error})"));
    (!text.is_empty()).then(|| LastLines {
        pod: pod.name_any(),
        container: container.name.clone(),
        is_primary: pods::primary(pod) == Some(&container.name),
        text,
    })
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

async fn read(session: &Session, pod: &Pod, container: &ContainerStatus) -> Result<String, Error> {
    let params = LogParams {
        container: Some(container.name.clone()),
        tail_lines: Some(LINES),
        limit_bytes: Some(MOST_READ),
        ..LogParams::default()
    };
    let api = Api::<Pod>::namespaced(session.client.clone(), &pod.namespace().unwrap_or_default());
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
