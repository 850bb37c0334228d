//! Prints one container's log, through streams that break, and says if any of it may be missing.

use std::{pin::pin, time::Duration};

use futures::{AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, Client, ResourceExt, api::LogParams};
use taskaction_items::line_mark;
use tokio::time::{Instant, sleep};

use super::resume::{Printed, split_off_error};
use crate::{
    Error,
    arguments::LogPart,
    output,
    pods::{container_to_read, statuses},
};

/// A longer line is read and printed in pieces.
const PIECE: u64 = 64 << 10;
/// We give up on a log after this many consecutive streams that failed or brought nothing that was missing.
const TRIES: u32 = 30;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The kubelet skips a whole file if it has rotated twice before we have read on. It rotates at most every 10 s by
/// default, so a reader that has held us up for less than this cannot have caused that.
const SLOW_READER: Duration = Duration::from_secs(5);

pub async fn print_pod(
    client: &Client,
    pod: &Pod,
    follow: bool,
    prefix: &str,
    part: &LogPart,
) -> Result<(), Error> {
    let mut log = Log {
        api: Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default()),
        pod,
        container: part.container.clone().or_else(|| container_to_read(pod)),
        prefix,
        tail: part.tail,
        mark: part.index.map(line_mark).unwrap_or_default(),
        is_line_wanted: true,
        printed: Printed::default(),
        waited_for_reader: Duration::ZERO,
        restarts: None,
    };
    log.print_to_its_end(follow).await?;
    if log.printed.has_gap || (follow && log.waited_for_reader >= SLOW_READER && log.was_rotated().await) {
        return Err(log.incomplete("the kubelet rotated it before all of it had been read"));
    }
    Ok(())
}

struct Log<'a> {
    api: Api<Pod>,
    pod: &'a Pod,
    container: Option<String>,
    prefix: &'a str,
    tail: Option<u32>,
    /// Only the lines that begin with it are printed, without it.
    mark: String,
    is_line_wanted: bool,
    printed: Printed,
    waited_for_reader: Duration,
    /// How often the container had been restarted when the last stream began.
    restarts: Option<i32>,
}

enum ContainerStage {
    Running,
    LinesMissing,
    Complete,
}

impl Log<'_> {
    async fn print_to_its_end(&mut self, follow: bool) -> Result<(), Error> {
        let mut tries = 0;
        let mut is_polling = false;
        loop {
            let before = self.printed.total();
            let why = match self.stream(follow).await {
                Ok(None) => match self.progress().await {
                    Ok(ContainerStage::Complete) => return Ok(()),
                    Ok(ContainerStage::Running) if !follow => return Ok(()),
                    // A proxy has closed an idle stream.
                    Ok(ContainerStage::Running) => {
                        tries = 0;
                        sleep(RETRY_DELAY).await;
                        continue;
                    }
                    Ok(ContainerStage::LinesMissing) => "the stream keeps ending early".to_owned(),
                    Err(error) => Error::from(error).to_string(),
                },
                Ok(Some(of_the_kubelet)) if !follow => return Err(self.incomplete(&of_the_kubelet)),
                // A kubelet that cannot watch the file still sends what it has, so asking again gets further.
                Ok(Some(of_the_kubelet)) if of_the_kubelet.contains("watch") => {
                    if !std::mem::replace(&mut is_polling, true) {
                        output::note(&format!(
                            "warning: the kubelet cannot follow the log, so it is polled: {of_the_kubelet}"
                        ));
                    }
                    sleep(RETRY_DELAY).await;
                    tries = 0;
                    continue;
                }
                Ok(Some(of_the_kubelet)) => of_the_kubelet,
                Err(kube::Error::Api(refusal)) if refusal.reason == "NotFound" => {
                    let name = self.pod.name_any();
                    return Err(Error::Input(format!(
                        "Pod {name} has been deleted, and its log with it"
                    )));
                }
                Err(kube::Error::Api(refusal)) if refusal.code < 500 && refusal.code != 429 => {
                    return Err(kube::Error::Api(refusal).into());
                }
                Err(error) if !follow && before == 0 && self.printed.total() == 0 => return Err(error.into()),
                Err(error) => Error::from(error).to_string(),
            };
            tries = if self.printed.total() > before {
                0
            } else {
                tries + 1
            };
            if tries == TRIES {
                return Err(self.incomplete(&why));
            }
            sleep(RETRY_DELAY * tries.min(1)).await;
        }
    }

    /// Reads one stream to its end, and prints what has not been printed yet. Returns the kubelet's error, if that ended it.
    async fn stream(&mut self, follow: bool) -> Result<Option<String>, kube::Error> {
        let since_time = self.printed.resume(self.tail.is_some());
        let tail_lines = self.tail.filter(|_| since_time.is_none()).map(i64::from);
        let pod = self.current_pod().await?;
        // Only a running container has more to come, and to follow it the kubelet needs a watch on its file.
        let follow = follow && pod.as_ref().is_none_or(|pod| self.is_running(pod));
        let restarts = pod
            .as_ref()
            .and_then(|pod| self.status(pod))
            .map(|status| status.restart_count);
        if std::mem::replace(&mut self.restarts, restarts).map(|earlier| earlier + 1) == restarts {
            self.printed.begin_next_container();
        }
        let params = LogParams {
            follow,
            since_time,
            tail_lines,
            ..self.params()
        };
        let mut stream = pin!(self.api.log_stream(&self.pod.name_any(), &params).await?);
        loop {
            let mut piece = Vec::new();
            let read = (&mut stream).take(PIECE).read_until(b'\n', &mut piece).await;
            if read.map_err(kube::Error::ReadEvents)? == 0 {
                return Ok(None);
            }
            let (log, error) = split_off_error(&piece, self.printed.is_in_a_line());
            let (starts_line, mut new) = self.printed.add(log);
            if starts_line && !new.is_empty() {
                let unmarked = new.strip_prefix(self.mark.as_bytes());
                self.is_line_wanted = unmarked.is_some();
                new = unmarked.unwrap_or_default();
            }
            if self.is_line_wanted && !new.is_empty() {
                let began = Instant::now();
                output::log(&[if starts_line { self.prefix.as_bytes() } else { b"" }, new].concat());
                self.waited_for_reader += began.elapsed();
            }
            if error.is_some() {
                return Ok(error);
            }
        }
    }

    /// A stream that a proxy has cut looks like one that is complete, so the last line is asked for.
    async fn progress(&self) -> Result<ContainerStage, kube::Error> {
        let Some(pod) = self.current_pod().await? else {
            return Ok(ContainerStage::Complete);
        };
        if self.is_running(&pod) {
            return Ok(ContainerStage::Running);
        }
        let wants_nothing = self.tail == Some(0) && self.printed.total() == 0;
        if wants_nothing || self.printed.has_reached(&self.start_of_line(Some(1)).await?) {
            Ok(ContainerStage::Complete)
        } else {
            Ok(ContainerStage::LinesMissing)
        }
    }

    async fn was_rotated(&self) -> bool {
        self.start_of_line(None)
            .await
            .is_ok_and(|first| self.printed.was_rotated(&first))
    }

    /// The start of the line that is this far from the end, or else of the first that the kubelet has.
    async fn start_of_line(&self, tail_lines: Option<i64>) -> Result<Vec<u8>, kube::Error> {
        let params = LogParams {
            tail_lines,
            limit_bytes: Some(64),
            ..self.params()
        };
        let mut start = Vec::new();
        let mut stream = pin!(self.api.log_stream(&self.pod.name_any(), &params).await?);
        stream
            .read_to_end(&mut start)
            .await
            .map_err(kube::Error::ReadEvents)?;
        Ok(start)
    }

    async fn current_pod(&self) -> Result<Option<Pod>, kube::Error> {
        Ok(self
            .api
            .get_opt(&self.pod.name_any())
            .await?
            .filter(|pod| pod.uid() == self.pod.uid()))
    }

    fn status<'a>(&self, pod: &'a Pod) -> Option<&'a ContainerStatus> {
        statuses(pod).find(|status| Some(&status.name) == self.container.as_ref())
    }

    fn is_running(&self, pod: &Pod) -> bool {
        self.status(pod)
            .and_then(|status| status.state.as_ref())
            .is_some_and(|state| state.running.is_some())
    }

    fn incomplete(&self, why: &str) -> Error {
        Error::Cluster(format!("the log of {} is incomplete: {why}", self.pod.name_any()))
    }

    fn params(&self) -> LogParams {
        LogParams {
            container: self.container.clone(),
            timestamps: true,
            ..LogParams::default()
        }
    }
}
