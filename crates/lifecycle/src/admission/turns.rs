//! Limits the creates that are in flight, and keeps the others in order.
//!
//! A create can take half a minute behind a slow webhook. It therefore holds none of the places in which
//! results, aborts and time limits are served, and is counted here instead.

use std::collections::{BTreeSet, HashMap, VecDeque};

use smol_str::SmolStr;
use taskaction_api::Key;

use crate::Rank;

/// Fewer than a namespace's creates, so that a slow service leaves room for Pods and for other services.
const PER_SERVICE: usize = 4;

/// The way that a create goes. Each namespace has its own lanes, and all lanes are served in rotation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Target(SmolStr),
    /// Large objects go one at a time, because each costs the API server about a second, and delays every watch.
    TargetForLargeObjects(SmolStr),
    /// A service outside Kubernetes, such as a connector. Its limit holds for all namespaces together.
    Service(SmolStr),
}

/// A namespace, and one of its lanes.
type LineId = (SmolStr, Lane);

#[derive(Default)]
pub struct Turns {
    /// The setting `--concurrency`.
    pub limit: usize,
    /// The actions that may send a create, whether or not they have begun.
    granted: HashMap<Key, Turn>,
    waiting: HashMap<Key, (LineId, Rank)>,
    lines: HashMap<LineId, Line>,
    granted_by_service: HashMap<SmolStr, usize>,
    /// The lines that have actions waiting, next to be served first.
    rotation: VecDeque<LineId>,
}

struct Turn {
    line: LineId,
    /// No reconcile has had the chance to use it.
    is_new: bool,
}

#[derive(Default)]
struct Line {
    granted: usize,
    waiting: BTreeSet<(Rank, SmolStr)>,
}

impl Turns {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    pub fn begin(&mut self, action: &Key) {
        if let Some(turn) = self.granted.get_mut(action) {
            turn.is_new = false;
        }
    }

    pub fn request(&mut self, action: &Key, lane: Lane, rank: Rank) -> bool {
        let id = (action.namespace.clone(), lane);
        if self.granted.get(action).is_some_and(|turn| turn.line == id) {
            self.begin(action);
            return true;
        }
        self.release(action);
        self.withdraw(action);
        let is_first = self.lines.get(&id).is_none_or(|line| line.waiting.is_empty());
        if is_first && self.has_room(&id) {
            self.grant(action, id, false);
            return true;
        }
        if is_first {
            self.rotation.push_back(id.clone());
        }
        let line = self.lines.entry(id.clone()).or_default();
        line.waiting.insert((rank, action.name.clone()));
        self.waiting.insert(action.clone(), (id, rank));
        false
    }

    /// Returns the actions that get a turn as a result. One that came during the reconcile is kept for the next.
    pub fn finish(&mut self, action: &Key, is_kept: bool) -> Vec<Key> {
        if !is_kept && self.granted.get(action).is_some_and(|turn| !turn.is_new) {
            self.release(action);
        }
        std::iter::from_fn(|| self.next()).collect()
    }

    pub fn withdraw(&mut self, action: &Key) {
        let Some((id, rank)) = self.waiting.remove(action) else {
            return;
        };
        self.edit_line(&id, |line| drop(line.waiting.take(&(rank, action.name.clone()))));
        if self.lines.get(&id).is_none_or(|line| line.waiting.is_empty()) {
            self.rotation.retain(|other| *other != id);
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    fn next(&mut self) -> Option<Key> {
        let turn = self.rotation.iter().position(|id| self.has_room(id))?;
        let id = self.rotation.remove(turn)?;
        let line = self.lines.get_mut(&id)?;
        let action = Key {
            name: line.waiting.pop_first()?.1,
            namespace: id.0.clone(),
        };
        if !line.waiting.is_empty() {
            self.rotation.push_back(id.clone());
        }
        self.waiting.remove(&action);
        self.grant(&action, id, true);
        Some(action)
    }

    /// A line with no create in flight may start one, however many others are stuck. The overall limit on
    /// that stays below the number of requests that an API server serves at once.
    fn has_room(&self, id: &LineId) -> bool {
        let in_all = self.granted.len();
        match (&id.1, self.lines.get(id).map_or(0, |line| line.granted)) {
            (Lane::Service(name), _) if self.granted_by_service.get(name) >= Some(&PER_SERVICE) => false,
            (_, 0) => in_all < self.limit.saturating_mul(16),
            (Lane::TargetForLargeObjects(_), _) => false,
            (_, in_line) => in_line < self.limit - self.limit / 4 && in_all < self.limit.saturating_mul(2),
        }
    }

    fn grant(&mut self, action: &Key, line: LineId, is_new: bool) {
        if let Lane::Service(name) = &line.1 {
            *self.granted_by_service.entry(name.clone()).or_default() += 1;
        }
        self.lines.entry(line.clone()).or_default().granted += 1;
        self.granted.insert(action.clone(), Turn { line, is_new });
    }

    fn release(&mut self, action: &Key) {
        let Some(Turn { line: id, .. }) = self.granted.remove(action) else {
            return;
        };
        if let Lane::Service(name) = &id.1 {
            self.granted_by_service
                .entry(name.clone())
                .and_modify(|count| *count -= 1);
        }
        self.edit_line(&id, |line| line.granted -= 1);
    }

    fn edit_line(&mut self, id: &LineId, edit: impl FnOnce(&mut Line)) {
        let Some(line) = self.lines.get_mut(id) else {
            return;
        };
        edit(line);
        if line.granted == 0 && line.waiting.is_empty() {
            self.lines.remove(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use taskaction_api::Timestamp;

    use super::*;

    fn rank(priority: i32, second: i64) -> Rank {
        Rank::new(priority, Timestamp::from_second(second).unwrap())
    }

    fn local() -> Lane {
        Lane::Target("local".into())
    }

    #[test]
    fn large_specs_go_one_at_a_time_and_hold_up_no_small_one() {
        let mut turns = Turns::new(16);
        let large = Lane::TargetForLargeObjects("local".into());
        let granted = [("a", large.clone()), ("b", large), ("c", local()), ("d", local())]
            .map(|(name, lane)| turns.request(&Key::new("ml", name), lane, rank(0, 0)));
        assert_eq!(granted, [true, false, true, true]);
    }

    #[test]
    fn forty_stuck_namespaces_leave_room_for_another() {
        let mut turns = Turns::new(16);
        let mut request = |namespace: u8, name: u8| {
            turns.request(
                &Key::new(namespace.to_string(), name.to_string()),
                local(),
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
        let mut turns = Turns::new(1);
        for (name, rank) in [
            ("first", rank(0, 9)),
            ("young", rank(0, 5)),
            ("old", rank(0, 1)),
            ("urgent", rank(0, 7)),
            ("urgent", rank(1, 7)),
        ] {
            assert_eq!(
                turns.request(&Key::new("a", name), local(), rank),
                name == "first"
            );
        }
        let order = std::iter::successors(Some(Key::new("a", "first")), |done| {
            turns.begin(done);
            turns.finish(done, false).pop()
        });
        assert_eq!(
            order.map(|key| key.name).collect::<Vec<_>>(),
            ["first", "urgent", "old", "young"]
        );
        assert!(turns.lines.is_empty() && turns.waiting() == 0);
    }

    #[test]
    fn a_services_turns_are_shared_by_namespaces_and_kept_from_the_announcement_to_the_create() {
        let mut turns = Turns::new(16);
        let actions = [
            ("a", "0"),
            ("a", "1"),
            ("a", "2"),
            ("a", "3"),
            ("b", "0"),
            ("a", "4"),
        ]
        .map(|(namespace, name)| Key::new(namespace, name));
        let granted = (actions.each_ref())
            .map(|action| turns.request(action, Lane::Service("query".into()), rank(0, 0)));
        assert_eq!(granted, [true, true, true, true, false, false]);
        assert_eq!(turns.finish(&actions[0], true), []);
        assert_eq!(turns.finish(&actions[0], false), actions[4..5]);
        // Its turn came while it was being reconciled, and so is kept for the next reconcile.
        assert_eq!(turns.finish(&actions[4], false), []);
    }
}
