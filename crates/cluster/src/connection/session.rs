//! A client for one set of credentials.

use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderValue, Request, Response, StatusCode, header::USER_AGENT};
use http_body_util::{BodyExt, Either, Full, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use k8s_openapi::jiff::Timestamp;
use kube::client::{AuthError, Body};
use taskaction_api::text::error_chain;
use tower::{BoxError, ServiceExt};

use super::{
    ConnectionOptions, is_stream, login, refusal,
    transport::{self, Transport},
};
use crate::{Credentials, Fence, KubeconfigError, RequestError, describe, error::too_large};

/// Its body is still arriving, or has been read whole.
pub type Answer = Response<Either<Incoming, Full<Bytes>>>;

pub struct Session {
    client: Transport,
    server: String,
    pub credentials: Credentials,
    rejected: AtomicBool,
    expires_at: Option<Timestamp>,
    hint_on_refusal: Option<String>,
    response_limit: usize,
}

impl Session {
    pub async fn open(
        credentials: Credentials,
        options: &ConnectionOptions,
    ) -> Result<Self, KubeconfigError> {
        let unusable = |why: String| credentials.unusable(why);
        let endpoint = credentials.endpoint()?;
        let proxy = transport::choose_proxy(&endpoint).map_err(|why| unusable(why.to_owned()))?;
        let mut config = endpoint.config;
        let hint_on_refusal = login::hint_on_refusal(&config.auth_info);
        let expires_at = login::log_in(&mut config.auth_info, endpoint.cluster.as_ref(), options.timeout)
            .await
            .map_err(unusable)?;
        // kube would repeat even a POST after a 503. What to repeat, and when, is the caller's policy.
        config.default_retry = false;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(options.user_agent)));
        let url = &config.cluster_url;
        let mut server = format!(
            "{}:{}",
            url.host().unwrap_or_default(),
            url.port_u16().unwrap_or(443)
        );
        if let Some(proxy) = &proxy {
            server = format!(
                "{server} through the proxy {}",
                proxy.uri().host().unwrap_or_default()
            );
        }
        // Building a client reads files, and runs the command of a `gcp` auth-provider.
        let build = move || transport::client(&config, proxy.as_ref()).map_err(|error| explain(&error));
        let client = tokio::task::spawn_blocking(build)
            .await
            .map_err(|error| unusable(error.to_string()))?
            .map_err(unusable)?;
        Ok(Self {
            client,
            server,
            credentials,
            rejected: AtomicBool::new(false),
            expires_at,
            hint_on_refusal,
            response_limit: options.response_limit,
        })
    }

    pub fn reject(&self) {
        self.rejected.store(true, Ordering::Relaxed);
    }

    pub fn needs_renewal(&self) -> bool {
        self.rejected.load(Ordering::Relaxed) || self.expires_at.is_some_and(|end| end <= Timestamp::now())
    }

    pub async fn send(&self, request: Request<Body>, fence: Option<&Fence>) -> Result<Answer, RequestError> {
        let is_stream = is_stream(&request);
        if !is_stream && fence.is_some_and(|fence| !fence.is_open()) {
            return Err(RequestError::Fenced);
        }
        let unreachable = |error| RequestError::Unreachable {
            server: self.server.clone(),
            why: explain(&error),
            connected: !failed_before_sending(&error),
        };
        let response = self.client.clone().oneshot(request).await.map_err(unreachable)?;
        let code = response.status();
        if code.is_redirection() {
            // The address that it leads to may hold a token, and is not quoted.
            let why = format!("it answered {code}, as a login page does: check the kubeconfig's server");
            return Err(RequestError::Unreachable {
                server: self.server.clone(),
                why,
                connected: false,
            });
        }
        if is_stream && code.is_success() {
            return Ok(response.map(Either::Left));
        }
        let (head, body) = response.into_parts();
        let body = Limited::new(body, self.response_limit)
            .collect()
            .await
            .map_err(|error| {
                unreachable(if error.is::<LengthLimitError>() {
                    too_large().into()
                } else {
                    error
                })
            });
        let mut body = body?.to_bytes();
        if !code.is_success() {
            let hint = self
                .hint_on_refusal
                .as_deref()
                .filter(|_| code == StatusCode::UNAUTHORIZED);
            body = refusal::as_status(&head, &body, hint).to_string().into();
        }
        Ok(Response::from_parts(head, Either::Right(body.into())))
    }
}

fn explain(error: &BoxError) -> String {
    let of_kube = error.downcast_ref();
    let auth = match of_kube {
        Some(kube::Error::Auth(auth)) => Some(auth),
        _ => error.downcast_ref(),
    };
    // kube's own message quotes the command's output.
    if let Some(AuthError::AuthExecRun { .. }) = auth {
        return "the command of its auth-provider failed".to_owned();
    }
    of_kube.map_or_else(|| error_chain(error.as_ref()), describe)
}

fn failed_before_sending(error: &BoxError) -> bool {
    error.is::<AuthError>()
        || error
            .downcast_ref()
            .is_some_and(hyper_util::client::legacy::Error::is_connect)
}
