//! `/metrics`, `/healthz` and `/readyz`.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{
        HeaderMap, StatusCode,
        header::{ACCEPT, CONTENT_TYPE},
    },
    response::IntoResponse,
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use taskaction_controller::Format;
use tokio::{net::TcpListener, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::supervisor::Supervisor;

const MAX_CONNECTIONS: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST: usize = 32 << 10;

type WithSupervisor = State<Arc<Supervisor>>;

pub async fn serve(listener: TcpListener, supervisor: Arc<Supervisor>) -> Infallible {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route(
            "/healthz",
            get(|State(supervisor): WithSupervisor| async move { probe(supervisor.why_unhealthy()) }),
        )
        .route(
            "/readyz",
            get(|State(supervisor): WithSupervisor| async move { probe(supervisor.why_not_ready()) }),
        );
    let service = TowerToHyperService::new(routes.with_state(supervisor));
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
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_REQUEST);
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(
            http.serve_connection(TokioIo::new(stream), service.clone()),
        )));
        // Lets the connection that has given way close its socket.
        tokio::task::yield_now().await;
    }
}

async fn metrics(State(supervisor): WithSupervisor, headers: HeaderMap) -> impl IntoResponse {
    let accepted = headers
        .get(ACCEPT)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let (format, content_type) = if accepted.contains("application/openmetrics-text") {
        (
            Format::OpenMetrics,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )
    } else {
        (Format::Classic, "text/plain; version=0.0.4; charset=utf-8")
    };
    ([(CONTENT_TYPE, content_type)], supervisor.scrape(format))
}

fn probe(problem: Option<String>) -> (StatusCode, String) {
    match problem {
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
        None => (StatusCode::OK, "ok\n".to_owned()),
    }
}
