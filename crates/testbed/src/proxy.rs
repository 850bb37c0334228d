//! Stands between the operator and a real API server, records each request and makes some fail.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Frame;
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use crate::{
    cluster::{self, Cluster},
    process::{Signal, signal},
    server::{Body, Server, full, json_response, serve},
};

#[derive(Clone, Debug)]
pub struct Call {
    /// Such as `POST pods`, `PUT taskactions/status` or `WATCH pods`.
    pub what: String,
    pub at: Instant,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    /// Answer with this code, without asking the server.
    Refuse(u16),
    /// Answer as a gateway does: with this code and body, and `Retry-After` unless that is 0.
    Gateway {
        code: u16,
        body: &'static str,
        retry_after: u8,
    },
    /// End the response, as if it were complete, after this many bytes.
    Truncate(usize),
    /// Drop the connection before the server hears of the request.
    Drop,
    /// Drop it after the server has acted.
    LoseReply,
    /// The server acts this much later. The fake API does so even if the client has gone by then.
    Slow(Duration),
    /// Neither pass the request on nor answer it.
    Hang,
    /// `kill -9` this process after the server has acted, and before it hears the reply.
    Kill(u32),
}

/// What happens to the events of a watch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Prompt,
    Late(Duration),
    /// Watches that are open, or are opened, never speak or close again.
    Silent,
    /// Watches end with 410, and what they would have told is lost.
    Expired,
}

type Rule = Box<dyn FnMut(&Call) -> Fault + Send>;

struct Shared {
    upstream: Client,
    calls: Mutex<Vec<Call>>,
    rule: Mutex<Rule>,
    /// For watches of the resources whose names start with the string.
    flow: watch::Sender<(&'static str, Flow)>,
}

pub struct Proxy {
    shared: Arc<Shared>,
    server: Server,
}

impl Proxy {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let mut anonymous = cluster.config.clone();
        anonymous.auth_info = kube::config::AuthInfo::default();
        anonymous.default_retry = false;
        let shared = Arc::new(Shared {
            upstream: Client::try_from(anonymous)?,
            calls: Mutex::default(),
            rule: Mutex::new(Box::new(|_| Fault::None)),
            flow: watch::Sender::new(("", Flow::Prompt)),
        });
        let handler = shared.clone();
        let server = serve(None, move |request| handler.clone().handle(request)).await?;
        Ok(Self { shared, server })
    }

    pub fn kubeconfig(&self, user: &Value) -> Value {
        cluster::kubeconfig(
            &json!({"server": format!("http://127.0.0.1:{}", self.server.port)}),
            user,
        )
    }

    pub fn set(&self, rule: impl FnMut(&Call) -> Fault + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    /// Gives the next calls that are `what` these faults, one each.
    pub fn spoil(
        &self,
        what: &'static str,
        faults: impl IntoIterator<Item = Fault, IntoIter: Send + 'static>,
    ) {
        let mut faults = faults.into_iter();
        self.set(move |call| {
            (call.what == what)
                .then(|| faults.next())
                .flatten()
                .unwrap_or(Fault::None)
        });
    }

    /// Kills the process once the server has acted on its `nth` write from now, counting from 1.
    pub fn kill_at_write(&self, process: u32, nth: usize) {
        let mut writes = 0;
        self.set(move |call| {
            writes += usize::from(call.is_write());
            if call.is_write() && writes == nth {
                Fault::Kill(process)
            } else {
                Fault::None
            }
        });
    }

    pub fn heal(&self) {
        self.set(|_| Fault::None);
        self.set_flow("", Flow::Prompt);
    }

    pub fn set_flow(&self, resource: &'static str, flow: Flow) {
        self.shared.flow.send_replace((resource, flow));
    }

    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().clone()
    }

    pub fn writes(&self) -> usize {
        self.shared
            .calls
            .lock()
            .iter()
            .filter(|call| call.is_write())
            .count()
    }

    pub fn count(&self, what: &str) -> usize {
        self.shared
            .calls
            .lock()
            .iter()
            .filter(|call| call.what == what)
            .count()
    }
}

impl Call {
    pub(crate) fn of(request: &Request<Bytes>) -> Self {
        let path = request.uri().path();
        let steps: Vec<_> = path
            .split('/')
            .skip(if path.starts_with("/apis/") { 4 } else { 3 })
            .collect();
        let steps = if steps.len() > 2 && steps[0] == "namespaces" {
            &steps[2..]
        } else {
            &steps[..]
        };
        let verb = match (request.method(), steps.len()) {
            _ if request
                .uri()
                .query()
                .is_some_and(|query| query.contains("watch=true")) =>
            {
                "WATCH"
            }
            (&Method::GET, 1) => "LIST",
            (method, _) => method.as_str(),
        };
        let resource: Vec<_> = steps.iter().step_by(2).copied().collect();
        Self {
            what: format!("{verb} {}", resource.join("/")),
            at: Instant::now(),
        }
    }

    pub fn is_write(&self) -> bool {
        !["GET", "LIST", "WATCH"]
            .iter()
            .any(|verb| self.what.starts_with(verb))
    }

    /// Whether it is made for some action, and not just to keep watch or to hold the lease.
    pub fn is_work(&self) -> bool {
        !(self.what.starts_with("WATCH") || self.what.starts_with("LIST") || self.what.ends_with("leases"))
    }
}

impl Shared {
    async fn handle(self: Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>> {
        let call = Call::of(&request);
        self.calls.lock().push(call.clone());
        let fault = self.rule.lock()(&call);
        match fault {
            Fault::Refuse(code) => {
                let details = json!({"retryAfterSeconds": u8::from(code == 429)});
                let status = json!({"kind": "Status", "code": code, "message": format!("injected {code}"), "details": details});
                return json_response(code, &status);
            }
            Fault::Gateway {
                code,
                body,
                retry_after,
            } => {
                let mut response = Response::builder().status(code);
                if retry_after > 0 {
                    response = response.header("retry-after", u16::from(retry_after));
                }
                return Ok(response.body(full(body))?);
            }
            Fault::Drop => bail!("dropped"),
            Fault::Hang => std::future::pending().await,
            Fault::Slow(delay) => tokio::time::sleep(delay).await,
            Fault::None | Fault::LoseReply | Fault::Kill(_) | Fault::Truncate(_) => {}
        }
        let response = self.upstream.send(request.map(Into::into)).await?;
        if let Fault::Kill(process) = fault {
            signal(process, Signal::KILL)?;
        }
        if matches!(fault, Fault::LoseReply | Fault::Kill(_)) {
            bail!("reply lost");
        }
        if let Fault::Truncate(length) = fault {
            let mut body = response.into_body().collect_bytes().await?;
            body.truncate(length);
            return Ok(Response::new(full(body)));
        }
        Ok(
            match call
                .what
                .strip_prefix("WATCH ")
                .filter(|_| response.status().is_success())
            {
                Some(resource) => response.map(|events| self.relay(resource.to_owned(), events)),
                None => response.map(|body| body.map_err(Into::into).boxed_unsync()),
            },
        )
    }

    fn relay(&self, resource: String, events: kube::client::Body) -> Body {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut flows = self.flow.subscribe();
        let mut events = BodyStream::new(events);
        tokio::spawn(async move {
            loop {
                let (prefix, flow) = *flows.borrow_and_update();
                let delay = match flow {
                    _ if !resource.starts_with(prefix) => Duration::ZERO,
                    Flow::Prompt => Duration::ZERO,
                    Flow::Late(delay) => delay,
                    Flow::Silent => return sender.closed().await,
                    Flow::Expired => {
                        let gone = json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired", "message": "too old"}});
                        return drop(sender.send((Instant::now(), Frame::data(format!("{gone}\n").into()))));
                    }
                };
                tokio::select! {
                    biased;
                    () = sender.closed() => return,
                    Ok(()) = flows.changed() => {}
                    frame = events.next() => match frame {
                        Some(Ok(frame)) => drop(sender.send((Instant::now() + delay, frame))),
                        _ => return,
                    },
                }
            }
        });
        let frames = stream::unfold(receiver, async |mut receiver| {
            let (due, frame) = receiver.recv().await?;
            if due > Instant::now() {
                sleep_until(due).await;
            }
            Some((Ok(frame), receiver))
        });
        StreamBody::new(frames).boxed_unsync()
    }
}
