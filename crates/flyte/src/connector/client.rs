//! The calls to one connector, the limits on them, and what their errors mean.

use std::{error::Error, time::Duration};

use parking_lot::Mutex;
use prost::Message;
use taskaction_api::text;
use taskaction_lifecycle::{Cause, CreateOutcome, Fault, Verdict};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until, timeout},
};
use tonic::{Code, Status, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

use super::replicas::Replicas;
use crate::messages::connector::{
    Category, Connection, CreateRequest, CreateResponse, GetResponse, JobRequest, ListResponse, Resource,
};
use crate::settings::Deployment;

const REPLY_LIMIT: usize = 10 << 20;

pub struct Endpoint {
    pub settings: Deployment,
    replicas: Replicas,
    polls: Semaphore,
    between_polls: Duration,
    next_poll: Mutex<Instant>,
}

impl Endpoint {
    /// It connects at the first call.
    pub fn new(settings: Deployment, is_insecure: bool, (workers, between_polls): (usize, Duration)) -> Self {
        Self {
            replicas: Replicas::new(&settings.endpoint, is_insecure),
            polls: Semaphore::new(workers),
            between_polls,
            next_poll: Mutex::new(Instant::now()),
            settings,
        }
    }

    pub fn address(&self) -> &str {
        &self.settings.endpoint
    }

    pub async fn turn_to_poll(&self) -> Option<SemaphorePermit<'_>> {
        let permit = self.polls.acquire().await.ok();
        let due = {
            let mut next = self.next_poll.lock();
            let due = Instant::now().max(*next);
            *next = due + self.between_polls;
            due
        };
        sleep_until(due).await;
        permit
    }

    pub async fn categories(&self) -> Result<Vec<Category>, Fault> {
        let listed: ListResponse = self
            .call("ListConnectors", ())
            .await
            .1
            .map_err(|status| self.outage(&status, None))?;
        Ok(listed
            .connectors
            .into_iter()
            .flat_map(|connector| connector.categories)
            .collect())
    }

    /// Returns the connector's reference to the job.
    pub async fn create(&self, request: CreateRequest) -> Result<Vec<u8>, Fault> {
        // An outage that shows in this call cannot have hidden a job. One that showed in the create could.
        let replica = match self.call::<ListResponse>("ListConnectors", ()).await {
            (Some(replica), Ok(_)) => replica,
            (Some(replica), Err(status)) if status.code() == Code::Unimplemented => replica,
            (_, listed) => {
                let status = listed.err().unwrap_or_else(|| Status::unavailable(""));
                return Err(self.outage(&status, None).with_nothing_created());
            }
        };
        let connection = request.connection.clone();
        let created = self
            .call_one::<CreateResponse>(replica, "CreateTask", request)
            .await;
        created
            .map(|created| created.resource_meta)
            .map_err(|status| verdict_on_create(&status, self.outage(&status, connection.as_ref())))
    }

    pub async fn get(&self, request: JobRequest) -> Result<Resource, Fault> {
        let connection = request.connection.clone();
        let answer = self.call::<GetResponse>("GetTask", request).await.1;
        let mut resource = answer
            .map_err(|status| self.outage(&status, connection.as_ref()))?
            .resource
            .unwrap_or_default();
        resource.message = text::capped(&without_secrets(&resource.message, connection.as_ref()), 8192);
        resource.log_links.truncate(16);
        resource
            .log_links
            .iter_mut()
            .for_each(|link| link.uri = without_secrets(&link.uri, connection.as_ref()));
        Ok(resource)
    }

    pub async fn delete(&self, request: JobRequest) -> Result<(), Fault> {
        let connection = request.connection.clone();
        self.call("DeleteTask", request)
            .await
            .1
            .map_err(|status| self.outage(&status, connection.as_ref()))
    }

    /// For a call that is safe to repeat: the first replica that can be reached, and its answer.
    async fn call<Reply: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + Clone + 'static,
    ) -> (Option<Channel>, Result<Reply, Status>) {
        let (replicas, mut problem) = match self.replicas.in_turn().await {
            Ok(replicas) => (replicas, Status::unavailable("its name has no address")),
            Err(problem) => (Vec::new(), Status::unavailable(problem)),
        };
        for replica in replicas {
            match self.call_one(replica.clone(), method, request.clone()).await {
                Err(status) if status.code() == Code::Unavailable => problem = status,
                answer => return (Some(replica), answer),
            }
        }
        (None, Err(problem))
    }

    async fn call_one<Reply: Message + Default + 'static>(
        &self,
        replica: Channel,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<Reply, Status> {
        let service = if method == "ListConnectors" {
            "ConnectorMetadataService"
        } else {
            "AsyncConnectorService"
        };
        let mut grpc = Grpc::new(replica).max_decoding_message_size(REPLY_LIMIT);
        let path = format!("/flyteidl2.connector.{service}/{method}")
            .parse()
            .map_err(|_| Status::unimplemented(method))?;
        let call = async {
            grpc.ready()
                .await
                .map_err(|error| Status::unavailable(text::error_chain(&error)))?;
            Ok(grpc
                .unary(tonic::Request::new(request), path, ProstCodec::default())
                .await?
                .into_inner())
        };
        let limit = self.settings.timeout(method);
        timeout(limit, call).await.unwrap_or_else(|_| {
            Err(Status::deadline_exceeded(format!(
                "no answer to {method} within {limit:?}"
            )))
        })
    }

    fn outage(&self, status: &Status, connection: Option<&Connection>) -> Fault {
        let words = status
            .source()
            .map_or(status.message().to_owned(), text::error_chain);
        Fault::system(
            Cause::Connector,
            format!(
                "the connector {}: {}",
                self.address(),
                without_secrets(&words, connection)
            ),
        )
    }
}

/// The SDK's server answers `INTERNAL` for whatever a connector raises, so that too is a refusal.
fn verdict_on_create(status: &Status, fault: Fault) -> Fault {
    let is_unanswered = matches!(
        status.code(),
        Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled
    );
    let (verdict, cause) = match status.code() {
        // An error with a source comes from the transport, and not from the connector.
        _ if is_unanswered || status.source().is_some() => {
            return Fault {
                create_outcome: CreateOutcome::Unknown,
                ..fault
            };
        }
        // gRPC has the same code for a message above its size limit, 4 MiB by default, which no wait would change.
        Code::ResourceExhausted if status.message().contains("larger than max") => {
            let message =
                format!("{fault}; the task and its inputs exceed the connector's limit on a gRPC message");
            return Fault::new(Verdict::Invalid, Cause::Code("ConnectorRefused"), message)
                .with_nothing_created();
        }
        Code::ResourceExhausted => (Verdict::Wait, Cause::Throttled),
        _ => (Verdict::Invalid, Cause::Code("ConnectorRefused")),
    };
    Fault {
        verdict,
        cause,
        ..fault.with_nothing_created()
    }
}

/// A connector may quote what it was given.
fn without_secrets(words: &str, connection: Option<&Connection>) -> String {
    let secrets = connection
        .iter()
        .flat_map(|connection| connection.secrets.values())
        .map(|secret| secret.trim());
    secrets
        .filter(|secret| !secret.is_empty())
        .fold(words.to_owned(), |words, secret| {
            words.replace(secret, "[secret]")
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_of_the_connectors_own_proves_that_no_job_exists() {
        let broken = Status::from_error(Box::new(std::io::Error::other("connection reset")));
        for (status, verdict, create_outcome) in [
            (
                Status::internal("no such table"),
                Verdict::Invalid,
                CreateOutcome::NotCreated,
            ),
            (
                Status::not_found("no connector for it"),
                Verdict::Invalid,
                CreateOutcome::NotCreated,
            ),
            (
                Status::resource_exhausted("slow down"),
                Verdict::Wait,
                CreateOutcome::NotCreated,
            ),
            (
                Status::resource_exhausted("SERVER: Received message larger than max (5243000 vs. 4194304)"),
                Verdict::Invalid,
                CreateOutcome::NotCreated,
            ),
            (
                Status::unavailable("upstream reset"),
                Verdict::System,
                CreateOutcome::Unknown,
            ),
            (
                Status::deadline_exceeded(""),
                Verdict::System,
                CreateOutcome::Unknown,
            ),
            (broken, Verdict::System, CreateOutcome::Unknown),
        ] {
            let fault = verdict_on_create(&status, Fault::system(Cause::Connector, ""));
            assert_eq!(
                (fault.verdict, fault.create_outcome),
                (verdict, create_outcome),
                "{status}"
            );
        }
    }
}
