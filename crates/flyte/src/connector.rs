//! Tasks that a connector runs: a gRPC service that starts a job elsewhere, as in BigQuery.
//!
//! A create is not safe to repeat, so the controller announces it in status first, and stores the handle
//! that it returns. Jobs are polled in the background, and a reconcile only reads the latest answer.

mod client;
mod polls;
mod replicas;
mod request;
pub mod routes;

use std::sync::Arc;

use async_trait::async_trait;
use data_encoding::BASE64;
use kube::Client;
use serde::{Deserialize, Serialize};
use taskaction_api::{AttemptRecord, Timestamp};
use taskaction_cluster::Key;
use taskaction_lifecycle::{Cause, CreateOutcome, Failure, Fault, Outcome, Report, Run, State};
use taskaction_plugin::{ExternalJobs, Plugin, Task, Waker, Work};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::{client::Endpoint, polls::Polls, routes::Routes};
use crate::{
    Settings,
    messages::{
        connector::{Phase, Resource},
        core::TaskLog,
    },
    task::FlyteTask,
};

/// The most of a connector's own reference to a job that status has room for.
const REFERENCE_LIMIT: usize = 32 << 10;

pub struct Connectors {
    pub routes: Arc<Routes>,
    pub polls: Polls,
    /// For the Secrets that a task's connection names.
    cluster: Client,
    has_discovered: watch::Receiver<bool>,
    _discovery: AbortOnDropHandle<()>,
}

/// What status stores. It names the endpoint, so that a change of routes cannot send a call to another.
#[derive(Serialize, Deserialize)]
struct Handle {
    endpoint: String,
    job: String,
}

impl Connectors {
    pub fn start(settings: Arc<Settings>, cluster: Client, wake: Waker, earlier: Option<&Self>) -> Self {
        let interval = settings.files.plugins.connectors.poll_interval();
        let polls = Polls::new(wake, interval, earlier.map(|it| &it.polls));
        let routes = Arc::new(Routes::new(settings));
        let (done, has_discovered) = watch::channel(false);
        let discovery = AbortOnDropHandle::new(tokio::spawn(routes.clone().keep_discovering(done)));
        Self {
            routes,
            polls,
            cluster,
            has_discovered,
            _discovery: discovery,
        }
    }

    /// Waits until every connector has been asked once which task types it takes.
    pub async fn discovered(&self) {
        let _ = self.has_discovered.clone().wait_for(|is_done| *is_done).await;
    }

    /// Where the logs of an attempt are, as far as its connector has said.
    pub fn links(&self, action: &Key, record: &AttemptRecord) -> Vec<TaskLog> {
        record
            .handle
            .as_ref()
            .map(|handle| self.polls.links(action, handle))
            .unwrap_or_default()
    }

    fn open(&self, handle: &str) -> Result<(Arc<Endpoint>, Vec<u8>), Fault> {
        let unusable = |why: String| {
            Fault::system(
                Cause::Connector,
                format!("the job's handle in status cannot be used: {why}"),
            )
        };
        let Handle { endpoint, job } =
            serde_json::from_str(handle).map_err(|error| unusable(error.to_string()))?;
        let job = BASE64
            .decode(job.as_bytes())
            .map_err(|error| unusable(error.to_string()))?;
        Ok((
            self.routes.at(&endpoint).ok_or_else(|| {
                unusable(format!("the connector {endpoint} is no longer in Flyte's config"))
            })?,
            job,
        ))
    }
}

fn flyte_task(task: &Task) -> Result<Arc<FlyteTask>, Fault> {
    task.work
        .custom::<FlyteTask>()
        .ok_or_else(|| Fault::invalid_spec("not a connector's task"))
}

fn submitted() -> State {
    State::Queued {
        cause: None,
        message: "the job was submitted to its connector".to_owned(),
    }
}

#[async_trait]
impl Plugin for Connectors {
    fn name(&self) -> &'static str {
        "connector"
    }

    fn accepts(&self, work: &Work) -> bool {
        work.custom::<FlyteTask>().is_some()
    }

    fn external_jobs(&self, _: &Task) -> Option<&dyn ExternalJobs> {
        Some(self)
    }

    fn precheck(&self, task: &Task, _: &Run) -> Result<(), Fault> {
        self.routes.endpoint_for(&*flyte_task(task)?).map(drop)
    }

    async fn launch(&self, task: &Task, run: &Run) -> Result<Report, Fault> {
        let task = flyte_task(task)?;
        let endpoint = self
            .routes
            .endpoint_for(&task)
            .map_err(Fault::with_nothing_created)?;
        let request = request::create(&task, run.attempt, &self.cluster)
            .await
            .map_err(Fault::with_nothing_created)?;
        let job = endpoint.create(request).await?;
        if job.len() > REFERENCE_LIMIT {
            let too_long = format!(
                "its reference to the job is longer than the limit of {} KiB",
                REFERENCE_LIMIT >> 10
            );
            return Err(Fault {
                create_outcome: CreateOutcome::Unknown,
                ..Fault::system(Cause::Connector, too_long)
            });
        }
        let handle = Handle {
            endpoint: endpoint.address().to_owned(),
            job: BASE64.encode(&job),
        };
        let handle = Some(serde_json::json!(handle).to_string());
        Ok(Report {
            handle,
            recheck_after: Some(std::time::Duration::ZERO),
            ..Report::new(submitted())
        })
    }

    async fn observe(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        let Some(handle) = &run.handle else {
            return Ok(None);
        };
        let flyte = flyte_task(task)?;
        let (endpoint, job) = self.open(handle)?;
        let cluster = self.cluster.clone();
        let attempt = run.attempt;
        let (latest, next_in) = self.polls.latest(&task.action.key(), handle, async move {
            let _turn = endpoint.turn_to_poll().await;
            let mut resource = endpoint
                .get(request::about(&flyte, attempt, job, &cluster).await?)
                .await?;
            if let Some(outputs) = resource
                .outputs
                .take()
                .filter(|it| resource.phase() == Phase::Succeeded && !it.is_empty())
            {
                flyte
                    .storage
                    .write(&flyte.directory(attempt).join("outputs.pb"), outputs)
                    .await?;
            }
            Ok(resource)
        });
        let state = match latest.transpose()? {
            Some(resource) => state_of(&resource, run.started_at)?,
            None => run
                .started_at
                .map_or_else(submitted, |since| State::Running { since }),
        };
        Ok(Some(Report {
            recheck_after: next_in,
            ..Report::new(state)
        }))
    }
}

#[async_trait]
impl ExternalJobs for Connectors {
    fn service(&self, task: &Task) -> Option<String> {
        let endpoint = self.routes.endpoint_for(&*flyte_task(task).ok()?).ok()?;
        Some(format!("the connector {}", endpoint.address()))
    }

    async fn cancel(&self, task: &Task, handle: &str) -> Result<(), Fault> {
        let flyte = flyte_task(task)?;
        let (endpoint, job) = self.open(handle)?;
        let request = request::about(&flyte, 1, job, &self.cluster).await?;
        let Err(refusal) = endpoint.delete(request.clone()).await else {
            return Ok(());
        };
        // Some services refuse to cancel a job that has ended.
        let has_ended = self.polls.has_ended(&task.action.key(), handle)
            || endpoint.get(request).await.is_ok_and(|job| job.has_ended());
        if has_ended { Ok(()) } else { Err(refusal) }
    }
}

fn state_of(resource: &Resource, started_at: Option<Timestamp>) -> Result<State, Fault> {
    let now = Timestamp::now();
    let phase = resource.phase();
    let or = |usual: &str| {
        if resource.message.is_empty() {
            usual.to_owned()
        } else {
            resource.message.clone()
        }
    };
    let failed = |retryable, usual| {
        State::ended(
            now,
            Outcome::Failed(Failure {
                retryable,
                ..Failure::task("TaskFailedWithError", or(usual))
            }),
        )
    };
    Ok(match phase {
        Phase::Succeeded => State::ended(now, Outcome::Succeeded),
        Phase::Failed => failed(false, "the job failed"),
        Phase::Aborted => failed(false, "the job was aborted where it ran"),
        Phase::RetryableFailed => failed(true, "the job failed"),
        Phase::Running => State::Running {
            since: started_at.unwrap_or(now),
        },
        Phase::Queued | Phase::WaitingForResources => State::Queued {
            cause: None,
            message: or("the job is queued"),
        },
        Phase::Initializing => State::Initializing {
            message: or("the job is starting"),
        },
        Phase::Undefined => {
            return Err(Fault::system(
                Cause::Connector,
                "the connector gave the job no phase",
            ));
        }
    })
}
