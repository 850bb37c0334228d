//! Whether a watch is alive. kube-runtime's `watcher` hides reconnects and bookmarks, so a quiet
//! collection and a dead connection look the same from above it; this listens below it.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::connection::is_watch;

/// A cache is trusted through failures shorter than this, such as an API server's restart.
const GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub message: String,
    pub kind: TroubleKind,
    pub lasted: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TroubleKind {
    /// The credentials are missing or unusable.
    Kubeconfig,
    Unreachable,
    Unauthorized,
    Forbidden,
    /// The server has no such kind of object.
    NotFound,
    ServerError,
    /// The server takes the watch and then neither speaks nor ends it.
    Silent,
}

pub struct Pulse {
    silence_limit: Duration,
    state: Mutex<State>,
}

struct State {
    listed: bool,
    heard_at: Instant,
    failing: Option<(Instant, String, TroubleKind)>,
}

impl Pulse {
    pub fn new(watch_timeout: Duration) -> Self {
        let state = Mutex::new(State { listed: false, heard_at: Instant::now(), failing: None });
        // The server ends each watch at its timeout. Allow for one watch to be replaced.
        Self { silence_limit: watch_timeout * 2 + Duration::from_secs(5), state }
    }

    /// A client whose responses feed this pulse.
    pub fn tap(self: &Arc<Self>, client: Client) -> Client {
        let pulse = self.clone();
        let service = tower::service_fn(move |request: http::Request<_>| {
            let (client, pulse) = (client.clone(), pulse.clone());
            async move {
                let is_watch = is_watch(&request);
                let response = client.send(request).await?;
                let accepted = response.status().is_success();
                if accepted && is_watch {
                    pulse.recovered();
                }
                Ok::<_, kube::Error>(response.map(|body| {
                    let mut frames = BodyStream::new(body);
                    StreamBody::new(stream::poll_fn(move |context| {
                        let next = frames.poll_next_unpin(context);
                        // The end counts too: it is all that a server says if nothing has changed.
                        if accepted && next.is_ready() {
                            pulse.state.lock().heard_at = Instant::now();
                        }
                        next
                    }))
                }))
            }
        });
        Client::new(service, "default")
    }

    pub fn listed(&self) {
        self.state.lock().listed = true;
    }

    /// Returns whether the problem is a new one.
    pub fn failed(&self, message: String, kind: TroubleKind) -> bool {
        let mut state = self.state.lock();
        let (since, last, _) = state.failing.take().unwrap_or((Instant::now(), String::new(), kind));
        let is_new = last != message;
        state.failing = Some((since, message, kind));
        is_new
    }

    fn recovered(&self) {
        let mut state = self.state.lock();
        if state.failing.take().is_some() {
            state.heard_at = Instant::now();
        }
    }

    pub fn trouble(&self) -> Option<Trouble> {
        let state = self.state.lock();
        if let Some((since, message, kind)) = &state.failing {
            return Some(Trouble { message: message.clone(), kind: *kind, lasted: since.elapsed() });
        }
        let lasted = state.heard_at.elapsed().checked_sub(self.silence_limit)?;
        Some(Trouble { message: "the watch has gone silent".to_owned(), kind: TroubleKind::Silent, lasted })
    }

    pub fn is_current(&self) -> bool {
        self.trouble().is_none_or(|trouble| trouble.kind != TroubleKind::Silent && trouble.lasted < GRACE)
            && self.state.lock().listed
    }
}
