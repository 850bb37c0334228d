//! The actions that need a reconcile, served to namespaces in turn.
//!
//! kube-runtime's `Controller` has one first-come line, where a flood in one namespace delays all
//! others, and it drops keys whose action is gone, whose workloads we still have to release.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use parking_lot::Mutex;
use smol_str::SmolStr;
use taskaction_cluster::Key;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// A timer further off than this fires early and is set again, which heals a jump of the clock.
const LONGEST_TIMER: Duration = Duration::from_hours(1);

/// How long a chore gives way to other work.
const CHORE_PATIENCE: Duration = Duration::from_secs(30);

/// When a key needs another reconcile, if nothing changes before.
#[derive(Clone, Copy)]
pub struct Again {
    pub after: Option<Duration>,
    /// Also as soon as no other key waits, for work that nobody is waiting for.
    pub as_chore: bool,
}

pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    limit: usize,
    running: usize,
    /// Running, but not counted as such. There are at most `limit` of them.
    aside: HashSet<Key>,
    marks: HashMap<Key, Mark>,
    lanes: HashMap<SmolStr, Lane>,
    /// The namespaces with keys waiting, next to be served first.
    rotation: VecDeque<SmolStr>,
    /// Keys that are served when no other waits, or when their time has come.
    chores: VecDeque<(Instant, Key)>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Key>,
    running: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Waiting,
    Running,
    /// It changed while it was being reconciled.
    RunningStale,
}

impl Queue {
    pub fn new(limit: usize) -> Self {
        Self { state: Mutex::new(State { limit, ..State::default() }), changed: Notify::new() }
    }

    pub fn add(&self, key: &Key) {
        self.state.lock().add(key);
        self.changed.notify_one();
    }

    /// The next key to reconcile. It is not given out again until [`Self::done`].
    pub async fn next(&self) -> Key {
        loop {
            let now = Instant::now();
            let next_due = {
                let mut state = self.state.lock();
                if let Some(key) = state.take(now) {
                    return key;
                }
                state.next_due().unwrap_or(now + LONGEST_TIMER)
            };
            let _ = timeout_at(next_due, self.changed.notified()).await;
        }
    }

    pub fn done(&self, key: &Key, again: Again) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.done(key, again.after.map(|pause| now + pause.min(LONGEST_TIMER)));
        if again.as_chore {
            state.chores.push_back((now + CHORE_PATIENCE, key.clone()));
        }
        self.changed.notify_one();
    }

    /// Gives the place of a key that is being reconciled to the next, if there is room to stand aside.
    pub fn step_aside(&self, key: &Key) {
        let mut state = self.state.lock();
        if state.aside.len() < state.limit && state.aside.insert(key.clone()) {
            state.vacate(key);
            self.changed.notify_one();
        }
    }

    /// Reorders the keys that wait, within each namespace.
    pub fn sort_by_key<T: Ord>(&self, rank: impl Fn(&Key) -> T) {
        for lane in self.state.lock().lanes.values_mut() {
            lane.waiting.make_contiguous().sort_by_cached_key(&rank);
        }
    }

    pub fn depth(&self) -> usize {
        let state = self.state.lock();
        state.marks.len() - state.running - state.aside.len()
    }
}

impl State {
    fn add(&mut self, key: &Key) {
        match self.marks.get_mut(key) {
            Some(Mark::Waiting) => {}
            Some(running) => *running = Mark::RunningStale,
            None => {
                self.marks.insert(key.clone(), Mark::Waiting);
                let lane = self.lanes.entry(key.namespace.clone()).or_default();
                if lane.waiting.is_empty() {
                    self.rotation.push_back(key.namespace.clone());
                }
                lane.waiting.push_back(key.clone());
            }
        }
    }

    fn take(&mut self, now: Instant) -> Option<Key> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.set_timer(&key, None);
            self.add(&key);
        }
        while let Some((_, key)) =
            self.chores.pop_front_if(|(due, _)| *due <= now || self.rotation.is_empty())
        {
            self.add(&key);
        }
        // A namespace that is already being served leaves the last quarter to those that are not,
        // so that its slow webhook cannot hold every slot.
        let (running, limit) = (self.running, self.limit);
        let has_room = |lane: &Lane| running < if lane.running == 0 { limit } else { limit - limit / 4 };
        let turn =
            self.rotation.iter().position(|namespace| self.lanes.get(namespace).is_some_and(has_room))?;
        let namespace = self.rotation.remove(turn)?;
        let lane = self.lanes.get_mut(&namespace)?;
        let key = lane.waiting.pop_front()?;
        lane.running += 1;
        if !lane.waiting.is_empty() {
            self.rotation.push_back(namespace);
        }
        self.running += 1;
        self.marks.insert(key.clone(), Mark::Running);
        Some(key)
    }

    /// When something falls due though nothing else happens.
    fn next_due(&self) -> Option<Instant> {
        self.timers.first().into_iter().chain(self.chores.front()).map(|(due, _)| *due).min()
    }

    fn vacate(&mut self, key: &Key) {
        self.running -= 1;
        if let Some(lane) = self.lanes.get_mut(&key.namespace) {
            lane.running -= 1;
            if lane.running == 0 && lane.waiting.is_empty() {
                self.lanes.remove(&key.namespace);
            }
        }
    }

    fn done(&mut self, key: &Key, again_at: Option<Instant>) {
        if !self.aside.remove(key) {
            self.vacate(key);
        }
        self.set_timer(key, again_at);
        if self.marks.remove(key) == Some(Mark::RunningStale) {
            self.add(key);
        }
    }

    fn set_timer(&mut self, key: &Key, due: Option<Instant>) {
        if let Some((key, old)) = self.timer_of.remove_entry(key) {
            self.timers.remove(&(old, key));
        }
        if let Some(due) = due {
            self.timer_of.insert(key.clone(), due);
            self.timers.insert((due, key.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(limit: usize, keys: &str) -> State {
        let mut state = State { limit, ..State::default() };
        keys.split(' ').for_each(|text| state.add(&key(text)));
        state
    }

    fn key(text: &str) -> Key {
        Key::new(&text[..1], text)
    }

    fn drain(state: &mut State, now: Instant) -> String {
        std::iter::from_fn(|| state.take(now)).map(|key| key.name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn namespaces_take_turns_and_a_key_waits_once() {
        assert_eq!(drain(&mut state(99, "a1 a2 a1 a3 b1 c1 b2"), Instant::now()), "a1 b1 c1 a2 b2 a3");
    }

    #[test]
    fn one_namespace_cannot_take_every_slot() {
        let (mut state, now) = (state(4, "a1 a2 a3 a4 a5"), Instant::now());
        assert_eq!(drain(&mut state, now), "a1 a2 a3");
        state.add(&key("b1"));
        state.add(&key("c1"));
        assert_eq!(drain(&mut state, now), "b1");
    }

    #[test]
    fn a_change_during_a_reconcile_brings_another_after_it() {
        let (mut state, now) = (state(9, "a1"), Instant::now());
        assert_eq!(drain(&mut state, now), "a1");
        state.add(&key("a1"));
        assert_eq!(drain(&mut state, now), "");
        state.done(&key("a1"), None);
        assert_eq!(drain(&mut state, now), "a1");
        state.done(&key("a1"), None);
        assert!(state.marks.is_empty() && state.lanes.is_empty());
    }

    #[test]
    fn a_chore_gives_way_until_its_time_has_come() {
        let now = Instant::now();
        for (due, order) in [(now + CHORE_PATIENCE, "a1 a2 b1"), (now, "a1 b1 a2")] {
            let mut state = state(9, "a1 a2");
            state.chores.push_back((due, key("b1")));
            assert_eq!(drain(&mut state, now), order);
        }
    }

    #[test]
    fn a_chore_falls_due_behind_a_namespace_that_is_stuck() {
        let (mut state, now) = (state(4, "a1 a2 a3 a4"), Instant::now());
        let due = now + CHORE_PATIENCE;
        state.chores.push_back((due, key("b1")));
        state.set_timer(&key("c1"), Some(now + LONGEST_TIMER));
        assert_eq!((drain(&mut state, now).as_str(), state.next_due()), ("a1 a2 a3", Some(due)));
        assert_eq!(drain(&mut state, due), "b1");
    }

    #[test]
    fn the_latest_timer_replaces_the_last() {
        let (mut state, now) = (state(9, "a1"), Instant::now());
        let at = |seconds| now + Duration::from_secs(seconds);
        for due in [5, 9] {
            state.add(&key("a1"));
            assert_eq!(drain(&mut state, now), "a1");
            state.done(&key("a1"), Some(at(due)));
        }
        assert_eq!((drain(&mut state, at(8)), drain(&mut state, at(9))), (String::new(), "a1".to_owned()));
    }
}
