//! The calls to Flyte's cache service.

use std::time::Duration;

use taskaction_api::Timestamp;

use crate::{
    messages::{
        cacheservice::{self as v1, CachedOutput, cached_output::Output, v2},
        timestamp,
    },
    rpc::{RpcError, Service},
    task::FlyteTask,
};

/// One key of the cache, as one action sees it.
#[derive(Clone)]
pub struct Slot {
    pub service: Service,
    pub key: String,
    pub scope: v2::Identifier,
    pub owner: String,
    pub interval: Duration,
}

impl Slot {
    pub async fn get(&self) -> Result<Option<CachedOutput>, RpcError> {
        let base_request = Some(v1::GetCacheRequest {
            key: self.key.clone(),
        });
        let request = v2::GetCacheRequest {
            base_request,
            identifier: Some(self.scope.clone()),
        };
        Ok(self
            .service
            .call::<v1::GetCacheResponse>("Get", &request)
            .await?
            .output)
    }

    pub async fn put(&self, task: &FlyteTask, attempt: i32, overwrite: bool) -> Result<(), RpcError> {
        let names = &task.names;
        let id = task.template.id.clone().unwrap_or_default();
        let provenance = [
            ("task-version", id.version.clone()),
            ("exec-project", names.project.clone()),
            ("exec-domain", names.domain.clone()),
            ("execution-name", names.run.clone()),
            ("exec-node", names.action.clone()),
            ("exec-attempt", attempt.saturating_sub(1).to_string()),
            ("exec-org", String::new()),
        ];
        let metadata = v1::Metadata {
            source_identifier: Some(id),
            key_map: Some(v1::KeyMapMetadata {
                values: provenance.map(|(key, value)| (key.to_owned(), value)).into(),
            }),
            created_at: Some(timestamp(Timestamp::now())),
            last_updated_at: None,
        };
        let output = Some(Output::OutputUri(
            task.directory(attempt).join("outputs.pb").to_string(),
        ));
        let base_request = Some(v1::PutCacheRequest {
            key: self.key.clone(),
            output: Some(CachedOutput {
                output,
                metadata: Some(metadata),
            }),
            overwrite: Some(v1::OverwriteOutput { overwrite }),
        });
        self.service
            .call(
                "Put",
                &v2::PutCacheRequest {
                    base_request,
                    identifier: Some(self.scope.clone()),
                },
            )
            .await
    }

    /// Returns who holds the reservation.
    pub async fn reserve(&self) -> Result<String, RpcError> {
        let key = self.key.clone();
        let owner_id = self.owner.clone();
        let heartbeat_interval = self.interval.try_into().ok();
        let base_request = Some(v1::GetOrExtendReservationRequest {
            key,
            owner_id,
            heartbeat_interval,
        });
        let request = v2::GetOrExtendReservationRequest {
            base_request,
            identifier: Some(self.scope.clone()),
        };
        let reply: v1::GetOrExtendReservationResponse =
            self.service.call("GetOrExtendReservation", &request).await?;
        Ok(reply.reservation.unwrap_or_default().owner_id)
    }

    pub async fn release(&self) -> Result<(), RpcError> {
        let base_request = Some(v1::ReleaseReservationRequest {
            key: self.key.clone(),
            owner_id: self.owner.clone(),
        });
        let request = v2::ReleaseReservationRequest {
            base_request,
            identifier: Some(self.scope.clone()),
        };
        self.service.call("ReleaseReservation", &request).await
    }
}
