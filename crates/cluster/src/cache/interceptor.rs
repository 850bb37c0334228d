//! Sits between kube-runtime's `watcher` and the API server, for three things that its events cannot give.
//!
//! - It takes the objects out of a list as they arrive, and gives `watcher` the emptied page. `watcher` would
//!   keep a whole page in memory: `docs/performance.md` has what that costs with large objects.
//! - It counts each byte of a watch as a sign of life.
//! - It notices that etcd has been restored from an older copy.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Bytes;
use kube::{Client, Error, client::Body, core::Status};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{CacheOptions, WatchHealth};
use crate::{
    Collection, RawObject,
    collection::read_page,
    connection::is_watch,
    error::{OBJECT_LIMIT, too_large},
};

/// How far from its timeout a watch may end and still count as unbroken.
const TIMEOUT_TOLERANCE: Duration = Duration::from_secs(1);
/// A watch that resumes with a backlog sends its first event sooner than this.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(250);

type Answer = Result<Response<UnsyncBoxBody<Bytes, Error>>, Error>;

pub struct Interceptor {
    pub collection: Collection,
    /// Empty for all namespaces.
    pub namespace: String,
    pub options: CacheOptions,
    pub health: Arc<WatchHealth>,
    pub on_listed: Box<dyn Fn(RawObject) + Send + Sync>,
    /// When the last watch began, unless there has been a list since.
    pub watch_began: Mutex<Option<Instant>>,
}

impl Interceptor {
    pub fn into_client(self) -> Client {
        let interceptor = Arc::new(self);
        let service = tower::service_fn(move |request: Request<Body>| {
            let this = interceptor.clone();
            async move {
                if is_watch(&request) {
                    this.watch(request).await
                } else {
                    this.list(request).await
                }
            }
        });
        Client::new(service, "default")
    }

    async fn list(&self, request: Request<Body>) -> Answer {
        *self.watch_began.lock() = None;
        let metadata = read_page(
            &self.collection.client,
            request.map(|_| Vec::new()),
            &mut &self.on_listed,
        )
        .await?;
        let page = Full::from(json!({"metadata": metadata, "items": []}).to_string());
        Ok(Response::new(page.map_err(|never| match never {}).boxed_unsync()))
    }

    /// A restore breaks every watch, so it is looked for after each watch that did not end at its timeout.
    async fn watch(&self, request: Request<Body>) -> Answer {
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        let position = parameters.find_map(|pair| pair.strip_prefix("resourceVersion="));
        self.health.set_position(position.unwrap_or_default());
        let ours = position.and_then(|version| version.parse().ok());
        let last_lasted = self
            .watch_began
            .lock()
            .replace(Instant::now())
            .map(|began| began.elapsed());
        let has_failed = last_lasted.is_some() && self.health.has_failed();
        // This comes first, because opening a watch makes the cache trusted again.
        if has_failed {
            self.check_for_restore(ours).await?;
        }
        let (head, body) = self.collection.client.send(request).await?.into_parts();
        if !head.status.is_success() {
            return Ok(Response::from_parts(head, body.boxed_unsync()));
        }
        self.health.recovered();
        let mut frames = Box::pin(BodyStream::new(body).peekable());
        // A busy server closes a watch that lags, again and again, and a check before each new one would add
        // to the lag. So after such an end we check only if the new watch is silent.
        if !has_failed
            && last_lasted.is_some_and(|it| it.abs_diff(self.options.watch_timeout) > TIMEOUT_TOLERANCE)
        {
            tokio::select! {
                biased;
                Some(_) = frames.as_mut().peek() => {}
                checked = async { sleep(SUSPICIOUS_SILENCE).await; self.check_for_restore(ours).await } => checked?,
            }
        }
        let health = self.health.clone();
        let frames = stream::poll_fn(move |context| {
            let next = frames.poll_next_unpin(context);
            // The end of the body counts too: a watch without events sends nothing else.
            if next.is_ready() {
                health.heard();
            }
            next
        });
        let mut line_length = 0;
        let frames = frames.map(move |frame| {
            let data = frame
                .as_ref()
                .ok()
                .and_then(|frame| frame.data_ref())
                .map_or(&[][..], |data| data);
            let after_newline = data.iter().rev().position(|byte| *byte == b'\n');
            line_length = after_newline.unwrap_or(line_length + data.len());
            if line_length > OBJECT_LIMIT {
                Err(too_large())
            } else {
                frame
            }
        });
        Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
    }

    /// Fails as an expired watch does if the server has not reached our version. It would accept a watch
    /// from there, and send nothing until it had.
    async fn check_for_restore(&self, ours: Option<u128>) -> Result<(), Error> {
        // RBAC may allow only the one object that the options name.
        let theirs = self
            .collection
            .current_version(&self.namespace, self.options.fields.as_deref())
            .await?;
        if theirs
            .parse::<u128>()
            .ok()
            .zip(ours)
            .is_some_and(|(theirs, ours)| theirs < ours)
        {
            let message = "the server's resource version has gone back, as after a restore of etcd";
            return Err(Error::Api(
                Status::failure(message, "Expired").with_code(410).boxed(),
            ));
        }
        Ok(())
    }
}
