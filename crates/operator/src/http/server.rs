//! Accepts connections, within limits that no client can use up.

use std::{collections::VecDeque, convert::Infallible, error::Error, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{either::Either, task::AbortOnDropHandle};

use super::tls::Certificate;

const MAX_CONNECTIONS: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST: usize = 32 << 10;

pub async fn run(listener: TcpListener, certificate: Option<Certificate>, routes: Router) -> Infallible {
    let certificate = certificate.map(Arc::new);
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // We are out of file descriptors, or the client has gone already.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest gives way, so that idle connections cannot keep a probe out.
        connections.drain(..connections.len().saturating_sub(MAX_CONNECTIONS - 1));
        let connection = answer(stream, certificate.clone(), routes.clone());
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
        // Lets the connection that has given way close its socket.
        tokio::task::yield_now().await;
    }
}

async fn answer(
    stream: TcpStream,
    certificate: Option<Arc<Certificate>>,
    routes: Router,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let stream = match certificate {
        Some(certificate) => {
            Either::Left(timeout(IDLE_TIMEOUT, certificate.acceptor().accept(stream)).await??)
        }
        None => Either::Right(stream),
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_REQUEST);
    Ok(http
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await?)
}
