use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Cached, Found};
use crate::{Key, RawObject};

/// The objects of a cache. Of two versions the later wins, whichever way each arrived.
pub struct Store<T> {
    entries: HashMap<Key, Entry<T>>,
    by_owner: HashMap<Key, Vec<Key>>,
}

struct Entry<T> {
    value: Arc<T>,
    uid: Box<str>,
    /// Resource versions of one collection are increasing numbers. Zero stands for any other form,
    /// and makes each arrival count as news.
    version: u64,
    /// The watch has shown it, and so will show its deletion.
    watched: bool,
    seen_at: Instant,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { entries: HashMap::new(), by_owner: HashMap::new() }
    }
}

impl<T: Cached> Store<T> {
    pub fn get(&self, key: &Key) -> Option<Found<T>> {
        let entry = self.entries.get(key)?;
        Some(Found { value: entry.value.clone(), watched: entry.watched, age: entry.seen_at.elapsed() })
    }

    pub fn uid(&self, key: &Key) -> Option<Box<str>> {
        Some(self.entries.get(key)?.uid.clone())
    }

    pub fn owned_by(&self, owner: &Key) -> Vec<(Key, Arc<T>)> {
        let keys = self.by_owner.get(owner).into_iter().flatten();
        keys.filter_map(|key| Some((key.clone(), self.entries.get(key)?.value.clone()))).collect()
    }

    pub fn within(&self, namespace: Option<&str>) -> Vec<(Key, Arc<T>)> {
        self.scope(namespace).map(|(key, entry)| (key.clone(), entry.value.clone())).collect()
    }

    pub fn learn(&mut self, object: &RawObject, value: T) -> Arc<T> {
        match self.entries.get_mut(&object.key()).filter(|entry| entry.covers(object)) {
            Some(entry) => {
                entry.seen_at = Instant::now();
                entry.value.clone()
            }
            None => self.insert(object, value, false),
        }
    }

    /// Whether the watch brings nothing new. A list that began after we last saw the object is
    /// right even with a lower version, as after a restore of etcd.
    pub fn knows(&mut self, object: &RawObject, list_began: Option<Instant>) -> bool {
        let Some(entry) = self.entries.get_mut(&object.key()).filter(|entry| entry.covers(object)) else {
            return false;
        };
        if entry.version != version(object) && list_began.is_some_and(|began| entry.seen_at < began) {
            return false;
        }
        entry.watched |= *entry.uid == *object.uid();
        entry.seen_at = Instant::now();
        true
    }

    pub fn insert(&mut self, object: &RawObject, mut value: T, mut watched: bool) -> Arc<T> {
        let key = object.key();
        if let Some(earlier) = self.take(&key).filter(|earlier| *earlier.uid == *object.uid()) {
            value.inherit(&earlier.value);
            watched |= earlier.watched;
        }
        if let Some(owner) = value.owner() {
            self.by_owner.entry(owner.clone()).or_insert_with(|| Vec::with_capacity(1)).push(key.clone());
        }
        let (value, uid) = (Arc::new(value), object.uid().into());
        let entry =
            Entry { value: value.clone(), uid, version: version(object), watched, seen_at: Instant::now() };
        self.entries.insert(key, entry);
        value
    }

    pub fn remove(&mut self, key: &Key, uid: &str) -> Option<Arc<T>> {
        self.entries.get(key).filter(|entry| *entry.uid == *uid)?;
        Some(self.take(key)?.value)
    }

    /// Drops what a list that began at `began` did not bring.
    pub fn drop_unlisted(&mut self, namespace: Option<&str>, began: Instant) -> Vec<(Key, Arc<T>)> {
        self.drop_where(namespace, |entry| entry.seen_at < began)
    }

    /// Drops what only we have seen, and not for a long time: no watch would ever remove it.
    pub fn drop_unwatched(&mut self, namespace: Option<&str>, older_than: Duration) -> Vec<(Key, Arc<T>)> {
        self.drop_where(namespace, |entry| !entry.watched && entry.seen_at.elapsed() > older_than)
    }

    fn drop_where(
        &mut self,
        namespace: Option<&str>,
        stale: impl Fn(&Entry<T>) -> bool,
    ) -> Vec<(Key, Arc<T>)> {
        let keys: Vec<_> =
            self.scope(namespace).filter(|(_, entry)| stale(entry)).map(|(key, _)| key.clone()).collect();
        keys.into_iter().filter_map(|key| self.take(&key).map(|entry| (key, entry.value))).collect()
    }

    fn scope(&self, namespace: Option<&str>) -> impl Iterator<Item = (&Key, &Entry<T>)> {
        self.entries
            .iter()
            .filter(move |(key, _)| namespace.is_none_or(|namespace| key.namespace == namespace))
    }

    fn take(&mut self, key: &Key) -> Option<Entry<T>> {
        let entry = self.entries.remove(key)?;
        if let Some(owner) = entry.value.owner()
            && let Some(siblings) = self.by_owner.get_mut(owner)
        {
            siblings.retain(|sibling| sibling != key);
            if siblings.is_empty() {
                self.by_owner.remove(owner);
            }
        }
        Some(entry)
    }
}

impl<T> Entry<T> {
    fn covers(&self, object: &RawObject) -> bool {
        (1..=self.version).contains(&version(object))
    }
}

fn version(object: &RawObject) -> u64 {
    object.resource_version().parse().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Owned(Key, u64);

    impl Cached for Owned {
        fn owner(&self) -> Option<&Key> {
            Some(&self.0)
        }
    }

    fn object(uid: &str, version: u64) -> (RawObject, Owned) {
        let json =
            format!(r#"{{"metadata": {{"name": "a", "uid": "{uid}", "resourceVersion": "{version}"}}}}"#);
        (serde_json::from_str(&json).unwrap(), Owned(Key::new("", "owner"), version))
    }

    fn store_with(uid: &str, version: u64) -> Store<Owned> {
        let (mut store, (object, value)) = (Store::default(), object(uid, version));
        store.learn(&object, value);
        store
    }

    #[test]
    fn a_late_watch_does_not_undo_our_own_write() {
        let (mut store, key) = (store_with("u", 7), Key::new("", "a"));
        assert!(!store.get(&key).unwrap().watched);
        assert!(store.knows(&object("u", 6).0, None) && store.knows(&object("u", 7).0, None));
        assert!(store.get(&key).unwrap().watched);
        assert!(!store.knows(&object("u", 8).0, None));
        let (older, value) = object("u", 5);
        assert_eq!(store.learn(&older, value).1, 7);
    }

    #[test]
    fn a_late_deletion_spares_the_successor() {
        let (mut store, key, owner) = (store_with("new", 7), Key::new("", "a"), Key::new("", "owner"));
        assert!(store.remove(&key, "old").is_none());
        assert_eq!(store.owned_by(&owner).len(), 1);
        assert!(store.remove(&key, "new").is_some() && store.by_owner.is_empty());
    }

    #[test]
    fn a_list_overrules_only_what_was_known_before_it_began() {
        let before = Instant::now();
        let mut store = store_with("u", 7);
        let later = Instant::now() + Duration::from_mins(1);
        assert!(store.knows(&object("u", 6).0, Some(before)) && store.drop_unlisted(None, before).is_empty());
        assert!(!store.knows(&object("u", 6).0, Some(later)));
        assert_eq!(store.drop_unlisted(None, later).len(), 1);
    }
}
