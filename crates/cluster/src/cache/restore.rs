//! Notices that etcd has been restored from an older copy.
//!
//! An API server accepts a watch from a resource version that it has not reached, and sends nothing until
//! it has. So whenever a watch starts from the same version as the one before it, the server is asked for
//! its own. If that is lower, the watch is answered as an expired one, which makes the reflector list again.

use std::sync::Arc;

use http::{Request, Response, StatusCode, Uri};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::connection::is_watch;

pub fn detect(client: Client) -> Client {
    let last_version = Arc::new(Mutex::new(None));
    let service = tower::service_fn(move |request: Request<Body>| {
        let (client, last_version) = (client.clone(), last_version.clone());
        async move {
            let version = parameter(request.uri(), "resourceVersion=")
                .and_then(|it| it.parse::<u128>().ok())
                .filter(|_| is_watch(&request));
            let has_not_moved = std::mem::replace(&mut *last_version.lock(), version) == version;
            if let Some(ours) = version.filter(|_| has_not_moved)
                && current_version(&client, request.uri().clone()).await.is_some_and(|theirs| theirs < ours)
            {
                let message = "the server's resource version has gone back, as after a restore of etcd";
                let mut gone = Response::new(Body::from(
                    json!({"kind": "Status", "code": 410, "message": message}).to_string().into_bytes(),
                ));
                *gone.status_mut() = StatusCode::GONE;
                return Ok(gone);
            }
            client.send(request).await
        }
    });
    Client::new(service, "default")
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
