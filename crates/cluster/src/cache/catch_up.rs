//! Finds out, without listing again, that a watch has shown everything up to the present.
//!
//! The server names its present resource version. A busy watch soon passes it. A quiet one never does, since that
//! version counts every change in etcd. For that case a second watch starts where the first one stands: if the server
//! ends it at its timeout with nothing to tell, then nothing lies between the two.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Error,
    api::{WatchEvent, WatchParams},
};
use serde::de::IgnoredAny;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{CacheOptions, WatchHealth};
use crate::{Collection, describe};

/// The shortest timeout that a watch can have.
const PROBE: Duration = Duration::from_secs(1);
const PROBE_LIMIT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

pub struct CatchUp<'a> {
    pub collection: &'a Collection,
    /// Empty for all namespaces.
    pub namespace: &'a str,
    pub options: &'a CacheOptions,
    pub health: &'a WatchHealth,
}

impl CatchUp<'_> {
    pub async fn whenever_behind(&self, mut changes: watch::Receiver<()>) {
        let health = self.health;
        let is_due = |(): &()| health.behind_since().is_some() && health.is_listed() && !health.has_failed();
        while changes.wait_for(is_due).await.is_ok() {
            let began = Instant::now();
            match self.pass_the_present().await {
                Ok(()) => health.caught_up_with(began),
                Err(error) => {
                    tracing::warn!(
                        error = describe(&error),
                        "cannot tell whether the watch is up to date"
                    );
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn pass_the_present(&self) -> Result<(), Error> {
        let fields = self.options.fields.as_deref();
        let present = self.collection.current_version(self.namespace, fields).await?;
        loop {
            let position = self.health.position();
            let versions = position.parse::<u128>().ok().zip(present.parse().ok());
            if versions.is_some_and(|(ours, present)| ours >= present) {
                return Ok(());
            }
            let has_moved = async {
                while self.health.position() == position {
                    sleep(POLL).await;
                }
            };
            let mut has_moved = pin!(has_moved);
            tokio::select! {
                biased;
                () = &mut has_moved => {}
                probed = timeout(PROBE_LIMIT, self.has_nothing_after(&position)) => {
                    if probed.unwrap_or(Ok(false))? {
                        return Ok(());
                    }
                    let _ = timeout(RETRY, has_moved).await;
                }
            }
        }
    }

    async fn has_nothing_after(&self, position: &str) -> Result<bool, Error> {
        let params = WatchParams {
            label_selector: self.options.labels.clone(),
            field_selector: self.options.fields.clone(),
            timeout: PROBE.as_secs().try_into().ok(),
            bookmarks: false,
            ..WatchParams::default()
        };
        let request = kube::core::Request::new(self.collection.path(self.namespace))
            .watch(&params, position)
            .map_err(Error::BuildRequest)?;
        let began = Instant::now();
        let mut events = pin!(
            self.collection
                .client
                .request_events::<IgnoredAny>(request)
                .await?
        );
        match events.next().await.transpose()? {
            Some(WatchEvent::Error(status)) => Err(Error::Api(status)),
            Some(_) => Ok(false),
            // One that ends sooner was cut off.
            None => Ok(began.elapsed() >= PROBE),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;
    use taskaction_testbed::fake_api::FakeApi;

    use super::*;
    use crate::{Cache, Cached, Key};

    impl Cached for () {}

    #[tokio::test(start_paused = true)]
    async fn a_late_watch_is_waited_for_and_a_quiet_one_is_not() {
        let api = FakeApi::default();
        api.set_watch_delay(Duration::from_secs(7));
        let options = CacheOptions {
            namespaces: Vec::new(),
            labels: None,
            fields: None,
            watch_timeout: Duration::from_mins(1),
        };
        let cache = Cache::start(&Collection::of::<Pod>(api.client()), &options, |_| (), |_, _| {});
        cache.synced().await;
        for (written, seconds) in [("secrets", 1), ("pods", 7)] {
            api.apply(written, "a", &json!({}));
            api.apply("leases", "a", &json!({}));
            let began = Instant::now();
            cache.fall_behind();
            assert!(!cache.is_current(""));
            cache.caught_up().await;
            let is_seen = cache
                .get(&Key::new("default", "a"))
                .is_some_and(|found| found.watched);
            assert_eq!(is_seen, written == "pods");
            assert!((seconds..=seconds + 1).contains(&began.elapsed().as_secs()));
        }
    }
}
