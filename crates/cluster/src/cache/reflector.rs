//! Lists and watches one namespace, or all of them, and copies what it sees into a cache's store.

use std::{pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::StreamExt;
use kube::{
    Api, Error,
    api::{ListParams, WatchEvent, WatchParams},
    core::Status,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{CacheOptions, Cached, Contents, WatchErrorKind, WatchHealth};
use crate::{Collection, Key, RawObject, RequestError, describe};

/// How far from its timeout a watch may end and still count as unbroken.
const TIMEOUT_TOLERANCE: Duration = Duration::from_secs(1);
/// A watch that resumes with a backlog sends its first event sooner than this.
const SUSPICIOUS_SILENCE: Duration = Duration::from_millis(250);
/// A watch that has sent nothing for this long after its timeout is given up.
const SILENCE_MARGIN: Duration = Duration::from_secs(5);
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(3))
    .without_max_times();
/// How long the store keeps an object that we read or wrote ourselves, and that no watch covers.
const UNWATCHED_LIFETIME: Duration = Duration::from_mins(2);

/// How the last watch ended, which decides when we check for a restore of etcd.
#[derive(Clone, Copy, PartialEq)]
enum WatchEnd {
    /// At its timeout, so nothing needs checking.
    OnTime,
    /// Without an error. A busy server closes a watch that lags, again and again, and a check before each
    /// new one would add to the lag. So we check only if the new watch is silent.
    OffSchedule,
    /// We check before the next watch, since opening one makes the cache trusted again.
    Failed,
}

pub struct Reflector<T> {
    pub contents: Arc<Contents<T>>,
    pub health: Arc<WatchHealth>,
    pub namespace: Option<String>,
}

impl<T: Cached> Reflector<T> {
    pub async fn run(self, collection: Collection, options: CacheOptions) {
        tokio::join!(self.follow(collection, options), self.announce_outages(), self.expire_unwatched());
    }

    async fn follow(&self, plain: Collection, options: CacheOptions) {
        let collection = Collection::new(self.health.monitor(plain.client.clone()), plain.resource.clone());
        let mut delays = RETRY.build();
        loop {
            let mut version = match self.list(&collection, &options).await {
                Ok(version) => version,
                Err(error) => {
                    self.back_off(&error, &collection, &mut delays).await;
                    continue;
                }
            };
            let mut last_end = WatchEnd::OnTime;
            loop {
                let (began, ours) = (Instant::now(), version.clone());
                let check = || self.check_for_restore(&plain, &options, &ours);
                let watched = async {
                    if last_end == WatchEnd::Failed {
                        check().await?;
                    }
                    let while_silent = async {
                        if last_end == WatchEnd::OffSchedule {
                            sleep(SUSPICIOUS_SILENCE).await;
                            check().await?;
                        }
                        Ok(())
                    };
                    self.watch(&collection, &options, &mut version, while_silent).await
                };
                let result = watched.await;
                last_end = match began.elapsed().abs_diff(options.watch_timeout) {
                    _ if result.is_err() => WatchEnd::Failed,
                    deviation if deviation > TIMEOUT_TOLERANCE => WatchEnd::OffSchedule,
                    _ => WatchEnd::OnTime,
                };
                if let Err(error) = result {
                    self.back_off(&error, &collection, &mut delays).await;
                    if !can_resume(&error) {
                        break;
                    }
                }
            }
        }
    }

    /// Returns the list's resource version.
    async fn list(&self, collection: &Collection, options: &CacheOptions) -> Result<String, Error> {
        let params = ListParams {
            label_selector: options.labels.clone(),
            field_selector: options.fields.clone(),
            ..ListParams::default()
        };
        let (namespace, began) = (self.namespace.as_deref(), Instant::now());
        let apply = |object| {
            self.health.listing();
            self.apply(&object, Some(began));
        };
        let version = collection.for_each(namespace.unwrap_or_default(), &params, apply).await?;
        self.health.listed();
        let gone = self.contents.store.lock().drop_unlisted(namespace, began);
        self.announce(gone);
        Ok(version)
    }

    /// One watch request, which moves `version` forward. The first event cancels `while_silent`.
    async fn watch(
        &self,
        collection: &Collection,
        options: &CacheOptions,
        version: &mut String,
        while_silent: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let Collection { client, resource } = collection.clone();
        let api: Api<RawObject> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        let params = WatchParams {
            label_selector: options.labels.clone(),
            field_selector: options.fields.clone(),
            timeout: u32::try_from(options.watch_timeout.as_secs()).ok(),
            ..WatchParams::default()
        };
        let mut events = pin!(api.watch(&params, version).await?.peekable());
        tokio::select! {
            Some(_) = events.as_mut().peek() => {}
            result = while_silent => result?,
        }
        while let Ok(Some(event)) = timeout(options.watch_timeout + SILENCE_MARGIN, events.next()).await {
            *version = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.apply(&object, None);
                    object.resource_version().to_owned()
                }
                WatchEvent::Deleted(object) => {
                    let gone = self.contents.store.lock().left_watch(&object.key(), object.uid());
                    self.announce(gone.map(|value| (object.key(), value)));
                    object.resource_version().to_owned()
                }
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(Error::Api(status)),
            };
        }
        Ok(())
    }

    /// Fails as an expired watch does if etcd has been restored from an older copy.
    ///
    /// An API server accepts a watch from a version that it has not reached, and sends nothing until it has.
    /// But a restore breaks every watch, so the server's own version is asked for after each break.
    async fn check_for_restore(
        &self,
        collection: &Collection,
        options: &CacheOptions,
        ours: &str,
    ) -> Result<(), Error> {
        // RBAC may allow only the one object that the options name.
        let (namespace, fields) = (self.namespace.as_deref().unwrap_or_default(), options.fields.as_deref());
        let theirs = collection.current_version(namespace, fields).await?;
        if theirs.parse::<u128>().ok().zip(ours.parse().ok()).is_some_and(|(theirs, ours)| theirs < ours) {
            let message = "the server's resource version has gone back, as after a restore of etcd";
            return Err(Error::Api(Status::failure(message, "Expired").with_code(410).boxed()));
        }
        Ok(())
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
        let (mut changes, mut was_broken) = (self.contents.health_changes.subscribe(), false);
        loop {
            tokio::select! {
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
            let dropped =
                self.contents.store.lock().drop_unwatched(self.namespace.as_deref(), UNWATCHED_LIFETIME);
            self.announce(dropped);
        }
    }

    fn announce(&self, changed: impl IntoIterator<Item = (Key, Arc<T>)>) {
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
    let Error::Api(status) = error else { return Duration::ZERO };
    Duration::from_secs(status.details.as_ref().map_or(0, |details| details.retry_after_seconds.into()))
}

fn explain(error: &Error) -> (String, WatchErrorKind) {
    match (error, RequestError::within(error)) {
        (Error::Api(status), _) => match status.code {
            401 => (format!("refused: {}", status.message), WatchErrorKind::Unauthorized),
            403 => (format!("refused: {}", status.message), WatchErrorKind::Forbidden),
            404 => (status.message.clone(), WatchErrorKind::NotFound),
            _ => (status.message.clone(), WatchErrorKind::ServerError),
        },
        (_, Some(RequestError::Kubeconfig(why))) => (why.to_string(), WatchErrorKind::Kubeconfig),
        _ => (describe(error), WatchErrorKind::Unreachable),
    }
}
