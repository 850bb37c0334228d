//! A client for one set of credentials.

use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderValue, Request, Response, header::USER_AGENT};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client,
    client::{AuthError, Body},
};
use tokio::time::Instant;

use super::{has_flag, is_watch};
use crate::{Credentials, Fence, KubeconfigError, RequestError, describe};

pub struct Session {
    client: Client,
    server: String,
    pub credentials: Credentials,
    rejected: AtomicBool,
}

impl Session {
    pub async fn open(credentials: Credentials, user_agent: &'static str) -> Result<Self, KubeconfigError> {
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

    pub fn reject(&self) {
        self.rejected.store(true, Ordering::Relaxed);
    }

    /// kube renews tokens that say when they expire; other credentials need a new client.
    pub fn needs_renewal(&self) -> bool {
        self.rejected.load(Ordering::Relaxed)
            || self.client.valid_until().is_some_and(|end| end <= Timestamp::now())
    }

    pub async fn send(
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
        let is_stream = is_watch(&request) || has_flag(&request, "follow=true");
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
