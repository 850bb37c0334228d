//! Why a request failed.

use std::time::Duration;

use kube::Error;
use taskaction_api::{duration, text::error_chain};

use crate::{KubeconfigError, Outage};

/// The most that is read of one object. etcd stores 1.5 MiB, which may take several times that as JSON.
pub const OBJECT_LIMIT: usize = 12 << 20;

/// Why a request got no answer. A [`kube::Error`] may wrap one.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error("unreachable: {server}: {why}")]
    Unreachable {
        server: String,
        why: String,
        connected: bool,
    },
    #[error("unreachable: no answer within {}", duration::format(*.0))]
    Timeout(Duration),
    #[error("not sent: this replica no longer holds the lease")]
    Fenced,
    #[error(transparent)]
    Skipped(Outage),
}

impl RequestError {
    pub fn within(error: &Error) -> Option<&Self> {
        let Error::Service(cause) = error else { return None };
        cause.downcast_ref()
    }

    pub fn may_have_arrived(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::Unreachable { connected: true, .. })
    }
}

/// The server's own message, or the reason why the request did not reach it.
pub fn describe(error: &Error) -> String {
    match error {
        Error::Api(status) => status.message.clone(),
        Error::Service(cause) => error_chain(cause.as_ref()),
        Error::HyperError(cause) => error_chain(cause),
        other => error_chain(other),
    }
}

pub(crate) fn too_large() -> Error {
    Error::Service("its answer is larger than any API server's".into())
}
