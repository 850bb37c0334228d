//! `/metrics`, `/healthz` and `/readyz`.

mod readers;
mod server;
pub mod tls;

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{
        HeaderMap, StatusCode,
        header::{ACCEPT, CONTENT_TYPE},
    },
    middleware,
    response::IntoResponse,
    routing::get,
};
use taskaction_controller::Format;
use tokio::net::TcpListener;

use self::{readers::Readers, tls::Certificate};
use crate::supervisor::Supervisor;

type WithSupervisor = State<Arc<Supervisor>>;

/// With a `secure` listener, the plain one only says whether the probes pass, since their reasons can name namespaces.
pub async fn serve(
    plain: TcpListener,
    secure: Option<(TcpListener, Certificate)>,
    supervisor: Arc<Supervisor>,
) -> Infallible {
    let probes = Router::new()
        .route(
            "/healthz",
            get(async |State(it): WithSupervisor| probe(it.why_unhealthy())),
        )
        .route(
            "/readyz",
            get(async |State(it): WithSupervisor| probe(it.why_not_ready())),
        )
        .with_state(supervisor.clone());
    let everything = probes
        .clone()
        .route("/metrics", get(metrics).with_state(supervisor.clone()));
    let Some((secure, certificate)) = secure else {
        return server::run(plain, None, everything).await;
    };
    let readers = Arc::new(Readers::new(supervisor.client()));
    let guarded = everything.layer(middleware::from_fn_with_state(readers, readers::guard));
    let without_reasons = probes.layer(middleware::map_response(
        async |answer: axum::response::Response| (answer.status(), format!("{}\n", answer.status())),
    ));
    tokio::select! {
        never = server::run(plain, None, without_reasons) => never,
        never = server::run(secure, Some(certificate), guarded) => never,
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
