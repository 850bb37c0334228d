//! Asks the API server whose token a request has, and whether that user may get `/metrics`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::Next,
    response::Response,
};
use k8s_openapi::api::{
    authentication::v1::TokenReview,
    authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use taskaction_cluster::describe;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, timeout};

/// A reader is checked again after this long.
const TRUST: Duration = Duration::from_mins(1);
/// Metrics matter most while the API server is away, so a reader is then trusted for longer.
const TRUST_IN_AN_OUTAGE: Duration = Duration::from_hours(1);
/// Anyone who can reach the port can make us ask, so strangers' reviews are spaced out.
const BETWEEN_STRANGERS: Duration = Duration::from_millis(100);
/// Less than the time that Prometheus gives a scrape.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Readers {
    client: Client,
    /// When each token was last allowed.
    allowed: Mutex<HashMap<String, Instant>>,
    turns: tokio::sync::Mutex<Interval>,
}

pub async fn guard(
    State(readers): State<Arc<Readers>>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let header = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let token = header
        .and_then(|header| header.strip_prefix("Bearer "))
        .ok_or(StatusCode::UNAUTHORIZED)?;
    readers.check(token.trim()).await?;
    Ok(next.run(request).await)
}

impl Readers {
    pub fn new(client: Client) -> Self {
        let mut turns = interval(BETWEEN_STRANGERS);
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            client,
            allowed: Mutex::default(),
            turns: turns.into(),
        }
    }

    async fn check(&self, token: &str) -> Result<(), StatusCode> {
        self.allowed
            .lock()
            .retain(|_, at| at.elapsed() < TRUST_IN_AN_OUTAGE);
        let allowed_at = self.allowed.lock().get(token).copied();
        match allowed_at {
            Some(at) if at.elapsed() < TRUST => return Ok(()),
            Some(_) => {}
            None => drop(self.turns.lock().await.tick().await),
        }
        let answer = timeout(REVIEW_TIMEOUT, self.review(token)).await;
        match answer.map_or(Err("no answer in time".to_owned()), |it| {
            it.map_err(|error| describe(&error))
        }) {
            Ok(StatusCode::OK) => {
                self.allowed.lock().insert(token.to_owned(), Instant::now());
                Ok(())
            }
            Ok(refusal) => {
                self.allowed.lock().remove(token);
                Err(refusal)
            }
            Err(error) => {
                tracing::warn!(error, "cannot review the token of a reader of metrics");
                allowed_at.map(drop).ok_or(StatusCode::SERVICE_UNAVAILABLE)
            }
        }
    }

    async fn review(&self, token: &str) -> Result<StatusCode, kube::Error> {
        let params = PostParams::default();
        let mut who = TokenReview::default();
        token.clone_into(&mut who.spec.token);
        let status = Api::all(self.client.clone()).create(&params, &who).await?.status;
        let Some(user) = status
            .filter(|it| it.authenticated == Some(true))
            .and_then(|it| it.user)
        else {
            return Ok(StatusCode::UNAUTHORIZED);
        };
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some("/metrics".to_owned()),
                verb: Some("get".to_owned()),
            }),
            resource_attributes: None,
        };
        let may = SubjectAccessReview {
            spec,
            ..SubjectAccessReview::default()
        };
        let status = Api::all(self.client.clone()).create(&params, &may).await?.status;
        Ok(if status.is_some_and(|it| it.allowed) {
            StatusCode::OK
        } else {
            StatusCode::FORBIDDEN
        })
    }
}
