//! Clients that outlive their credentials, and put a deadline on every request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{HeaderValue, Method, Request, Response, StatusCode, header::USER_AGENT};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client,
    client::{AuthError, Body},
};
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use taskaction_api::duration;
use tokio::time::{Instant, timeout};
use tower::BoxError;

use crate::{Credentials, KubeconfigError, Outage, breaker::Breaker, describe};

/// How long loaded credentials are used before their source is read again.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Requests by `verb` and `code`.
pub type RequestMetrics = Family<[(&'static str, String); 2], Counter>;

#[derive(Clone)]
pub struct ConnectionOptions {
    pub user_agent: &'static str,
    /// For a whole request, or until a stream begins.
    pub timeout: Duration,
    pub metrics: RequestMetrics,
}

/// Lets requests start only until a time that its holder keeps moving.
#[derive(Clone)]
pub struct Fence(Arc<Mutex<Instant>>);

impl Fence {
    pub(crate) fn closed() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) fn open_until(&self, deadline: Instant) {
        *self.0.lock() = deadline;
    }

    pub(crate) fn deadline(&self) -> Instant {
        *self.0.lock()
    }
}

/// Why a request got no answer. A [`kube::Error`] may wrap one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("unreachable: {server}: {why}")]
    Unreachable { server: String, why: String, connected: bool },
    #[error("unreachable: no answer within {}", duration::format(*.0))]
    Timeout(Duration),
    #[error("not sent: this replica no longer holds the lease")]
    Fenced,
    #[error(transparent)]
    Skipped(Outage),
}

impl RequestError {
    pub fn within(error: &kube::Error) -> Option<&Self> {
        let kube::Error::Service(cause) = error else { return None };
        cause.downcast_ref()
    }

    pub fn may_have_arrived(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::Unreachable { connected: true, .. })
    }
}

/// One cluster. It can be made before the cluster or its kubeconfig exists: until they do, each
/// request fails with the reason.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

type Loader = dyn Fn() -> Result<Credentials, KubeconfigError> + Send + Sync;

struct Shared {
    load: Box<Loader>,
    options: ConnectionOptions,
    breaker: Breaker,
    session: tokio::sync::Mutex<Option<(Arc<Session>, Instant)>>,
}

struct Session {
    client: Client,
    server: String,
    credentials: Credentials,
    rejected: AtomicBool,
}

impl Connection {
    pub fn new(
        load: impl Fn() -> Result<Credentials, KubeconfigError> + Send + Sync + 'static,
        options: ConnectionOptions,
    ) -> Self {
        Self(Arc::new(Shared {
            load: Box::new(load),
            options,
            breaker: Breaker::default(),
            session: tokio::sync::Mutex::default(),
        }))
    }

    /// A client that starts no request once `fence`, if there is one, has closed.
    pub fn client(&self, fence: Option<Fence>) -> Client {
        let shared = self.0.clone();
        let service = tower::service_fn(move |request| {
            let (shared, fence) = (shared.clone(), fence.clone());
            async move { shared.call(request, fence.as_ref()).await.map_err(BoxError::from) }
        });
        Client::new(service, "default")
    }

    /// Like [`Self::client`], but during an outage its requests fail at once, while a probe looks
    /// for the end of it. Watches always go out.
    pub fn guarded_client(&self, fence: Option<Fence>) -> Client {
        let connection = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (connection, fence) = (connection.clone(), fence.clone());
            async move {
                let outage = (!has_flag(&request, "watch=true")).then(|| connection.outage()).flatten();
                match outage {
                    Some(outage) => Err(RequestError::Skipped(outage).into()),
                    None => connection.0.call(request, fence.as_ref()).await.map_err(BoxError::from),
                }
            }
        });
        Client::new(service, "default")
    }

    /// What recent requests say of the cluster. Asking starts a probe if one is due.
    pub fn outage(&self) -> Option<Outage> {
        let outage = self.0.breaker.outage()?;
        if self.0.breaker.is_probe_due() {
            let client = self.client(None);
            tokio::spawn(async move { client.apiserver_version().await });
        }
        Some(outage)
    }
}

impl Shared {
    async fn call(
        &self,
        request: Request<Body>,
        fence: Option<&Fence>,
    ) -> Result<Response<Body>, RequestError> {
        let verb = verb(&request);
        let limit = self.options.timeout;
        let pending = self.breaker.begin();
        let answer =
            timeout(limit, self.send(request, fence)).await.unwrap_or(Err(RequestError::Timeout(limit)));
        match &answer {
            Ok(_) => pending.end(None),
            Err(silence @ (RequestError::Unreachable { .. } | RequestError::Timeout(_))) => {
                pending.end(Some(silence.to_string()));
            }
            // Nothing was asked of the cluster.
            Err(_) => drop(pending),
        }
        let code =
            answer.as_ref().map_or("none".to_owned(), |response| response.status().as_str().to_owned());
        self.options.metrics.get_or_create(&[("verb", verb.to_owned()), ("code", code)]).inc();
        answer
    }

    /// A 401 means that nothing happened, so the request is safe to repeat with fresh credentials.
    async fn send(
        &self,
        request: Request<Body>,
        fence: Option<&Fence>,
    ) -> Result<Response<Body>, RequestError> {
        let (head, body) = request.into_parts();
        let spare = body.try_clone().map(|body| Request::from_parts(head.clone(), body));
        let session = self.session().await?;
        let response = session.send(Request::from_parts(head, body), fence).await?;
        if let (StatusCode::UNAUTHORIZED, Some(spare)) = (response.status(), spare) {
            session.rejected.store(true, Ordering::Relaxed);
            let renewed = self.session().await?;
            if !Arc::ptr_eq(&session, &renewed) {
                return renewed.send(spare, fence).await;
            }
        }
        Ok(response)
    }

    async fn session(&self) -> Result<Arc<Session>, KubeconfigError> {
        let mut slot = self.session.lock().await;
        if let Some((session, loaded_at)) = slot.as_ref()
            && loaded_at.elapsed() < RELOAD_INTERVAL
            && !session.is_spent()
        {
            return Ok(session.clone());
        }
        let credentials = (self.load)()?;
        let session = match slot.as_ref() {
            Some((session, _)) if !session.is_spent() && session.credentials.same_as(&credentials) => {
                session.clone()
            }
            _ => Arc::new(Session::open(credentials, self.options.user_agent).await?),
        };
        *slot = Some((session.clone(), Instant::now()));
        Ok(session)
    }
}

impl Session {
    async fn open(credentials: Credentials, user_agent: &'static str) -> Result<Self, KubeconfigError> {
        let mut config = credentials.to_config().await?;
        // kube would repeat even a POST after a 503. What to repeat, and when, is the caller's policy.
        config.default_retry = false;
        config.headers.push((USER_AGENT, HeaderValue::from_static(user_agent)));
        let url = &config.cluster_url;
        let server = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
        let unusable =
            |why: String| KubeconfigError::Unusable { origin: credentials.origin().to_owned(), why };
        // Building a client runs the kubeconfig's exec plugin, which blocks.
        let built =
            tokio::task::spawn_blocking(|| Client::try_from(config).map_err(|error| explain(&error))).await;
        let client = built.map_err(|error| unusable(error.to_string()))?.map_err(unusable)?;
        Ok(Self { client, server, credentials, rejected: AtomicBool::new(false) })
    }

    /// kube renews tokens that say when they expire; other credentials need a new client.
    fn is_spent(&self) -> bool {
        self.rejected.load(Ordering::Relaxed)
            || self.client.valid_until().is_some_and(|end| end <= Timestamp::now())
    }

    async fn send(
        &self,
        request: Request<Body>,
        fence: Option<&Fence>,
    ) -> Result<Response<Body>, RequestError> {
        if fence.is_some_and(|fence| fence.deadline() <= Instant::now()) {
            return Err(RequestError::Fenced);
        }
        let unreachable = |error| RequestError::Unreachable {
            server: self.server.clone(),
            why: explain(&error),
            connected: !failed_before_sending(&error),
        };
        let is_stream = has_flag(&request, "watch=true") || has_flag(&request, "follow=true");
        let response = self.client.send(request).await.map_err(unreachable)?;
        if is_stream {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect_bytes().await.map_err(unreachable)?.into()))
    }
}

/// kube's error for a failed exec plugin quotes the plugin's output and environment.
fn explain(error: &kube::Error) -> String {
    let auth = match error {
        kube::Error::Auth(auth) => Some(auth),
        kube::Error::Service(cause) => cause.downcast_ref::<AuthError>(),
        _ => None,
    };
    match auth {
        Some(AuthError::AuthExecRun { .. }) => "its exec plugin failed".to_owned(),
        Some(AuthError::AuthExecParse(_)) => "its exec plugin did not print a credential".to_owned(),
        _ => describe(error),
    }
}

fn failed_before_sending(error: &kube::Error) -> bool {
    let kube::Error::Service(cause) = error else { return false };
    cause.is::<AuthError>() || cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
}

fn verb(request: &Request<Body>) -> &'static str {
    match *request.method() {
        Method::GET if has_flag(request, "watch=true") => "watch",
        Method::GET => "get",
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => "other",
    }
}

fn has_flag(request: &Request<Body>, flag: &str) -> bool {
    request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == flag))
}
