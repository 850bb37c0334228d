//! `/metrics`, `/healthz` and `/readyz`.

use std::{io, sync::Arc};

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
use taskaction_controller::Format;
use tokio::net::TcpListener;

use crate::supervisor::Supervisor;

type Shared = State<Arc<Supervisor>>;

pub async fn serve(listener: TcpListener, supervisor: Arc<Supervisor>) -> io::Result<()> {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(|State(supervisor): Shared| async move { probe(supervisor.why_unhealthy()) }))
        .route("/readyz", get(|State(supervisor): Shared| async move { probe(supervisor.why_not_ready()) }));
    axum::serve(listener, routes.with_state(supervisor)).await
}

async fn metrics(State(supervisor): Shared, headers: HeaderMap) -> impl IntoResponse {
    let accepted = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (format, content_type) = if accepted.contains("application/openmetrics-text") {
        (Format::OpenMetrics, "application/openmetrics-text; version=1.0.0; charset=utf-8")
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
