//! Runs kube-runtime's `watcher` on one namespace, or all of them, and copies what it sees into a cache's store.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::StreamExt;
use kube::{Api, Error};
use kube_runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    CacheOptions, Cached, Contents, WatchErrorKind, WatchHealth, catch_up::CatchUp, interceptor::Interceptor,
};
use crate::{Collection, Key, RawObject, RequestError, describe};

const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(3))
    .without_max_times();
/// How long the store keeps an object that we read or wrote ourselves, and that no watch covers.
const UNWATCHED_LIFETIME: Duration = Duration::from_mins(2);

pub struct Reflector<T> {
    pub contents: Arc<Contents<T>>,
    pub health: Arc<WatchHealth>,
    pub namespace: Option<String>,
    pub list_began: Mutex<Instant>,
}

impl<T: Cached> Reflector<T> {
    pub async fn run(self: Arc<Self>, collection: Collection, options: CacheOptions) {
        let catch_up = CatchUp {
            collection: &collection,
            namespace: self.namespace.as_deref().unwrap_or_default(),
            options: &options,
            health: &self.health,
        };
        tokio::join!(
            self.follow(collection.clone(), options.clone()),
            catch_up.whenever_behind(self.contents.health_changes.subscribe()),
            self.announce_outages(),
            self.expire_unwatched()
        );
    }

    async fn follow(self: &Arc<Self>, collection: Collection, options: CacheOptions) {
        let config = watcher::Config {
            label_selector: options.labels.clone(),
            field_selector: options.fields.clone(),
            timeout: u32::try_from(options.watch_timeout.as_secs()).ok(),
            ..watcher::Config::default()
        };
        let reflector = self.clone();
        let interceptor = Interceptor {
            collection: collection.clone(),
            namespace: self.namespace.clone().unwrap_or_default(),
            options,
            health: self.health.clone(),
            on_listed: Box::new(move |object| reflector.apply_listed(&object)),
            watch_began: Mutex::default(),
        };
        let api = match &self.namespace {
            Some(namespace) => {
                Api::namespaced_with(interceptor.into_client(), namespace, &collection.resource)
            }
            None => Api::all_with(interceptor.into_client(), &collection.resource),
        };
        let mut delays = RETRY.build();
        let mut events = watcher(api.clone(), config.clone()).boxed();
        while let Some(event) = events.next().await {
            let error = match event {
                Ok(event) => {
                    self.take_in(event);
                    continue;
                }
                Err(
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error)
                    | watcher::Error::WatchFailed(error),
                ) => error,
                Err(watcher::Error::WatchError(status)) => Error::Api(status),
                Err(other @ watcher::Error::NoResourceVersion) => Error::Service(other.into()),
            };
            // `watcher` itself lists again only after a 410 in the middle of a watch.
            if !can_resume(&error) {
                events = watcher(api.clone(), config.clone()).boxed();
            }
            self.back_off(&error, &collection, &mut delays).await;
        }
    }

    fn take_in(&self, event: Event<RawObject>) {
        if let Event::Apply(object) | Event::Delete(object) = &event {
            self.health.set_position(object.resource_version());
        }
        match event {
            Event::Init => *self.list_began.lock() = Instant::now(),
            Event::InitApply(object) => self.apply_listed(&object),
            Event::InitDone => {
                let began = *self.list_began.lock();
                self.health.listed(began);
                let gone = self
                    .contents
                    .store
                    .lock()
                    .drop_unlisted(self.namespace.as_deref(), began);
                self.announce(gone);
            }
            Event::Apply(object) => self.apply(&object, None),
            Event::Delete(object) => {
                let gone = self.contents.store.lock().left_watch(&object.key(), object.uid());
                self.announce(gone.map(|value| (object.key(), value)));
            }
        }
    }

    fn apply_listed(&self, object: &RawObject) {
        self.health.listing();
        self.apply(object, Some(*self.list_began.lock()));
    }

    async fn back_off(&self, error: &Error, collection: &Collection, delays: &mut ExponentialBackoff) {
        let (why, kind) = explain(error);
        let message = match kind {
            // No request was sent, so the message need not name the resource.
            WatchErrorKind::Kubeconfig => why,
            _ => format!("cannot watch {}: {why}", collection.resource.plural),
        };
        if self.health.error().is_none() {
            *delays = RETRY.build();
        }
        if self.health.failed(message.clone(), kind) {
            tracing::warn!(namespace = self.namespace, error = message, "watch failed");
        }
        sleep(delays.next().unwrap_or_default().max(retry_after(error))).await;
    }

    fn apply(&self, object: &RawObject, list_began: Option<Instant>) {
        let mut store = self.contents.store.lock();
        if !store.is_up_to_date(object, list_began) {
            let value = store.insert(object, (self.contents.decode)(object), true);
            drop(store);
            (self.contents.on_change)(&object.key(), &value);
        }
    }

    /// Notifies the listener of every object when the watch breaks, since it must then read them live,
    /// and again when the watch has recovered.
    async fn announce_outages(&self) {
        let mut changes = self.contents.health_changes.subscribe();
        let mut was_broken = false;
        loop {
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = sleep_until(self.health.broken_at()), if !was_broken => {}
            }
            if was_broken != self.health.is_broken() {
                was_broken = !was_broken;
                self.contents.health_changes.send_replace(());
                let everything = self.contents.store.lock().within(self.namespace.as_deref());
                self.announce(everything);
            }
        }
    }

    async fn expire_unwatched(&self) {
        loop {
            sleep(UNWATCHED_LIFETIME).await;
            let dropped = self
                .contents
                .store
                .lock()
                .drop_unwatched(self.namespace.as_deref(), UNWATCHED_LIFETIME);
            self.announce(dropped);
        }
    }

    fn announce(&self, changed: impl IntoIterator<Item = (Key, Arc<T>)>) {
        // A fixed order lets a simulation be replayed.
        let mut changed: Vec<_> = changed.into_iter().collect();
        changed.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        for (key, value) in changed {
            (self.contents.on_change)(&key, &value);
        }
    }
}

/// False if the server cannot continue from our resource version, or if we may have missed an event.
fn can_resume(error: &Error) -> bool {
    match error {
        Error::Api(status) => !matches!(status.code, 410 | 500 | 504),
        Error::SerdeError(_) => false,
        _ => true,
    }
}

fn retry_after(error: &Error) -> Duration {
    let Error::Api(status) = error else {
        return Duration::ZERO;
    };
    Duration::from_secs(
        status
            .details
            .as_ref()
            .map_or(0, |details| details.retry_after_seconds.into()),
    )
}

fn explain(error: &Error) -> (String, WatchErrorKind) {
    match (error, RequestError::within(error)) {
        (Error::Api(status), _) => match status.code {
            401 => (
                format!("refused: {}", status.message),
                WatchErrorKind::Unauthorized,
            ),
            403 => (format!("refused: {}", status.message), WatchErrorKind::Forbidden),
            404 => (status.message.clone(), WatchErrorKind::NotFound),
            429 => (status.message.clone(), WatchErrorKind::Throttled),
            _ => (status.message.clone(), WatchErrorKind::ServerError),
        },
        (_, Some(RequestError::Kubeconfig(why))) => (why.to_string(), WatchErrorKind::Kubeconfig),
        _ => (describe(error), WatchErrorKind::Unreachable),
    }
}
