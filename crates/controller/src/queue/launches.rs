//! Limits the launches that are in flight, and keeps the others in order.
//!
//! A launch can take half a minute behind a slow webhook. It therefore holds none of the places in which
//! results, aborts and time limits are served, and is counted here instead.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use smol_str::SmolStr;
use taskaction_cluster::Key;
use taskaction_lifecycle::Rank;

#[derive(Default)]
pub struct Launches {
    /// The setting `--concurrency`.
    limit: usize,
    /// The actions that may launch, whether or not they have begun.
    granted: HashSet<Key>,
    namespaces: HashMap<SmolStr, Namespace>,
    rank_of: HashMap<Key, Rank>,
    /// The namespaces that have actions waiting, next to be served first.
    rotation: VecDeque<SmolStr>,
}

#[derive(Default)]
struct Namespace {
    granted: usize,
    waiting: BTreeSet<(Rank, SmolStr)>,
}

impl Launches {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Whether the action may launch now. If not, [`Self::next`] returns it when it may.
    pub fn request(&mut self, key: &Key, rank: Rank) -> bool {
        if self.granted.contains(key) {
            return true;
        }
        let namespace = self.namespaces.entry(key.namespace.clone()).or_default();
        if namespace.waiting.is_empty() && has_room(namespace.granted, self.granted.len(), self.limit) {
            namespace.granted += 1;
            return self.granted.insert(key.clone());
        }
        if namespace.waiting.is_empty() {
            self.rotation.push_back(key.namespace.clone());
        }
        if let Some(earlier) = self.rank_of.insert(key.clone(), rank) {
            namespace.waiting.remove(&(earlier, key.name.clone()));
        }
        namespace.waiting.insert((rank, key.name.clone()));
        false
    }

    pub fn is_granted(&self, key: &Key) -> bool {
        self.granted.contains(key)
    }

    pub fn waiting(&self) -> usize {
        self.rank_of.len()
    }

    pub fn release(&mut self, key: &Key) {
        if self.granted.remove(key)
            && let Some(namespace) = self.namespaces.get_mut(&key.namespace)
        {
            namespace.granted -= 1;
            if namespace.granted == 0 && namespace.waiting.is_empty() {
                self.namespaces.remove(&key.namespace);
            }
        }
    }

    /// The next action that has waited and may launch now.
    pub fn next(&mut self) -> Option<Key> {
        let may_launch = |name| {
            self.namespaces
                .get(name)
                .is_some_and(|it: &Namespace| has_room(it.granted, self.granted.len(), self.limit))
        };
        let name = self.rotation.remove(self.rotation.iter().position(may_launch)?)?;
        let namespace = self.namespaces.get_mut(&name)?;
        let key = Key { name: namespace.waiting.pop_first()?.1, namespace: name };
        namespace.granted += 1;
        if !namespace.waiting.is_empty() {
            self.rotation.push_back(key.namespace.clone());
        }
        self.rank_of.remove(&key);
        self.granted.insert(key.clone());
        Some(key)
    }
}

/// A namespace with no launch in flight may start one, however many others are stuck. The overall limit on
/// that stays below the number of requests that an API server serves at once.
fn has_room(in_namespace: usize, in_all: usize, limit: usize) -> bool {
    if in_namespace == 0 {
        in_all < limit.saturating_mul(16)
    } else {
        in_namespace < limit - limit / 4 && in_all < limit.saturating_mul(2)
    }
}

#[cfg(test)]
mod tests {
    use taskaction_api::Timestamp;

    use super::*;

    fn rank(priority: i32, second: i64) -> Rank {
        Rank::new(priority, Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn forty_stuck_namespaces_leave_room_for_another() {
        let mut launches = Launches::new(16);
        let mut request = |namespace: u8, name: u8| {
            launches.request(&Key::new(namespace.to_string(), name.to_string()), rank(0, 0))
        };
        let granted = (0..40)
            .flat_map(|namespace| (0..50).map(move |name| (namespace, name)))
            .filter(|(a, b)| request(*a, *b))
            .count();
        assert_eq!((granted, request(99, 0), request(99, 1)), (32 + 37, true, false));
    }

    #[test]
    fn those_that_wait_go_by_priority_and_then_by_age() {
        let mut launches = Launches::new(1);
        for (name, rank) in [
            ("first", rank(0, 9)),
            ("young", rank(0, 5)),
            ("old", rank(0, 1)),
            ("urgent", rank(0, 7)),
            ("urgent", rank(1, 7)),
        ] {
            assert_eq!(launches.request(&Key::new("a", name), rank), name == "first");
        }
        let order = std::iter::successors(Some(Key::new("a", "first")), |done| {
            assert_eq!(launches.next(), None);
            launches.release(done);
            launches.next()
        });
        assert_eq!(order.map(|key| key.name).collect::<Vec<_>>(), ["first", "urgent", "old", "young"]);
        assert!(launches.namespaces.is_empty() && launches.waiting() == 0);
    }
}
