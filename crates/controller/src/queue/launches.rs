//! Limits the launches that are in flight, and keeps the others in order.
//!
//! A launch can take half a minute behind a slow webhook. It therefore holds none of the places in which
//! results, aborts and time limits are served, and is counted here instead.

use std::collections::{BTreeSet, HashMap, VecDeque};

use smol_str::SmolStr;
use taskaction_cluster::Key;
use taskaction_lifecycle::Rank;

/// A namespace or a target can be slow by itself, so each pair has lanes of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LaneId {
    pub namespace: SmolStr,
    pub target: SmolStr,
    /// Its actions are launched one at a time. Large ones are, because each request for one costs the API server
    /// about a second, and delays every watch.
    pub is_serial: bool,
}

#[derive(Default)]
pub struct Launches {
    /// The setting `--concurrency`.
    limit: usize,
    /// The actions that may launch, whether or not they have begun.
    granted: HashMap<Key, LaneId>,
    waiting: HashMap<Key, (LaneId, Rank)>,
    lanes: HashMap<LaneId, Lane>,
    /// The lanes that have actions waiting, next to be served first.
    rotation: VecDeque<LaneId>,
}

#[derive(Default)]
struct Lane {
    granted: usize,
    waiting: BTreeSet<(Rank, SmolStr)>,
}

impl Launches {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    /// Whether the action may launch now. If not, [`Self::next`] returns it when it may.
    pub fn request(&mut self, key: &Key, id: LaneId, rank: Rank) -> bool {
        if self.granted.get(key) == Some(&id) {
            return true;
        }
        self.release(key);
        self.withdraw(key);
        let lane = self.lanes.entry(id.clone()).or_default();
        if lane.waiting.is_empty() && has_room(&id, lane.granted, self.granted.len(), self.limit) {
            lane.granted += 1;
            self.granted.insert(key.clone(), id);
            return true;
        }
        if lane.waiting.is_empty() {
            self.rotation.push_back(id.clone());
        }
        lane.waiting.insert((rank, key.name.clone()));
        self.waiting.insert(key.clone(), (id, rank));
        false
    }

    pub fn is_granted(&self, key: &Key) -> bool {
        self.granted.contains_key(key)
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn release(&mut self, key: &Key) {
        if let Some(id) = self.granted.remove(key) {
            self.edit_lane(&id, |lane| lane.granted -= 1);
        }
    }

    /// The next action that has waited and may launch now.
    pub fn next(&mut self) -> Option<Key> {
        let may_launch = |id| {
            self.lanes
                .get(id)
                .is_some_and(|it: &Lane| has_room(id, it.granted, self.granted.len(), self.limit))
        };
        let id = self.rotation.remove(self.rotation.iter().position(may_launch)?)?;
        let lane = self.lanes.get_mut(&id)?;
        let key = Key {
            name: lane.waiting.pop_first()?.1,
            namespace: id.namespace.clone(),
        };
        lane.granted += 1;
        if !lane.waiting.is_empty() {
            self.rotation.push_back(id.clone());
        }
        self.waiting.remove(&key);
        self.granted.insert(key.clone(), id);
        Some(key)
    }

    fn withdraw(&mut self, key: &Key) {
        let Some((id, rank)) = self.waiting.remove(key) else {
            return;
        };
        self.edit_lane(&id, |lane| drop(lane.waiting.take(&(rank, key.name.clone()))));
        if self.lanes.get(&id).is_none_or(|lane| lane.waiting.is_empty()) {
            self.rotation.retain(|other| *other != id);
        }
    }

    fn edit_lane(&mut self, id: &LaneId, edit: impl FnOnce(&mut Lane)) {
        let Some(lane) = self.lanes.get_mut(id) else {
            return;
        };
        edit(lane);
        if lane.granted == 0 && lane.waiting.is_empty() {
            self.lanes.remove(id);
        }
    }
}

/// A lane with no launch in flight may start one, however many others are stuck. The overall limit on
/// that stays below the number of requests that an API server serves at once.
fn has_room(lane: &LaneId, in_lane: usize, in_all: usize, limit: usize) -> bool {
    if in_lane == 0 {
        in_all < limit.saturating_mul(16)
    } else {
        !lane.is_serial && in_lane < limit - limit / 4 && in_all < limit.saturating_mul(2)
    }
}

#[cfg(test)]
mod tests {
    use taskaction_api::Timestamp;

    use super::*;

    fn rank(priority: i32, second: i64) -> Rank {
        Rank::new(priority, Timestamp::from_second(second).unwrap())
    }

    fn lane(namespace: &str, is_serial: bool) -> LaneId {
        LaneId {
            namespace: namespace.into(),
            target: "local".into(),
            is_serial,
        }
    }

    #[test]
    fn large_specs_go_one_at_a_time_and_hold_up_no_small_one() {
        let mut launches = Launches::new(16);
        let granted = [("a", true), ("b", true), ("c", false), ("d", false)].map(|(name, is_large)| {
            launches.request(&Key::new("ml", name), lane("ml", is_large), rank(0, 0))
        });
        assert_eq!(granted, [true, false, true, true]);
    }

    #[test]
    fn forty_stuck_namespaces_leave_room_for_another() {
        let mut launches = Launches::new(16);
        let mut request = |namespace: u8, name: u8| {
            launches.request(
                &Key::new(namespace.to_string(), name.to_string()),
                lane(&namespace.to_string(), false),
                rank(0, 0),
            )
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
            assert_eq!(
                launches.request(&Key::new("a", name), lane("a", false), rank),
                name == "first"
            );
        }
        let order = std::iter::successors(Some(Key::new("a", "first")), |done| {
            assert_eq!(launches.next(), None);
            launches.release(done);
            launches.next()
        });
        assert_eq!(
            order.map(|key| key.name).collect::<Vec<_>>(),
            ["first", "urgent", "old", "young"]
        );
        assert!(launches.lanes.is_empty() && launches.waiting() == 0);
    }
}
