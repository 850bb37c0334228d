//! Flyte's cache of task outputs, and its reservations for tasks that must not run side by side.

pub mod key;
mod slot;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use taskaction_api::Timestamp;
use taskaction_lifecycle::{Cause, Fault, after};
use tokio_util::task::AbortOnDropHandle;

use self::slot::Slot;
use crate::{
    messages::{
        cacheservice::{CachedOutput, cached_output::Output, v2},
        core::{CatalogCacheStatus, LiteralMap},
        positive,
    },
    rpc::Service,
    storage::Content,
    task::{FlyteTask, bad_task},
    uri::Uri,
};

pub struct Cache {
    service: Service,
    /// The cache state of each active action, by its UID. After a restart it is derived again from the spec.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

struct Session {
    slot: Slot,
    status: Mutex<CatalogCacheStatus>,
    /// The task that renews our reservation. It runs as long as we hold that, also between retries.
    heartbeat: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Cache {
    pub fn new(url: &str) -> Self {
        Self {
            service: Service::new(url, "flyteidl2.cacheservice.v2.CacheService"),
            sessions: Mutex::default(),
        }
    }

    /// Whether the outputs were found and are in place. If not, the task may run, unless the error
    /// says to wait for another that is running it.
    pub async fn satisfy(&self, task: &FlyteTask, attempt: i32) -> Result<bool, Fault> {
        let session = self.session(task).await?;
        if session.restore(task, attempt).await? {
            return Ok(true);
        }
        if !task.options.cache_serializable {
            return Ok(false);
        }
        let holder = session.slot.reserve().await;
        let wait = |message| Fault::wait(Cause::Cache, session.slot.interval, message);
        // An upgrade of Flyte takes the service away for minutes.
        let holder = holder.map_err(|error| wait(format!("cannot reserve the cache key: {error}")))?;
        if holder != session.slot.owner {
            *session.status.lock() = CatalogCacheStatus::CacheMiss;
            return Err(wait(format!("waiting for {holder} to fill the cache")));
        }
        *session.status.lock() = CatalogCacheStatus::CacheDisabled;
        session.keep_reservation();
        // The last holder may have finished between the lookup and now.
        session.restore(task, attempt).await
    }

    /// Keeps the reservation of a task that is running. The task goes on even if the reservation is lost.
    pub async fn keep_reservation(&self, task: &FlyteTask) {
        if task.options.cache_serializable
            && let Ok(session) = self.session(task).await
        {
            session.keep_reservation();
        }
    }

    /// Offers a successful attempt's outputs. A failure here never fails the task.
    pub async fn store(&self, task: &FlyteTask, attempt: i32) {
        let Ok(session) = self.session(task).await else {
            return;
        };
        let mut stored = session.slot.put(task, attempt, false).await;
        if stored.as_ref().is_err_and(|error| error.code == "already_exists") {
            // Another run has stored its outputs first. We keep its entry, unless that cannot be used.
            stored = match session.usable_entry(task).await {
                Ok(None) => session.slot.put(task, attempt, true).await,
                Ok(Some(_)) | Err(_) => Ok(()),
            };
        }
        *session.status.lock() = match stored {
            Ok(()) => CatalogCacheStatus::CachePopulated,
            Err(error) => {
                tracing::warn!(error = error.to_string(), "cannot write to Flyte's cache");
                CatalogCacheStatus::CachePutFailure
            }
        };
    }

    pub fn status(&self, action_uid: &str) -> Option<CatalogCacheStatus> {
        self.sessions
            .lock()
            .get(action_uid)
            .map(|session| *session.status.lock())
    }

    /// If the release fails, other runs only wait longer, since the reservation expires by itself.
    pub fn end(&self, action_uid: &str) {
        let session = self.sessions.lock().remove(action_uid);
        if let Some(session) = session.filter(|session| session.heartbeat.lock().take().is_some()) {
            tokio::spawn(async move { session.slot.release().await });
        }
    }

    async fn session(&self, task: &FlyteTask) -> Result<Arc<Session>, Fault> {
        if let Some(session) = self.sessions.lock().get(&task.action.uid) {
            return Ok(session.clone());
        }
        let inputs = if task.input_variables().is_empty() {
            LiteralMap::default()
        } else {
            task.inputs().await?
        };
        let key = key::compute(&task.template, inputs, &task.cache_key);
        let id = task.template.id.clone().unwrap_or_default();
        let slot = Slot {
            service: self.service.clone(),
            key: key.map_err(|problem| bad_task(format!("cannot compute the cache key: {problem}")))?,
            scope: v2::Identifier {
                org: id.org,
                project: id.project,
                domain: id.domain,
            },
            owner: format!("{}/{}", task.action.namespace, task.action.name),
            interval: task.settings.heartbeat(),
        };
        let session = Arc::new(Session {
            slot,
            status: Mutex::default(),
            heartbeat: Mutex::default(),
        });
        self.sessions
            .lock()
            .insert(task.action.uid.clone(), session.clone());
        Ok(session)
    }
}

impl Session {
    async fn restore(&self, task: &FlyteTask, attempt: i32) -> Result<bool, Fault> {
        let Some(source) = self.usable_entry(task).await? else {
            return Ok(false);
        };
        let Content::Bytes(outputs) = task.storage.read(&source).await? else {
            return Ok(false);
        };
        task.storage
            .write(&task.directory(attempt).join("outputs.pb"), outputs)
            .await?;
        *self.status.lock() = CatalogCacheStatus::CacheHit;
        Ok(true)
    }

    /// A cache that cannot be asked counts as a miss.
    async fn usable_entry(&self, task: &FlyteTask) -> Result<Option<Uri>, Fault> {
        let entry = self.slot.get().await.inspect_err(|error| {
            if error.code != "not_found" {
                tracing::warn!(error = error.to_string(), "cannot read Flyte's cache");
            }
        });
        let Ok(Some(CachedOutput {
            output: Some(Output::OutputUri(uri)),
            metadata,
        })) = entry
        else {
            return Ok(None);
        };
        let max_age = positive(task.options.cache_max_age).or(task
            .settings
            .files
            .plugins
            .catalog_cache
            .max_cache_age
            .positive());
        let written = metadata
            .and_then(|it| it.last_updated_at.or(it.created_at))
            .and_then(|at| Timestamp::new(at.seconds, at.nanos).ok());
        let expired =
            max_age.is_some_and(|age| written.is_none_or(|written| after(written, age) < Timestamp::now()));
        match uri
            .parse()
            .ok()
            .filter(|uri| !expired && task.storage.allows(uri).is_ok())
        {
            Some(uri) if task.storage.exists(&uri).await? => Ok(Some(uri)),
            _ => Ok(None),
        }
    }

    fn keep_reservation(&self) {
        self.heartbeat.lock().get_or_insert_with(|| {
            let slot = self.slot.clone();
            AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    if let Err(error) = slot.reserve().await {
                        tracing::warn!(error = error.to_string(), "cannot extend a cache reservation");
                    }
                    tokio::time::sleep(slot.interval).await;
                }
            }))
        });
    }
}
