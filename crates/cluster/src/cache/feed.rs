//! Keeps one namespace of a cache, or all of them, up to date.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kube::Api;
use kube_runtime::watcher::{self, Event, watcher};
use tokio::time::{Instant, interval, sleep};

use super::{CacheOptions, Cached, Pulse, Shared, TroubleKind};
use crate::{Collection, Key, RawObject, RequestError, describe};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const UNWATCHED_LIFETIME: Duration = Duration::from_mins(2);

pub struct Feed<T> {
    pub shared: Arc<Shared<T>>,
    pub pulse: Arc<Pulse>,
    pub namespace: Option<String>,
}

impl<T: Cached> Feed<T> {
    pub async fn run(self, collection: Collection, options: CacheOptions) {
        tokio::join!(self.follow(collection, options), self.announce_changes_of_trust(), self.sweep());
    }

    async fn follow(&self, Collection { client, resource }: Collection, options: CacheOptions) {
        let client = self.pulse.tap(client);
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
        let (mut list_began, mut pause) = (Instant::now(), FIRST_PAUSE);
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => list_began = Instant::now(),
                Ok(Event::InitApply(object)) => self.apply(&object, Some(list_began)),
                Ok(Event::InitDone) => {
                    self.pulse.listed();
                    let gone = self.shared.store.lock().drop_unlisted(self.namespace.as_deref(), list_began);
                    self.announce(gone);
                }
                Ok(Event::Apply(object)) => self.apply(&object, None),
                Ok(Event::Delete(object)) => {
                    let gone = self.shared.store.lock().remove(&object.key(), object.uid());
                    self.announce(gone.map(|value| (object.key(), value)));
                }
                Err(error) => {
                    let (why, kind) = explain(&error);
                    let message = match kind {
                        // No watch was tried, so the kind of object is beside the point.
                        TroubleKind::Kubeconfig => why,
                        _ => format!("cannot watch {}: {why}", resource.plural),
                    };
                    let just_began = self.pulse.trouble().is_none();
                    if self.pulse.failed(message.clone(), kind) {
                        tracing::warn!(namespace = self.namespace, error = message, "watch failed");
                    }
                    if !can_resume(&error) {
                        events = watcher(api.clone(), config.clone()).boxed();
                    }
                    pause = if just_began { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
                    sleep(pause).await;
                }
            }
        }
    }

    fn apply(&self, object: &RawObject, list_began: Option<Instant>) {
        let mut store = self.shared.store.lock();
        if !store.knows(object, list_began) {
            let value = store.insert(object, (self.shared.decode)(object), true);
            drop(store);
            (self.shared.on_change)(&object.key(), &value);
        }
    }

    /// Those who rely on the watch must hear when they no longer can, and when they can again.
    async fn announce_changes_of_trust(&self) {
        let (mut ticks, mut lost) = (interval(Duration::from_millis(500)), false);
        loop {
            ticks.tick().await;
            if lost != (!self.pulse.is_current() && self.pulse.trouble().is_some()) {
                lost = !lost;
                let everything = self.shared.store.lock().within(self.namespace.as_deref());
                self.announce(everything);
            }
        }
    }

    async fn sweep(&self) {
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

/// The watcher would offer the same version for ever to a server that has no use for it.
fn can_resume(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchStartFailed(kube::Error::Api(status)) => !matches!(status.code, 410 | 504),
        watcher::Error::WatchError(_) | watcher::Error::WatchFailed(kube::Error::SerdeError(_)) => false,
        _ => true,
    }
}

fn explain(error: &watcher::Error) -> (String, TroubleKind) {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchError(status) => match status.code {
            401 => (format!("refused: {}", status.message), TroubleKind::Unauthorized),
            403 => (format!("refused: {}", status.message), TroubleKind::Forbidden),
            404 => (status.message.clone(), TroubleKind::NotFound),
            _ => (status.message.clone(), TroubleKind::ServerError),
        },
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => {
            match RequestError::within(cause) {
                Some(RequestError::Kubeconfig(why)) => (why.to_string(), TroubleKind::Kubeconfig),
                _ => (describe(cause), TroubleKind::Unreachable),
            }
        }
        NoResourceVersion => (error.to_string(), TroubleKind::ServerError),
    }
}
