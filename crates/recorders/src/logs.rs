//! Copies the logs of one Pod into the archive.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use futures::{AsyncBufReadExt, future::join_all};
use k8s_openapi::api::core::v1::Pod as PodKind;
use kube::{Api, Client, api::LogParams};
use taskaction_archive::{Archive, Error, layout::LogFolder};
use taskaction_lifecycle::{Container, Pod};
use taskaction_record::{Log, LogState};
use tokio::time::timeout;

use crate::capped_log::CappedLog;

pub struct PodLogs {
    pub client: Client,
    pub folder: LogFolder,
    pub workload: String,
    pub pod: Pod,
    /// For each container.
    pub limit: usize,
}

/// One container's log, as far as it could be read.
pub struct ReadLog {
    log: Log,
    content: Bytes,
    /// Another try might get more.
    pub may_improve: bool,
}

/// The containers that can have a log.
pub fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.containers
        .iter()
        .filter(|container| !container.id.is_empty() && container.started_at.is_some())
}

impl PodLogs {
    /// Containers that still run are followed until they end, all at once, since their logs may go in that moment.
    pub async fn read(&self, patience: Duration) -> Vec<ReadLog> {
        join_all(containers(&self.pod).map(|container| self.read_container(container, patience))).await
    }

    async fn read_container(&self, container: &Container, patience: Duration) -> ReadLog {
        let mut log = CappedLog::new(self.limit);
        let streamed = timeout(patience, self.stream(container, &mut log)).await;
        let (state, content) = log.finish(
            matches!(streamed, Ok(Ok(()))),
            container.started_at.unwrap_or_default(),
        );
        let may_improve = match &streamed {
            Ok(Err(kube::Error::Api(refusal))) => refusal.code >= 500 || refusal.code == 429,
            Ok(Err(_)) => !self.pod.is_deleting || state == LogState::Lost,
            _ => false,
        };
        if let Ok(Err(error)) = streamed {
            tracing::info!(pod = %self.pod.key, error = taskaction_cluster::describe(&error), "cannot read a log");
        }
        let log = Log {
            pod: self.pod.key.name.to_string(),
            container: container.name.clone(),
            state,
        };
        ReadLog {
            log,
            content: content.into(),
            may_improve,
        }
    }

    async fn stream(&self, container: &Container, log: &mut CappedLog) -> Result<(), kube::Error> {
        let params = LogParams {
            container: Some(container.name.clone()),
            follow: container.finished_at.is_none(),
            timestamps: true,
            ..LogParams::default()
        };
        let pods = Api::<PodKind>::namespaced(self.client.clone(), &self.pod.key.namespace);
        let mut stream = pin!(pods.log_stream(&self.pod.key.name, &params).await?);
        loop {
            let bytes = stream.fill_buf().await.map_err(kube::Error::ReadEvents)?;
            if bytes.is_empty() {
                return Ok(());
            }
            log.add(bytes);
            let length = bytes.len();
            stream.consume_unpin(length);
        }
    }

    /// The names of the containers whose logs the archive has, as from a former leader.
    pub async fn stored(&self, archive: &Archive) -> Result<Vec<String>, Error> {
        let logs = archive
            .logs(&self.folder.of_pod(&self.workload, &self.pod.key.name))
            .await?;
        Ok(logs.into_iter().map(|stored| stored.log.container).collect())
    }

    /// The first copy of each stands, since a later one can only have less.
    pub async fn store(&self, archive: &Archive, copies: &[ReadLog]) -> Result<(), Error> {
        let stored = self.stored(archive).await?;
        for ReadLog { log, content, .. } in copies.iter().filter(|copy| !stored.contains(&copy.log.container))
        {
            archive
                .put_log(&self.folder, &self.workload, log, content.clone())
                .await?;
        }
        Ok(())
    }
}
