//! Notices that etcd has been restored from an older copy.
//!
//! An API server accepts a watch from a resource version that it has not reached, and sends nothing until
//! it has. But a restore breaks every watch. So after a watch that did not end at its timeout, the server is
//! asked for its own version. If that is lower, the next watch is answered as an expired one, which makes
//! the reflector list again.

use std::{sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, Uri};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::connection::is_watch;

/// How far from its timeout a watch may end and still count as unbroken.
const TOLERANCE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct History {
    last_watch_began: Option<Instant>,
    /// A watch has broken, and the server has not said its version since.
    needs_check: bool,
}

pub fn detect(client: Client, watch_timeout: Duration) -> Client {
    let history = Arc::new(Mutex::new(History::default()));
    let service = tower::service_fn(move |request: Request<Body>| {
        let (client, history) = (client.clone(), history.clone());
        async move {
            let version = parameter(request.uri(), "resourceVersion=").and_then(|it| it.parse::<u128>().ok());
            let Some(ours) = version.filter(|_| is_watch(&request)) else {
                *history.lock() = History::default();
                return client.send(request).await;
            };
            let was_broken = history
                .lock()
                .last_watch_began
                .is_some_and(|began| began.elapsed().abs_diff(watch_timeout) > TOLERANCE);
            if was_broken || history.lock().needs_check {
                let theirs = current_version(&client, request.uri().clone()).await;
                history.lock().needs_check = theirs.is_none();
                if theirs.is_some_and(|theirs| theirs < ours) {
                    return Ok(expired());
                }
            }
            history.lock().last_watch_began = Some(Instant::now());
            client.send(request).await
        }
    });
    Client::new(service, "default")
}

fn expired() -> Response<Body> {
    let message = "the server's resource version has gone back, as after a restore of etcd";
    let mut response = Response::new(Body::from(
        json!({"kind": "Status", "code": 410, "message": message}).to_string().into_bytes(),
    ));
    *response.status_mut() = StatusCode::GONE;
    response
}

/// `None` if the server does not say. The watch itself will then meet the same error.
async fn current_version(client: &Client, watch: Uri) -> Option<u128> {
    // RBAC may allow only the one object that a field selector names.
    let fields = parameter(&watch, "fieldSelector=").unwrap_or("metadata.name%3D-");
    let request =
        Request::get(format!("{}?limit=1&fieldSelector={fields}", watch.path())).body(Vec::new()).ok()?;
    client.request::<Value>(request).await.ok()?["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

fn parameter<'a>(uri: &'a Uri, prefix: &str) -> Option<&'a str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(prefix))
}
