//! A watch cache that also stores the responses to our own reads and writes.
//!
//! kube-runtime's `Store` is not used, because it can neither take in responses nor merge several
//! namespaces.

mod catch_up;
mod health;
mod interceptor;
mod reflector;
mod store;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::health::{WatchError, WatchErrorKind};
use self::{health::WatchHealth, reflector::Reflector, store::Store};
use crate::{Collection, Key, RawObject};

/// What a cache keeps of each object: as little as its user needs.
pub trait Cached: Send + Sync + 'static {
    /// A second key under which [`Cache::owned_by`] finds the object.
    fn owner(&self) -> Option<&Key> {
        None
    }

    /// Called when a new version replaces `earlier`, to keep facts that the new version no longer shows.
    fn inherit(&mut self, _earlier: &Self) {}

    /// Whether the object cannot have been deleted without our seeing it, because it has our finalizer.
    ///
    /// A watch reports an object whose labels no longer match as deleted. If this is true, the cache
    /// keeps the object, and marks it as needing a live read.
    fn cannot_vanish(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
pub struct CacheOptions {
    /// The namespaces to watch. Empty means all of them.
    pub namespaces: Vec<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// How long one watch request lasts. A watch that has gone silent is replaced after as long.
    pub watch_timeout: Duration,
}

pub struct Found<T> {
    pub value: Arc<T>,
    /// Whether a working watch will tell of its next change.
    pub watched: bool,
    /// How long ago the server last showed it to us.
    pub age: Duration,
}

/// The objects of one collection, decoded as `T`. Dropping it ends the watches.
pub struct Cache<T> {
    collection: Collection,
    contents: Arc<Contents<T>>,
    watches: Vec<Watch>,
}

struct Watch {
    /// `None` for all namespaces.
    namespace: Option<String>,
    health: Arc<WatchHealth>,
    _reflector: AbortOnDropHandle<()>,
}

type Decoder<T> = dyn Fn(&RawObject) -> T + Send + Sync;
type Listener<T> = dyn Fn(&Key, &Arc<T>) + Send + Sync;

struct Contents<T> {
    store: Mutex<Store<T>>,
    decode: Box<Decoder<T>>,
    on_change: Box<Listener<T>>,
    health_changes: watch::Sender<()>,
}

impl<T: Cached> Cache<T> {
    /// `on_change` is called for each watch event, deletions included, unless the event only repeats
    /// the response to one of our own writes.
    pub fn start(
        collection: &Collection,
        options: &CacheOptions,
        decode: impl Fn(&RawObject) -> T + Send + Sync + 'static,
        on_change: impl Fn(&Key, &Arc<T>) + Send + Sync + 'static,
    ) -> Self {
        let contents = Arc::new(Contents {
            store: Mutex::default(),
            decode: Box::new(decode),
            on_change: Box::new(on_change),
            health_changes: watch::Sender::new(()),
        });
        let mut scopes: Vec<_> = options.namespaces.iter().cloned().map(Some).collect();
        if scopes.is_empty() {
            scopes.push(None);
        }
        let watches = scopes.into_iter().map(|namespace| {
            let health = Arc::new(WatchHealth::new(
                options.watch_timeout,
                contents.health_changes.clone(),
            ));
            let reflector = Arc::new(Reflector {
                contents: contents.clone(),
                health: health.clone(),
                namespace: namespace.clone(),
                list_began: Mutex::new(Instant::now()),
            });
            let task = tokio::spawn(
                reflector
                    .run(collection.clone(), options.clone())
                    .in_current_span(),
            );
            Watch {
                namespace,
                health,
                _reflector: AbortOnDropHandle::new(task),
            }
        });
        Self {
            watches: watches.collect(),
            contents,
            collection: collection.clone(),
        }
    }

    pub fn get(&self, key: &Key) -> Option<Found<T>> {
        let mut found = self.contents.store.lock().get(key)?;
        found.watched &= self.is_current(&key.namespace);
        Some(found)
    }

    pub fn owned_by(&self, owner: &Key) -> Vec<(Key, Arc<T>)> {
        self.contents.store.lock().owned_by(owner)
    }

    pub fn count_owned_by(&self, owner: &Key) -> usize {
        self.contents.store.lock().count_owned_by(owner)
    }

    pub fn all(&self) -> Vec<(Key, Arc<T>)> {
        self.contents.store.lock().within(None)
    }

    /// Reads the object from the API server, and updates the cache with the answer.
    pub async fn read_live(&self, key: &Key) -> Result<Option<Arc<T>>, kube::Error> {
        let known = self.contents.store.lock().uid(key);
        let live = self.collection.get(key).await?;
        if let (None, Some(uid)) = (&live, known) {
            self.forget(key, &uid);
        }
        Ok(live.map(|object| self.learn(&object)))
    }

    /// Stores an object that we have just read or created, and returns its newest known version.
    pub fn learn(&self, object: &RawObject) -> Arc<T> {
        self.contents.store.lock().learn(object, &self.contents.decode)
    }

    /// Stores the response to a write, unless the watch has already reported a later version or the
    /// object's deletion. Returns the response, decoded.
    pub fn update(&self, object: &RawObject) -> Arc<T> {
        if let Some(value) = self.contents.store.lock().same_version(object) {
            return value;
        }
        let value = (self.contents.decode)(object);
        let mut store = self.contents.store.lock();
        if store.is_behind(object) {
            store.insert(object, value, false)
        } else {
            Arc::new(value)
        }
    }

    /// Drops an object that the server says is gone.
    pub fn forget(&self, key: &Key, uid: &str) {
        self.contents.store.lock().remove(key, uid);
    }

    /// Whether the namespace has been listed, and its watch works or has failed only briefly. The empty name stands for all.
    pub fn is_current(&self, namespace: &str) -> bool {
        if namespace.is_empty() {
            return self.watches.iter().all(|watch| watch.health.is_current());
        }
        self.health_in(namespace).is_some_and(WatchHealth::is_current)
    }

    /// Whether the first list of every namespace has ended, in success or in an error.
    pub fn is_synced(&self) -> bool {
        self.watches
            .iter()
            .all(|watch| watch.health.is_listed() || watch.health.error().is_some())
    }

    /// Waits until [`Self::is_synced`].
    pub async fn synced(&self) {
        // The cache owns the sender, so this cannot fail.
        let _ = self.health_changes().wait_for(|()| self.is_synced()).await;
    }

    /// Others may have written what the watches have not shown yet. No namespace is current until its watch has passed
    /// a resource version that the server gives after this call.
    pub fn fall_behind(&self) {
        self.watches.iter().for_each(|watch| watch.health.fall_behind());
    }

    pub fn is_behind(&self, namespace: &str) -> bool {
        self.health_in(namespace)
            .is_some_and(|health| health.behind_since().is_some())
    }

    /// Waits until nothing that has been listed is behind.
    pub async fn caught_up(&self) {
        let is_done = |watch: &Watch| watch.health.behind_since().is_none() || !watch.health.is_listed();
        let _ = self
            .health_changes()
            .wait_for(|()| self.watches.iter().all(is_done))
            .await;
    }

    /// Signalled when a list ends, and when a watch fails, recovers, falls behind or catches up.
    pub fn health_changes(&self) -> watch::Receiver<()> {
        self.contents.health_changes.subscribe()
    }

    /// The error of the watch that has been failing longest, if any is failing.
    pub fn watch_error(&self) -> Option<WatchError> {
        self.watches
            .iter()
            .filter_map(|watch| watch.health.error())
            .max_by_key(|error| error.lasted)
    }

    pub fn watch_error_in(&self, namespace: &str) -> Option<WatchError> {
        self.health_in(namespace)?.error()
    }

    fn health_in(&self, namespace: &str) -> Option<&WatchHealth> {
        let covers_it = |watch: &&Watch| watch.namespace.as_deref().is_none_or(|scope| scope == namespace);
        self.watches
            .iter()
            .find(covers_it)
            .map(|watch| watch.health.as_ref())
    }
}
