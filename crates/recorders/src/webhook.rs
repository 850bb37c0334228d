//! Sends a record as a CloudEvent, in HTTP's binary mode.

use std::{io, path::PathBuf};

use reqwest::{Client, StatusCode, header::CONTENT_TYPE};
use serde::Deserialize;
use taskaction_api::text;
use taskaction_record::{Outcome, Record};
use url::Url;

/// An entry of the setting `notify`.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Webhook {
    url: Address,
    /// Helm reads YAML 1.1, in which the word `on` is a boolean, even as a key.
    #[serde(alias = "true")]
    on: Option<Vec<Outcome>>,
    namespaces: Option<Vec<String>>,
    token_file: Option<PathBuf>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Address(Url);

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match Url::parse(&text) {
            Ok(url) if url.password().is_some() || !url.username().is_empty() => {
                Err("must have no user or password; put a token in tokenFile")
            }
            Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(Self(url)),
            _ => Err("must be a URL that begins with http:// or https://"),
        }
    }
}

/// None of these has the URL's path or the response's body, since either may hold a token.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read its tokenFile: {0}")]
    Token(#[from] io::Error),
    #[error("{}", text::error_chain(.0))]
    Request(reqwest::Error),
    #[error("it answered {0}")]
    Refused(StatusCode),
}

impl Webhook {
    pub(crate) fn host(&self) -> &str {
        self.url.0.host_str().unwrap_or_default()
    }

    pub(crate) fn serves(&self, namespace: &str) -> bool {
        self.namespaces
            .as_ref()
            .is_none_or(|all| all.iter().any(|it| it == namespace || it == "*"))
    }

    pub(crate) fn wants(&self, record: &Record) -> bool {
        self.serves(&record.namespace)
            && self
                .on
                .as_ref()
                .is_none_or(|outcomes| outcomes.contains(&record.outcome))
    }

    pub(crate) async fn send(&self, http: &Client, record: &Record) -> Result<(), Error> {
        let mut request = http
            .post(self.url.0.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("ce-specversion", "1.0")
            .header("ce-id", &record.uid)
            .header(
                "ce-source",
                format!("/apis/flyte.org/v1/namespaces/{}/taskactions", record.namespace),
            )
            .header("ce-subject", &record.name)
            .header(
                "ce-type",
                format!("org.flyte.taskaction.{}", record.outcome.name()),
            )
            .header("ce-time", record.finished_at.to_string())
            .body(record.to_json());
        // It is read each time, so that it can be rotated.
        if let Some(file) = &self.token_file {
            request = request.bearer_auth(
                tokio::fs::read_to_string(file)
                    .await?
                    .trim_matches([' ', '\r', '\n', '\u{FEFF}']),
            );
        }
        let status = request
            .send()
            .await
            .map_err(|error| Error::Request(error.without_url()))?
            .status();
        if status.is_success() {
            Ok(())
        } else {
            Err(Error::Refused(status))
        }
    }
}
