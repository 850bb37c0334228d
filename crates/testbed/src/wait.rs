use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep};

/// Far more than anything takes, so that a busy machine fails no test.
const PATIENCE: Duration = Duration::from_mins(2);

/// Repeats `probe` until it succeeds. If it never does, its last error says what was seen instead.
pub async fn eventually<T>(mut probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match probe().await {
            Err(_) if began.elapsed() < PATIENCE => {
                sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250)))
                    .await;
            }
            result => return result.context("gave up waiting"),
        }
    }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    eventually(async || holds().then_some(()).with_context(|| format!("not yet: {what}"))).await
}

/// The time of day by tokio's clock, which may be paused. On each thread it begins at a whole second, so that the same
/// steps are always rounded in the same way.
pub fn now() -> Timestamp {
    thread_local! {
        static ORIGIN: (Timestamp, Instant) =
            (Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(), Instant::now());
    }
    ORIGIN.with(|(time, instant)| *time + instant.elapsed())
}
