//! Prints the logs of an attempt's Pods.

mod container;
mod resume;

use std::{collections::HashSet, pin::pin};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use kube_runtime::{WatchStreamExt, watcher};
use taskaction_api::{AttemptRecord, TaskAction};
use tokio_util::sync::CancellationToken;

use self::container::print_pod;
pub use self::resume::split_off_error;
use crate::{
    Error,
    arguments::LogPart,
    output,
    pods::{self, Found, primary_has_started},
    session::Session,
};

/// With `follow`, it goes on until the containers have ended. That token must be cancelled when the
/// attempt ends, since a Job may create more Pods until then.
pub async fn print(
    session: &Session,
    action: &TaskAction,
    record: &AttemptRecord,
    found: &Found,
    follow: Option<&CancellationToken>,
    prefix: &str,
    part: &LogPart,
) -> Result<(), Error> {
    let (client, mut pods) = (&found.site.client, found.pods.clone());
    let mut printed = HashSet::new();
    let mut result = Ok(());
    if let Some(ended) = follow.filter(|ended| pods::has_members(action) && !ended.is_cancelled()) {
        let namespace = pods
            .first()
            .and_then(ResourceExt::namespace)
            .or(pods::namespace_of(session, action, record).await)
            .or(action.namespace())
            .unwrap_or_default();
        let config = watcher::Config::default().labels(&pods::member_selector(action, record));
        let members = watcher(Api::<Pod>::namespaced(client.clone(), &namespace), config);
        let mut members = pin!(members.default_backoff().applied_objects());
        let mut logs = FuturesUnordered::new();
        loop {
            tokio::select! {
                () = ended.cancelled() => break,
                Some(printed) = logs.next() => result = result.and(unless_never_started(printed)),
                Some(Ok(pod)) = members.next() => {
                    if primary_has_started(&pod) && printed.insert(pod.uid()) {
                        let prefix = prefix_for(&pod, prefix, pods.len().max(printed.len()));
                        logs.push(async move { print_pod(client, &pod, true, &prefix, part).await });
                    }
                }
            }
        }
        while let Some(printed) = logs.next().await {
            result = result.and(unless_never_started(printed));
        }
        pods = pods::of(session, action, record).await?.pods;
    }
    if pods.is_empty() && printed.is_empty() {
        return Err(pods::none_found(session, action, record).await);
    }
    for pod in pods.iter().filter(|pod| !printed.contains(&pod.uid())) {
        let printed = print_pod(
            client,
            pod,
            follow.is_some(),
            &prefix_for(pod, prefix, pods.len()),
            part,
        )
        .await;
        result = result.and(match printed {
            printed if pods.len() == 1 => printed,
            // The kubelet removes a deleted Pod's log first. Such a member is as good as gone.
            Err(error) if pod.metadata.deletion_timestamp.is_some() => {
                output::note(&format!("{} has been deleted: {error}", pod.name_any()));
                Ok(())
            }
            printed => unless_never_started(printed),
        });
    }
    result
}

/// A member that never started has no log, which is no failure of the whole.
fn unless_never_started(printed: Result<(), Error>) -> Result<(), Error> {
    if let Err(Error::Input(why)) = &printed {
        output::note(why);
        return Ok(());
    }
    printed
}

fn prefix_for(pod: &Pod, prefix: &str, pods: usize) -> String {
    if pods > 1 {
        format!("[{}] ", pod.name_any())
    } else {
        prefix.to_owned()
    }
}
