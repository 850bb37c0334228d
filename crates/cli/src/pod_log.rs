//! Prints the logs of an attempt's Pods.

mod resume;

use std::{collections::HashSet, pin::pin, time::Duration};

use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, ResourceExt, api::LogParams};
use kube_runtime::{WatchStreamExt, watcher};
use taskaction_api::PRIMARY_ANNOTATION;
use taskaction_api::{AttemptRecord, TaskAction};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::resume::Printed;
use crate::{Error, arguments::LogPart, output, pods, session::Session};

/// A longer line is read and printed in pieces.
const PIECE: u64 = 64 << 10;
/// We give up on a log after this many consecutive streams that failed or brought nothing that was missing.
const TRIES: u32 = 30;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// With `follow`, it goes on until the containers have ended. That token must be cancelled when the
/// attempt ends, since a Job may create more Pods until then.
pub async fn print(
    session: &Session,
    action: &TaskAction,
    record: &AttemptRecord,
    follow: Option<&CancellationToken>,
    prefix: &str,
    part: &LogPart,
) -> Result<(), Error> {
    let mut pods = pods::of(session, action, record).await?;
    let mut printed = HashSet::new();
    let mut result = Ok(());
    if let Some(ended) = follow.filter(|ended| pods::has_members(action) && !ended.is_cancelled()) {
        let namespace = pods
            .first()
            .and_then(ResourceExt::namespace)
            .or(action.namespace())
            .unwrap_or_default();
        let config = watcher::Config::default().labels(&pods::member_selector(action, record));
        let members = watcher(Api::<Pod>::namespaced(session.client.clone(), &namespace), config);
        let mut members = pin!(members.default_backoff().applied_objects());
        let mut logs = FuturesUnordered::new();
        loop {
            tokio::select! {
                () = ended.cancelled() => break,
                Some(printed) = logs.next() => result = result.and(unless_never_started(printed)),
                Some(Ok(pod)) = members.next() => {
                    if primary_has_started(&pod) && printed.insert(pod.uid()) {
                        let prefix = prefix_for(&pod, prefix, pods.len().max(printed.len()));
                        logs.push(async move { print_pod(session, &pod, true, &prefix, part).await });
                    }
                }
            }
        }
        while let Some(printed) = logs.next().await {
            result = result.and(unless_never_started(printed));
        }
        pods = pods::of(session, action, record).await?;
    }
    if pods.is_empty() && printed.is_empty() {
        return Err(pods::none_found(action, record));
    }
    for pod in pods.iter().filter(|pod| !printed.contains(&pod.uid())) {
        let printed = print_pod(
            session,
            pod,
            follow.is_some(),
            &prefix_for(pod, prefix, pods.len()),
            part,
        )
        .await;
        result = result.and(if pods.len() > 1 {
            unless_never_started(printed)
        } else {
            printed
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

async fn print_pod(
    session: &Session,
    pod: &Pod,
    follow: bool,
    prefix: &str,
    part: &LogPart,
) -> Result<(), Error> {
    let api = Api::<Pod>::namespaced(session.client.clone(), &pod.namespace().unwrap_or_default());
    let log = Log {
        api,
        pod,
        container: part.container.clone().or_else(|| container_to_read(pod)),
        prefix,
        tail: part.tail,
    };
    let mut printed = Printed::default();
    let mut tries = 0;
    loop {
        let before = printed.total();
        let why = match log.stream(&mut printed, follow).await {
            Ok(()) => match log.progress(&printed).await {
                Ok(ContainerStage::Complete) => return Ok(()),
                Ok(ContainerStage::Running) if !follow => return Ok(()),
                // A proxy has closed an idle stream.
                Ok(ContainerStage::Running) => {
                    tries = 0;
                    sleep(RETRY_DELAY).await;
                    continue;
                }
                Ok(ContainerStage::LinesMissing) => {
                    Error::Cluster("the stream keeps ending early".to_owned())
                }
                Err(error) => error.into(),
            },
            Err(kube::Error::Api(refusal)) if refusal.reason == "NotFound" => {
                return Err(Error::Input(format!(
                    "Pod {} has been deleted, and its log with it",
                    pod.name_any()
                )));
            }
            Err(kube::Error::Api(refusal)) if refusal.code < 500 && refusal.code != 429 => {
                return Err(kube::Error::Api(refusal).into());
            }
            Err(error) if !follow && printed.total() == 0 => return Err(error.into()),
            Err(error) => error.into(),
        };
        tries = if printed.total() > before { 0 } else { tries + 1 };
        if tries == TRIES {
            return Err(Error::Cluster(format!(
                "the log of {} is incomplete: {why}",
                pod.name_any()
            )));
        }
        sleep(RETRY_DELAY * tries.min(1)).await;
    }
}

struct Log<'a> {
    api: Api<Pod>,
    pod: &'a Pod,
    container: Option<String>,
    prefix: &'a str,
    tail: Option<u32>,
}

enum ContainerStage {
    Running,
    LinesMissing,
    Complete,
}

impl Log<'_> {
    /// Reads one stream to its end, and prints what has not been printed yet.
    async fn stream(&self, printed: &mut Printed, follow: bool) -> Result<(), kube::Error> {
        let since_time = printed.resume(self.tail.is_some());
        let tail_lines = self.tail.filter(|_| since_time.is_none()).map(i64::from);
        let params = LogParams {
            follow,
            since_time,
            tail_lines,
            ..self.params()
        };
        let mut stream = pin!(self.api.log_stream(&self.pod.name_any(), &params).await?);
        loop {
            let mut piece = Vec::new();
            if (&mut stream)
                .take(PIECE)
                .read_until(b'\n', &mut piece)
                .await
                .map_err(kube::Error::ReadEvents)?
                == 0
            {
                return Ok(());
            }
            let (starts_line, new) = printed.add(&piece);
            if !new.is_empty() {
                output::log(&[if starts_line { self.prefix.as_bytes() } else { b"" }, new].concat());
            }
        }
    }

    /// A stream that a proxy has cut looks like one that is complete, so the last line is asked for.
    async fn progress(&self, printed: &Printed) -> Result<ContainerStage, kube::Error> {
        let name = self.pod.name_any();
        let Some(pod) = self
            .api
            .get_opt(&name)
            .await?
            .filter(|pod| pod.uid() == self.pod.uid())
        else {
            return Ok(ContainerStage::Complete);
        };
        let is_running =
            |status: &ContainerStatus| status.state.as_ref().is_some_and(|state| state.running.is_some());
        if statuses(&pod).any(|status| Some(&status.name) == self.container.as_ref() && is_running(status)) {
            return Ok(ContainerStage::Running);
        }
        if self.tail == Some(0) && printed.total() == 0 {
            return Ok(ContainerStage::Complete);
        }
        let params = LogParams {
            tail_lines: Some(1),
            limit_bytes: Some(64),
            ..self.params()
        };
        let mut last = Vec::new();
        pin!(self.api.log_stream(&name, &params).await?)
            .read_to_end(&mut last)
            .await
            .map_err(kube::Error::ReadEvents)?;
        Ok(if printed.has_reached(&last) {
            ContainerStage::Complete
        } else {
            ContainerStage::LinesMissing
        })
    }

    fn params(&self) -> LogParams {
        LogParams {
            container: self.container.clone(),
            timestamps: true,
            ..LogParams::default()
        }
    }
}

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

fn has_started(status: &ContainerStatus) -> bool {
    [&status.state, &status.last_state]
        .into_iter()
        .flatten()
        .any(|state| state.running.is_some() || state.terminated.is_some())
}

fn primary(pod: &Pod) -> Option<&String> {
    pod.annotations()
        .get(PRIMARY_ANNOTATION)
        .or(Some(&pod.spec.as_ref()?.containers.first()?.name))
}

fn primary_has_started(pod: &Pod) -> bool {
    statuses(pod).any(|status| Some(&status.name) == primary(pod) && has_started(status))
}

/// The primary container or, if that has not started, the init container that it is waiting for.
fn container_to_read(pod: &Pod) -> Option<String> {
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

/// Whether a container that [`print`] would read has started.
pub fn has_log(pod: &Pod) -> bool {
    let container = container_to_read(pod);
    statuses(pod).any(|status| Some(&status.name) == container.as_ref() && has_started(status))
}
