//! An HTTP server that keeps what it is sent, as a webhook or a collector would.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    server::{Server, full, serve},
    wait::eventually,
};

#[derive(Clone, Copy, Debug, Default)]
pub enum Mood {
    #[default]
    Willing,
    /// It answers with this code, and quotes the request's headers.
    Refusing(u16),
    /// It drops the connection.
    Down,
    /// It never answers.
    Hanging,
}

#[derive(Default)]
struct State {
    mood: Mood,
    tries: usize,
    taken: Vec<Request<Bytes>>,
}

pub struct Receiver {
    state: Arc<Mutex<State>>,
    server: Server,
}

impl Receiver {
    pub async fn start() -> Result<Self> {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let answer = move |request: Request<Bytes>| {
            let mut state = shared.lock();
            let (mood, headers) = (state.mood, format!("{:?}", request.headers()));
            state.tries += 1;
            state
                .taken
                .extend(matches!(mood, Mood::Willing).then_some(request));
            async move {
                match mood {
                    Mood::Willing => Ok(Response::new(full(""))),
                    Mood::Refusing(code) => Ok(Response::builder().status(code).body(full(headers))?),
                    Mood::Down => bail!("down"),
                    Mood::Hanging => std::future::pending().await,
                }
            }
        };
        Ok(Self {
            state,
            server: serve(None, answer).await?,
        })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port)
    }

    pub fn set(&self, mood: Mood) {
        self.state.lock().mood = mood;
    }

    pub fn tries(&self) -> usize {
        self.state.lock().tries
    }

    pub fn taken(&self) -> Vec<Request<Bytes>> {
        self.state.lock().taken.clone()
    }

    /// Waits for a request whose body has these words.
    pub async fn request_with(&self, words: &str) -> Result<Request<Bytes>> {
        let has_words = |request: &Request<Bytes>| String::from_utf8_lossy(request.body()).contains(words);
        eventually(async || {
            self.taken()
                .into_iter()
                .find(has_words)
                .with_context(|| format!("nothing with {words} has arrived"))
        })
        .await
    }

    /// Waits for the record of the action with this name.
    pub async fn record_of(&self, name: &str) -> Result<Value> {
        Ok(serde_json::from_slice(
            self.request_with(&format!(r#""name":"{name}""#)).await?.body(),
        )?)
    }
}
