//! Unary calls in the Connect protocol, as Flyte's executor makes them. It passes HTTP/1 proxies.

use std::time::Duration;

use prost::Message;
use serde::Deserialize;
use taskaction_api::text;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[serde(default)]
#[error("{code}: {message}")]
pub struct RpcError {
    /// Connect's name for it, such as `not_found`.
    pub code: String,
    message: String,
}

#[derive(Clone)]
pub struct Service {
    http: Result<reqwest::Client, String>,
    url: String,
}

impl Service {
    pub fn new(base_url: &str, name: &str) -> Self {
        let mut http = reqwest::Client::builder().timeout(TIMEOUT);
        if base_url.starts_with("http:") {
            // Plain HTTP must work in an image that has no certificates.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| text::error_chain(&error));
        Self {
            http,
            url: format!("{}/{name}", base_url.trim_end_matches('/')),
        }
    }

    pub async fn call<Reply: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<Reply, RpcError> {
        let unavailable = |message| RpcError {
            code: "unavailable".to_owned(),
            message,
        };
        let failed = |error: reqwest::Error| unavailable(text::error_chain(&error.without_url()));
        let request = (self
            .http
            .clone()
            .map_err(unavailable)?
            .post(format!("{}/{method}", self.url)))
        .header("content-type", "application/proto")
        .header("connect-protocol-version", "1")
        .body(request.encode_to_vec());
        let response = request.send().await.map_err(failed)?;
        let status = response.status();
        let body = response.bytes().await.map_err(failed)?;
        if !status.is_success() {
            return Err(
                serde_json::from_slice(&body).unwrap_or_else(|_| unavailable(format!("HTTP {status}")))
            );
        }
        Reply::decode(body).map_err(|error| unavailable(error.to_string()))
    }
}
