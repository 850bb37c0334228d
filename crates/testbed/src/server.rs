//! HTTP on a free loopback port.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Frame, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, task::AbortOnDropHandle};

pub type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

pub struct Server {
    pub port: u16,
    _task: AbortOnDropHandle<()>,
}

pub fn full(content: impl Into<Bytes>) -> Body {
    Full::new(content.into())
        .map_err(|never| match never {})
        .boxed_unsync()
}

/// A body that begins with `start`, and then repeats one letter for ever.
pub fn endless(start: &'static str) -> Body {
    let chunks = stream::iter([Bytes::from(start)]).chain(stream::repeat(Bytes::from(vec![b'x'; 1 << 16])));
    StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync()
}

pub fn json_response(code: u16, body: &serde_json::Value) -> Result<Response<Body>> {
    let body = full(body.to_string());
    Ok(Response::builder()
        .status(code)
        .header("content-type", "application/json")
        .body(body)?)
}

/// For 127.0.0.1, with its certificate as PEM.
pub fn self_signed() -> Result<(TlsAcceptor, String)> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    Ok((Arc::new(tls).into(), identity.cert.pem()))
}

/// When `answer` fails, the connection is dropped with no response.
pub async fn serve<A, F>(tls: Option<TlsAcceptor>, answer: A) -> Result<Server>
where
    A: Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<Response<Body>>> + Send,
{
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    let task = tokio::spawn(async move {
        let mut connections = JoinSet::<Result<()>>::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            let tls = tls.clone();
            let answer = answer.clone();
            connections.spawn(async move {
                stream.set_nodelay(true)?;
                let stream = match tls {
                    Some(tls) => Either::Left(tls.accept(stream).await?),
                    None => Either::Right(stream),
                };
                let service = service_fn(|request: Request<hyper::body::Incoming>| async {
                    let (head, body) = request.into_parts();
                    answer(Request::from_parts(head, body.collect().await?.to_bytes())).await
                });
                Ok(http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service)
                    .await?)
            });
        }
    });
    Ok(Server {
        port,
        _task: AbortOnDropHandle::new(task),
    })
}
