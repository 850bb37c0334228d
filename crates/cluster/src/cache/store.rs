//! The objects of a cache, with an index by owner.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Cached, Found};
use crate::{Key, RawObject};

/// Keeps the later of two versions of an object, whether each came from a watch or from a response.
pub struct Store<T> {
    entries: HashMap<Key, Entry<T>>,
    by_owner: HashMap<Key, Vec<Key>>,
}

struct Entry<T> {
    value: Arc<T>,
    uid: Box<str>,
    /// Resource versions of one collection are increasing numbers. One that is not a number is stored
    /// as zero, and then every version that arrives replaces the stored one.
    version: u64,
    source: Source,
    seen_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The watch has shown the object, and so will show its changes.
    Watch,
    /// We know it only from our own requests.
    Response,
    /// It stopped matching the watch's selector, so the stored version is out of date.
    LeftWatch,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            entries: HashMap::new(),
            by_owner: HashMap::new(),
        }
    }
}

impl<T: Cached> Store<T> {
    pub fn get(&self, key: &Key) -> Option<Found<T>> {
        let entry = self.entries.get(key)?;
        let age = if entry.source == Source::LeftWatch {
            Duration::MAX
        } else {
            entry.seen_at.elapsed()
        };
        Some(Found {
            value: entry.value.clone(),
            watched: entry.source == Source::Watch,
            age,
        })
    }

    pub fn uid(&self, key: &Key) -> Option<Box<str>> {
        Some(self.entries.get(key)?.uid.clone())
    }

    pub fn owned_by(&self, owner: &Key) -> Vec<(Key, Arc<T>)> {
        let keys = self.by_owner.get(owner).into_iter().flatten();
        keys.filter_map(|key| Some((key.clone(), self.entries.get(key)?.value.clone())))
            .collect()
    }

    pub fn count_owned_by(&self, owner: &Key) -> usize {
        self.by_owner.get(owner).map_or(0, Vec::len)
    }

    pub fn within(&self, namespace: Option<&str>) -> Vec<(Key, Arc<T>)> {
        self.scope(namespace)
            .map(|(key, entry)| (key.clone(), entry.value.clone()))
            .collect()
    }

    /// Whether it has an earlier version of the object.
    pub fn is_behind(&self, object: &RawObject) -> bool {
        self.entries
            .get(&object.key())
            .is_some_and(|entry| !entry.covers(object))
    }

    /// What it has of this very version, as when the watch was quicker than the response.
    pub fn same_version(&self, object: &RawObject) -> Option<Arc<T>> {
        let entry = self.entries.get(&object.key())?;
        (entry.covers(object) && entry.version == version(object)).then(|| entry.value.clone())
    }

    pub fn learn(&mut self, object: &RawObject, decode: impl FnOnce(&RawObject) -> T) -> Arc<T> {
        match self
            .entries
            .get_mut(&object.key())
            .filter(|entry| entry.covers(object))
        {
            Some(entry) => {
                entry.seen_at = Instant::now();
                entry.value.clone()
            }
            None => self.insert(object, decode(object), false),
        }
    }

    /// Whether the store already has this version from the watch or a list, or a later one.
    ///
    /// A list that began after we last saw the object is believed even if its version is lower, which
    /// happens after etcd is restored from a backup.
    pub fn is_up_to_date(&mut self, object: &RawObject, list_began: Option<Instant>) -> bool {
        let Some(entry) = self
            .entries
            .get_mut(&object.key())
            .filter(|entry| entry.covers(object))
        else {
            return false;
        };
        if entry.version != version(object) && list_began.is_some_and(|began| entry.seen_at < began) {
            return false;
        }
        if *entry.uid == *object.uid() {
            entry.source = Source::Watch;
        }
        entry.seen_at = Instant::now();
        true
    }

    pub fn insert(&mut self, object: &RawObject, mut value: T, mut watched: bool) -> Arc<T> {
        let key = object.key();
        if let Some(earlier) = self.take(&key).filter(|earlier| *earlier.uid == *object.uid()) {
            value.inherit(&earlier.value);
            watched |= earlier.source == Source::Watch;
        }
        if let Some(owner) = value.owner() {
            self.by_owner
                .entry(owner.clone())
                .or_insert_with(|| Vec::with_capacity(1))
                .push(key.clone());
        }
        let value = Arc::new(value);
        let uid = object.uid().into();
        let source = if watched { Source::Watch } else { Source::Response };
        let entry = Entry {
            value: value.clone(),
            uid,
            version: version(object),
            source,
            seen_at: Instant::now(),
        };
        self.entries.insert(key, entry);
        value
    }

    pub fn remove(&mut self, key: &Key, uid: &str) -> Option<Arc<T>> {
        self.entries.get(key).filter(|entry| *entry.uid == *uid)?;
        Some(self.take(key)?.value)
    }

    /// The watch no longer covers the object: it was deleted, or its labels no longer match.
    pub fn left_watch(&mut self, key: &Key, uid: &str) -> Option<Arc<T>> {
        let entry = self.entries.get_mut(key).filter(|entry| *entry.uid == *uid)?;
        if entry.source == Source::Watch && entry.value.cannot_vanish() {
            entry.source = Source::LeftWatch;
            entry.seen_at = Instant::now();
            return Some(entry.value.clone());
        }
        self.remove(key, uid)
    }

    /// Applies [`Self::left_watch`] to the objects that were missing from a list that began at `began`.
    pub fn drop_unlisted(&mut self, namespace: Option<&str>, began: Instant) -> Vec<(Key, Arc<T>)> {
        self.drop_where(namespace, |entry| entry.seen_at < began)
    }

    /// Drops objects that no watch covers and that we have not read lately. Nothing else would drop them.
    pub fn drop_unwatched(&mut self, namespace: Option<&str>, older_than: Duration) -> Vec<(Key, Arc<T>)> {
        self.drop_where(namespace, |entry| {
            entry.source != Source::Watch && entry.seen_at.elapsed() > older_than
        })
    }

    fn drop_where(
        &mut self,
        namespace: Option<&str>,
        is_stale: impl Fn(&Entry<T>) -> bool,
    ) -> Vec<(Key, Arc<T>)> {
        let stale = self.scope(namespace).filter(|(_, entry)| is_stale(entry));
        let stale: Vec<_> = stale
            .map(|(key, entry)| (key.clone(), entry.uid.clone()))
            .collect();
        stale
            .into_iter()
            .filter_map(|(key, uid)| self.left_watch(&key, &uid).map(|value| (key, value)))
            .collect()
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
        (
            serde_json::from_str(&json).unwrap(),
            Owned(Key::new("", "owner"), version),
        )
    }

    fn store_with(uid: &str, version: u64) -> Store<Owned> {
        let mut store = Store::default();
        let (object, value) = object(uid, version);
        store.learn(&object, |_| value);
        store
    }

    #[test]
    fn a_late_watch_does_not_undo_our_own_write() {
        let mut store = store_with("u", 7);
        let key = Key::new("", "a");
        assert!(!store.get(&key).unwrap().watched);
        assert!(store.is_up_to_date(&object("u", 6).0, None) && store.is_up_to_date(&object("u", 7).0, None));
        assert!(store.get(&key).unwrap().watched);
        assert!(!store.is_up_to_date(&object("u", 8).0, None));
        let (older, value) = object("u", 5);
        assert_eq!(store.learn(&older, |_| value).1, 7);
        let same = |version| store.same_version(&object("u", version).0).is_some();
        assert_eq!([6, 7, 8].map(same), [false, true, false]);
    }

    #[test]
    fn a_late_deletion_spares_the_successor() {
        let mut store = store_with("new", 7);
        let key = Key::new("", "a");
        let owner = Key::new("", "owner");
        assert!(store.remove(&key, "old").is_none());
        assert_eq!(store.owned_by(&owner).len(), 1);
        assert!(store.remove(&key, "new").is_some() && store.by_owner.is_empty());
    }

    #[test]
    fn a_list_overrules_only_what_was_known_before_it_began() {
        let before = Instant::now();
        let mut store = store_with("u", 7);
        let later = Instant::now() + Duration::from_mins(1);
        assert!(
            store.is_up_to_date(&object("u", 6).0, Some(before))
                && store.drop_unlisted(None, before).is_empty()
        );
        assert!(!store.is_up_to_date(&object("u", 6).0, Some(later)));
        assert_eq!(store.drop_unlisted(None, later).len(), 1);
    }
}
