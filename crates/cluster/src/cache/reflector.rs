//! Lists and watches one namespace, or all of them, and copies what it sees into a cache's store.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::Api;
use kube_runtime::watcher::{self, Event, watcher};
use tokio::time::{Instant, sleep, sleep_until};

use super::{CacheOptions, Cached, Shared, WatchErrorKind, WatchHealth, restore};
use crate::{Collection, Key, RawObject, RequestError, describe};

const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(3))
    .without_max_times();
/// How long the store keeps an object that we read or wrote ourselves, and that no watch covers.
const UNWATCHED_LIFETIME: Duration = Duration::from_mins(2);

pub struct Reflector<T> {
    pub shared: Arc<Shared<T>>,
    pub health: Arc<WatchHealth>,
    pub namespace: Option<String>,
}

impl<T: Cached> Reflector<T> {
    pub async fn run(self, collection: Collection, options: CacheOptions) {
        tokio::join!(self.follow(collection, options), self.announce_outages(), self.expire_unwatched());
    }

    async fn follow(&self, Collection { client, resource }: Collection, options: CacheOptions) {
        let client = self
            .health
            .monitor(restore::detect(client, Duration::from_secs(options.watch_timeout.as_secs())));
        let api: Api<RawObject> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        let config = watcher::Config {
            label_selector: options.labels,
            field_selector: options.fields,
            timeout: u32::try_from(options.watch_timeout.as_secs()).ok(),
            ..watcher::Config::default()
        };
        let mut events = watcher(api.clone(), config.clone()).boxed();
        let (mut list_began, mut delays) = (Instant::now(), RETRY.build());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => list_began = Instant::now(),
                Ok(Event::InitApply(object)) => self.apply(&object, Some(list_began)),
                Ok(Event::InitDone) => {
                    self.health.listed();
                    let gone = self.shared.store.lock().drop_unlisted(self.namespace.as_deref(), list_began);
                    self.announce(gone);
                }
                Ok(Event::Apply(object)) => self.apply(&object, None),
                Ok(Event::Delete(object)) => {
                    let gone = self.shared.store.lock().left_watch(&object.key(), object.uid());
                    self.announce(gone.map(|value| (object.key(), value)));
                }
                Err(error) => {
                    let (why, kind) = explain(&error);
                    let message = match kind {
                        // No request was sent, so the message need not name the resource.
                        WatchErrorKind::Kubeconfig => why,
                        _ => format!("cannot watch {}: {why}", resource.plural),
                    };
                    if self.health.error().is_none() {
                        delays = RETRY.build();
                    }
                    if self.health.failed(message.clone(), kind) {
                        tracing::warn!(namespace = self.namespace, error = message, "watch failed");
                    }
                    if !can_resume(&error) {
                        events = watcher(api.clone(), config.clone()).boxed();
                    }
                    sleep(delays.next().unwrap_or_default().max(retry_after(&error))).await;
                }
            }
        }
    }

    fn apply(&self, object: &RawObject, list_began: Option<Instant>) {
        let mut store = self.shared.store.lock();
        if !store.is_up_to_date(object, list_began) {
            let value = store.insert(object, (self.shared.decode)(object), true);
            drop(store);
            (self.shared.on_change)(&object.key(), &value);
        }
    }

    /// Notifies the listener of every object when the watch breaks, since it must then read them live,
    /// and again when the watch has recovered.
    async fn announce_outages(&self) {
        let (mut changes, mut was_broken) = (self.shared.health_changes.subscribe(), false);
        loop {
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(self.health.broken_at()), if !was_broken => {}
            }
            if was_broken != self.health.is_broken() {
                was_broken = !was_broken;
                self.shared.health_changes.send_replace(());
                let everything = self.shared.store.lock().within(self.namespace.as_deref());
                self.announce(everything);
            }
        }
    }

    async fn expire_unwatched(&self) {
        loop {
            sleep(UNWATCHED_LIFETIME).await;
            let dropped =
                self.shared.store.lock().drop_unwatched(self.namespace.as_deref(), UNWATCHED_LIFETIME);
            self.announce(dropped);
        }
    }

    fn announce(&self, changed: impl IntoIterator<Item = (Key, Arc<T>)>) {
        for (key, value) in changed {
            (self.shared.on_change)(&key, &value);
        }
    }
}

/// False if the server cannot continue from our resource version. kube-runtime's watcher would retry
/// with that version for ever, so we start a new one, which lists again.
fn can_resume(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchStartFailed(kube::Error::Api(status)) => !matches!(status.code, 410 | 504),
        watcher::Error::WatchError(_) | watcher::Error::WatchFailed(kube::Error::SerdeError(_)) => false,
        _ => true,
    }
}

fn retry_after(error: &watcher::Error) -> Duration {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    let (InitialListFailed(kube::Error::Api(status))
    | WatchStartFailed(kube::Error::Api(status))
    | WatchError(status)) = error
    else {
        return Duration::ZERO;
    };
    Duration::from_secs(status.details.as_ref().map_or(0, |details| details.retry_after_seconds.into()))
}

fn explain(error: &watcher::Error) -> (String, WatchErrorKind) {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status) => match status.code {
            401 => (format!("refused: {}", status.message), WatchErrorKind::Unauthorized),
            403 => (format!("refused: {}", status.message), WatchErrorKind::Forbidden),
            404 => (status.message.clone(), WatchErrorKind::NotFound),
            _ => (status.message.clone(), WatchErrorKind::ServerError),
        },
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => {
            match RequestError::within(cause) {
                Some(RequestError::Kubeconfig(why)) => (why.to_string(), WatchErrorKind::Kubeconfig),
                _ => (describe(cause), WatchErrorKind::Unreachable),
            }
        }
        NoResourceVersion => (error.to_string(), WatchErrorKind::ServerError),
    }
}
