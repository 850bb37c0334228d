//! Serves the logs of a stand-in node, as a kubelet does to the API server. A real one has no log of over 10 MiB.

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::json;
use taskaction_api::Timestamp;

use crate::{
    cluster::Cluster,
    node,
    server::{Server, full, self_signed, serve},
};

pub const NODE: &str = "stand-in-with-logs";
/// A container of this name has a log of 1 GiB. Any other has one line.
pub const TALKATIVE: &str = "talkative";
const LINES_IN_A_MIB: usize = 4096;

pub async fn start(cluster: &Cluster) -> Result<Server> {
    let answer = async |request: Request<Bytes>| {
        let line = format!("{} {:255}\n", Timestamp::now(), "hello");
        if !request.uri().path().ends_with(TALKATIVE) {
            return Ok(Response::new(full(line)));
        }
        let chunks = stream::repeat(Bytes::from(line.repeat(LINES_IN_A_MIB))).take(1024);
        Ok(Response::new(
            StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync(),
        ))
    };
    let server = serve(Some(self_signed()?.0), answer).await?;
    let mut node = node::manifest(NODE);
    node["status"] = json!({
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": server.port}},
    });
    cluster.call("POST", "/api/v1/nodes", &node).await?;
    Ok(server)
}
