//! Clients that reload their credentials as needed, and put a timeout on every request.

mod login;
mod refusal;
mod response_time;
mod session;
mod tls;
mod transport;

use std::{sync::Arc, time::Duration};

use http::{Method, Request, StatusCode};
use kube::{Client, client::Body};
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::time::{Instant, timeout};
use tower::BoxError;

pub use self::response_time::ResponseTime;
use self::session::{Answer, Session};
use crate::{Credentials, Fence, KubeconfigError, Outage, RequestError, outage::OutageDetector};

/// How long loaded credentials are used before their source is read again.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Requests by `verb` and `code`.
pub type RequestMetrics = Family<[(&'static str, String); 2], Counter>;

#[derive(Clone)]
pub struct ConnectionOptions {
    pub user_agent: &'static str,
    /// The limit on a whole request. For a watch or a followed log, it ends when the response begins.
    pub timeout: Duration,
    /// The most bytes of a response that is not read as a stream.
    pub response_limit: usize,
    pub metrics: RequestMetrics,
    pub response_time: ResponseTime,
}

/// One cluster. It can be made before the cluster or its kubeconfig exists: until they do, each
/// request fails with the reason.
#[derive(Clone)]
pub struct Connection(Arc<Endpoint>);

type Loader = dyn Fn() -> Result<Credentials, KubeconfigError> + Send + Sync;

struct Endpoint {
    load: Box<Loader>,
    options: ConnectionOptions,
    outages: OutageDetector,
    /// The result of the last load, and when that ended.
    session: tokio::sync::Mutex<Option<(Loaded, Instant)>>,
}

type Loaded = Result<Arc<Session>, KubeconfigError>;

impl Connection {
    pub fn new(
        load: impl Fn() -> Result<Credentials, KubeconfigError> + Send + Sync + 'static,
        options: ConnectionOptions,
    ) -> Self {
        Self(Arc::new(Endpoint {
            load: Box::new(load),
            options,
            outages: OutageDetector::default(),
            session: tokio::sync::Mutex::default(),
        }))
    }

    /// A client that only lists and watches while `fence`, if there is one, is closed.
    pub fn client(&self, fence: Option<Fence>) -> Client {
        self.new_client(fence, false)
    }

    /// Like [`Self::client`], but during an outage its requests fail at once, while a probe looks
    /// for the end of it. Watches always go out.
    pub fn guarded_client(&self, fence: Option<Fence>) -> Client {
        self.new_client(fence, true)
    }

    fn new_client(&self, fence: Option<Fence>, is_guarded: bool) -> Client {
        let connection = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let connection = connection.clone();
            let fence = fence.clone();
            async move {
                let outage = (is_guarded && !is_watch(&request))
                    .then(|| connection.outage())
                    .flatten();
                match outage {
                    Some(outage) => Err(RequestError::Skipped(outage).into()),
                    None => connection
                        .0
                        .call(request, fence.as_ref())
                        .await
                        .map_err(BoxError::from),
                }
            }
        });
        Client::new(service, "default")
    }

    /// Loads the credentials now, which runs an exec plugin if there is one. Otherwise the first request does.
    pub async fn log_in(&self) -> Result<(), KubeconfigError> {
        self.0.session().await.map(drop)
    }

    /// Whether recent requests show the cluster to be down or stalled. If so, this also sends a probe
    /// in the background every few seconds.
    pub fn outage(&self) -> Option<Outage> {
        let outage = self.0.outages.outage()?;
        if self.0.outages.claim_probe() {
            let client = self.client(None);
            tokio::spawn(async move { client.apiserver_version().await });
        }
        Some(outage)
    }
}

impl Endpoint {
    async fn call(&self, request: Request<Body>, fence: Option<&Fence>) -> Result<Answer, RequestError> {
        let verb = verb(&request);
        let (in_flight, began) = (self.outages.begin(), Instant::now());
        let answer = self.send(request, fence).await;
        match &answer {
            Ok(_) => {
                in_flight.answered();
                self.options.response_time.add(began.elapsed());
            }
            Err(error @ (RequestError::Unreachable { .. } | RequestError::Timeout(_))) => {
                in_flight.unanswered(error.to_string());
            }
            // The request was never sent, so it says nothing about the cluster.
            Err(_) => drop(in_flight),
        }
        let code = answer.as_ref().map_or("none".to_owned(), |response| {
            response.status().as_str().to_owned()
        });
        self.options
            .metrics
            .get_or_create(&[("verb", verb.to_owned()), ("code", code)])
            .inc();
        answer
    }

    /// A 401 means that nothing happened, so the request is safe to repeat with fresh credentials.
    async fn send(&self, request: Request<Body>, fence: Option<&Fence>) -> Result<Answer, RequestError> {
        let (head, body) = request.into_parts();
        let spare = body
            .try_clone()
            .map(|body| Request::from_parts(head.clone(), body));
        // A login has a time limit of its own, since it may wait for a person.
        let limit = self.options.timeout;
        let timed_out = |_| RequestError::Timeout(limit);
        let session = self.session().await?;
        let response = timeout(limit, session.send(Request::from_parts(head, body), fence))
            .await
            .map_err(timed_out)??;
        if let (StatusCode::UNAUTHORIZED, Some(spare)) = (response.status(), spare) {
            session.reject();
            let renewed = self.session().await?;
            return timeout(limit, renewed.send(spare, fence))
                .await
                .map_err(timed_out)?;
        }
        Ok(response)
    }

    async fn session(&self) -> Loaded {
        let mut slot = self.session.lock().await;
        let usable = slot
            .as_ref()
            .and_then(|(loaded, _)| loaded.clone().ok())
            .filter(|session| !session.needs_renewal());
        // A failure is remembered too, or each request that has waited for a hung login would repeat it.
        if let Some((loaded, at)) = slot.as_ref()
            && at.elapsed() < RELOAD_INTERVAL
            && (loaded.is_err() || usable.is_some())
        {
            return loaded.clone();
        }
        let loaded = match ((self.load)().and_then(Credentials::with_current_token), usable) {
            (Ok(credentials), Some(session)) if session.credentials.same_as(&credentials) => Ok(session),
            (Ok(credentials), _) => Session::open(credentials, &self.options).await.map(Arc::new),
            // A file that cannot be read just now, as when we are out of file descriptors, has not changed.
            (Err(KubeconfigError::Unreadable { .. }), Some(session)) if session.credentials.is_from_disk => {
                Ok(session)
            }
            (Err(error), _) => Err(error),
        };
        *slot = Some((loaded.clone(), Instant::now()));
        loaded
    }
}

fn verb(request: &Request<Body>) -> &'static str {
    match *request.method() {
        Method::GET if is_watch(request) => "watch",
        Method::GET => "get",
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => "other",
    }
}

/// Marks a request whose response is read as it arrives, and not all at once.
#[derive(Clone)]
pub(crate) struct Streamed;

/// Whether the response may be too long to hold in memory, or may never end.
fn is_stream(request: &Request<Body>) -> bool {
    let steps: Vec<_> = request.uri().path().split('/').collect();
    let is_log = matches!(steps[..], [.., "namespaces", _, "pods", _, "log"]);
    is_log || is_watch(request) || request.extensions().get::<Streamed>().is_some()
}

pub(crate) fn is_watch(request: &Request<Body>) -> bool {
    request
        .uri()
        .query()
        .is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_and_watches_are_streamed_and_single_objects_are_not() {
        for (uri, expected) in [
            ("/api/v1/namespaces/a/pods/b/log?timestamps=true", true),
            ("/api/v1/namespaces/a/pods/b/log?follow=true", true),
            ("/api/v1/pods?watch=true", true),
            ("/api/v1/namespaces/a/pods/log", false),
            ("/apis/flyte.org/v1/namespaces/pods/taskactions/log", false),
        ] {
            assert_eq!(
                is_stream(&Request::get(uri).body(Body::empty()).unwrap()),
                expected,
                "{uri}"
            );
        }
    }
}
