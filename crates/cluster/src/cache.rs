//! A watch cache that also takes in our own reads and writes, so that it is never older than they.
//!
//! kube-runtime's `Store` can do neither that nor merge several namespaces; the watching itself is
//! its `watcher`.

mod feed;
mod pulse;
mod store;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::pulse::{Trouble, TroubleKind};
use self::{feed::Feed, pulse::Pulse, store::Store};
use crate::{Collection, Key, RawObject};

/// What a cache keeps of each object: as little as its user needs.
pub trait Cached: Send + Sync + 'static {
    /// Files the object under a second key, for [`Cache::owned_by`].
    fn owner(&self) -> Option<&Key> {
        None
    }

    /// Carries over what only an earlier version of the same object showed.
    fn inherit(&mut self, _earlier: &Self) {}
}

#[derive(Clone, Debug)]
pub struct CacheOptions {
    /// Empty for all of them.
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

/// Watches for as long as it lives.
pub struct Cache<T> {
    collection: Collection,
    shared: Arc<Shared<T>>,
    feeds: Vec<(Option<String>, Arc<Pulse>, AbortOnDropHandle<()>)>,
}

type Decoder<T> = dyn Fn(&RawObject) -> T + Send + Sync;
type Listener<T> = dyn Fn(&Key, &T) + Send + Sync;

struct Shared<T> {
    store: Mutex<Store<T>>,
    decode: Box<Decoder<T>>,
    on_change: Box<Listener<T>>,
}

impl<T: Cached> Cache<T> {
    /// `on_change` hears of each change that the watch brings, deletions included, but not of the
    /// echo of a write that the cache has already taken in.
    pub fn start(
        collection: &Collection,
        options: &CacheOptions,
        decode: impl Fn(&RawObject) -> T + Send + Sync + 'static,
        on_change: impl Fn(&Key, &T) + Send + Sync + 'static,
    ) -> Self {
        let shared = Arc::new(Shared {
            store: Mutex::default(),
            decode: Box::new(decode),
            on_change: Box::new(on_change),
        });
        let mut scopes: Vec<_> = options.namespaces.iter().cloned().map(Some).collect();
        if scopes.is_empty() {
            scopes.push(None);
        }
        let feeds = scopes.into_iter().map(|namespace| {
            let pulse = Arc::new(Pulse::new(options.watch_timeout));
            let feed = Feed { shared: shared.clone(), pulse: pulse.clone(), namespace: namespace.clone() };
            (
                namespace,
                pulse,
                AbortOnDropHandle::new(tokio::spawn(
                    feed.run(collection.clone(), options.clone()).in_current_span(),
                )),
            )
        });
        Self { feeds: feeds.collect(), shared, collection: collection.clone() }
    }

    pub fn get(&self, key: &Key) -> Option<Found<T>> {
        let mut found = self.shared.store.lock().get(key)?;
        found.watched &= self.is_current(&key.namespace);
        Some(found)
    }

    pub fn owned_by(&self, owner: &Key) -> Vec<(Key, Arc<T>)> {
        self.shared.store.lock().owned_by(owner)
    }

    pub fn all(&self) -> Vec<(Key, Arc<T>)> {
        self.shared.store.lock().within(None)
    }

    /// Asks the server, and takes in its answer, which may be that the object is gone.
    pub async fn read_live(&self, key: &Key) -> Result<Option<Arc<T>>, kube::Error> {
        let known = self.shared.store.lock().uid(key);
        let live = self.collection.get(key).await?;
        if let (None, Some(uid)) = (&live, known) {
            self.forget(key, &uid);
        }
        Ok(live.map(|object| self.learn(&object)))
    }

    /// Takes in an object that we have just read or created, and returns its newest known version.
    pub fn learn(&self, object: &RawObject) -> Arc<T> {
        self.shared.store.lock().learn(object, (self.shared.decode)(object))
    }

    /// Takes in the reply to a write, unless the watch has already told of the object's deletion.
    pub fn update(&self, object: &RawObject) {
        let value = (self.shared.decode)(object);
        let mut store = self.shared.store.lock();
        if store.get(&object.key()).is_some() {
            store.learn(object, value);
        }
    }

    /// Drops an object that the server says is gone.
    pub fn forget(&self, key: &Key, uid: &str) {
        self.shared.store.lock().remove(key, uid);
    }

    /// Whether the namespace has been listed, and its watch works or has failed only briefly.
    pub fn is_current(&self, namespace: &str) -> bool {
        self.pulse_of(namespace).is_some_and(Pulse::is_current)
    }

    /// Whether every namespace has been listed or has failed to be.
    pub fn is_settled(&self) -> bool {
        self.feeds.iter().all(|(_, pulse, _)| pulse.is_current() || pulse.trouble().is_some())
    }

    pub fn trouble_in(&self, namespace: &str) -> Option<Trouble> {
        self.pulse_of(namespace)?.trouble()
    }

    fn pulse_of(&self, namespace: &str) -> Option<&Pulse> {
        let feed =
            self.feeds.iter().find(|(scope, ..)| scope.as_deref().is_none_or(|scope| scope == namespace));
        feed.map(|(_, pulse, _)| pulse.as_ref())
    }

    /// The longest-standing problem with the watches, if any.
    pub fn trouble(&self) -> Option<Trouble> {
        self.feeds.iter().filter_map(|(_, pulse, _)| pulse.trouble()).max_by_key(|trouble| trouble.lasted)
    }
}
