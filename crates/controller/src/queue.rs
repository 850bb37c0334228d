//! The work queue: the actions that need a reconcile, served to namespaces in turn.
//!
//! kube-runtime's `Controller` is not used, for two reasons. It has one first-come queue, in which a
//! flood in one namespace delays all others. And it drops the key of an action that no longer exists,
//! whose workloads we still have to release.

mod postponed;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use smol_str::SmolStr;
use taskaction_cluster::Key;
use taskaction_plugin::Waker;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use self::postponed::Postponed;

/// A longer timer fires after this long and is set again, in case the wall clock has jumped.
const LONGEST_TIMER: Duration = Duration::from_hours(1);

/// Under constant load, one key of the backlog is let in for this many others.
const BACKLOG_SHARE: usize = 8;

/// When a key needs another reconcile, if nothing changes before.
#[derive(Clone, Copy)]
pub struct Requeue {
    pub after: Option<Duration>,
    /// Also reconcile it as soon as no other work is waiting or running.
    pub at_low_priority: bool,
    /// Its status is about to be written, which counts as other work.
    pub has_pending_status: bool,
    /// Its spec is so large that each request for it or for its workload is costly for the API server.
    pub is_large: bool,
}

pub struct Queue {
    state: Mutex<Schedule>,
    changed: Notify,
}

#[derive(Default)]
struct Schedule {
    limit: usize,
    running: usize,
    /// Slow reconciles, which no longer count towards `running`. There are at most `limit` of them.
    slow: HashSet<Key>,
    /// Reconciles that have gone on to launch. Admission counts those instead.
    launching: HashSet<Key>,
    /// Keys that need a reconcile though nothing has changed, last to be served first.
    backlog: Vec<(Key, bool)>,
    served_since_backlog: usize,
    keys: HashMap<Key, KeyState>,
    lanes: HashMap<LaneName, Lane>,
    /// The lanes with keys waiting, next to be served first.
    rotation: VecDeque<LaneName>,
    /// The keys of large actions. A key that is waiting or running does not change lanes.
    large: HashSet<Key>,
    postponed: Postponed,
    /// Reconciles that `postponed` does not wait for: its own, and those of actions that have ended.
    not_urgent: HashSet<Key>,
    with_pending_status: HashSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
}

/// A namespace has one lane for its large actions, and one for the rest.
#[derive(Clone, PartialEq, Eq, Hash)]
struct LaneName {
    namespace: SmolStr,
    is_for_large_specs: bool,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Key>,
    running: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum KeyState {
    Waiting,
    Running,
    /// It changed while it was being reconciled.
    RunningStale,
}

impl Queue {
    pub fn new(limit: usize) -> Self {
        Self {
            state: Mutex::new(Schedule::new(limit)),
            changed: Notify::new(),
        }
    }

    /// A function that adds a key to this queue.
    pub fn waker(self: &Arc<Self>) -> Waker {
        let queue = self.clone();
        Arc::new(move |key| queue.add(key))
    }

    pub(crate) fn add(&self, key: &Key) {
        self.state.lock().add(key);
        self.changed.notify_one();
    }

    /// Like [`Self::add`], for an action with a large spec.
    pub(crate) fn add_large(&self, key: &Key) {
        self.state.lock().add_sized(key, true);
        self.changed.notify_one();
    }

    /// The next key to reconcile. It is not given out again until [`Self::done`].
    pub(crate) async fn next(&self) -> Key {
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

    pub(crate) fn done(&self, key: &Key, requeue: Requeue) {
        let mut state = self.state.lock();
        let now = Instant::now();
        state.done(
            key,
            requeue.after.map(|pause| now + pause.min(LONGEST_TIMER)),
            requeue.is_large,
        );
        if requeue.at_low_priority {
            state.postponed.push(key, now);
        }
        if requeue.has_pending_status {
            state.with_pending_status.insert(key.clone());
        } else {
            state.with_pending_status.remove(key);
        }
        self.changed.notify_one();
    }

    /// Whether the low-priority requeue of `key` is still to come.
    pub(crate) fn is_postponed(&self, key: &Key) -> bool {
        self.state.lock().postponed.contains(key)
    }

    /// Lets another reconcile start while that of `key` goes on, unless too many are slow already.
    pub(crate) fn mark_slow(&self, key: &Key) {
        let mut state = self.state.lock();
        if !state.launching.contains(key) && state.slow.len() < state.limit && state.slow.insert(key.clone())
        {
            state.free_slot(key);
            self.changed.notify_one();
        }
    }

    /// The running reconcile of `key` has its turn to launch, and makes room for another.
    pub(crate) fn mark_launching(&self, key: &Key) {
        let mut state = self.state.lock();
        if state.launching.insert(key.clone()) && !state.slow.remove(key) {
            state.free_slot(key);
            self.changed.notify_one();
        }
    }

    /// The running reconcile of `key` is no reason to put off others at low priority.
    pub(crate) fn mark_not_urgent(&self, key: &Key) {
        if self.state.lock().not_urgent.insert(key.clone()) {
            self.changed.notify_one();
        }
    }

    /// Has these keys reconciled in this order, but after those that are added meanwhile. Each says if it is large.
    pub(crate) fn set_backlog(&self, mut keys: Vec<(Key, bool)>) {
        keys.reverse();
        self.state.lock().backlog = keys;
        self.changed.notify_one();
    }

    /// Empties the queue, and returns the keys that had been added or had a timer. No reconcile may be running.
    pub(crate) fn drain(&self) -> Vec<Key> {
        let mut state = self.state.lock();
        let empty = Schedule::new(state.limit);
        let Schedule { keys, timer_of, .. } = std::mem::replace(&mut *state, empty);
        keys.into_keys().chain(timer_of.into_keys()).collect()
    }

    pub(crate) fn keys(&self) -> Vec<Key> {
        self.state.lock().keys.keys().cloned().collect()
    }

    pub(crate) fn depth(&self) -> usize {
        let state = self.state.lock();
        state.keys.len() - state.running - state.slow.len() - state.launching.len() + state.backlog.len()
    }
}

impl Schedule {
    fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    fn add_sized(&mut self, key: &Key, is_large: bool) {
        if is_large && !self.keys.contains_key(key) {
            self.large.insert(key.clone());
        }
        self.add(key);
    }

    /// Lets keys of the backlog in while there is room that nothing else wants, and now and then besides.
    fn draw_on_backlog(&mut self) {
        while (self.served_since_backlog >= BACKLOG_SHARE
            || (self.running < self.limit - self.limit / 4 && self.next_lane().is_none()))
            && let Some((key, is_large)) = self.backlog.pop()
        {
            self.served_since_backlog = 0;
            self.add_sized(&key, is_large);
        }
        if self.backlog.is_empty() {
            self.backlog.shrink_to_fit();
        }
    }

    fn next_lane(&self) -> Option<usize> {
        self.rotation.iter().position(|name| self.has_room(name))
    }

    fn lane_of(&self, key: &Key) -> LaneName {
        LaneName {
            namespace: key.namespace.clone(),
            is_for_large_specs: self.large.contains(key),
        }
    }

    fn add(&mut self, key: &Key) {
        match self.keys.get_mut(key) {
            Some(KeyState::Waiting) => {}
            Some(running) => *running = KeyState::RunningStale,
            None => {
                self.keys.insert(key.clone(), KeyState::Waiting);
                let name = self.lane_of(key);
                let lane = self.lanes.entry(name.clone()).or_default();
                if lane.waiting.is_empty() {
                    self.rotation.push_back(name);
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
        while let Some(key) = self.next_at_low_priority(now) {
            self.add(&key);
            self.not_urgent.insert(key);
        }
        self.draw_on_backlog();
        let turn = self.next_lane()?;
        let name = self.rotation.remove(turn)?;
        let lane = self.lanes.get_mut(&name)?;
        let key = lane.waiting.pop_front()?;
        lane.running += 1;
        if !lane.waiting.is_empty() {
            self.rotation.push_back(name);
        }
        self.running += 1;
        self.served_since_backlog += 1;
        self.keys.insert(key.clone(), KeyState::Running);
        Some(key)
    }

    fn has_room(&self, name: &LaneName) -> bool {
        match self.lanes.get(name).map(|lane| lane.running) {
            None | Some(0) => self.running < self.limit,
            // Large objects that are written side by side outrun the API server's watches, which then
            // bring every namespace's changes late.
            Some(_) if name.is_for_large_specs => false,
            // The last quarter is left to lanes that are not being served, so that one namespace's slow
            // webhook cannot hold every slot.
            Some(_) => self.running < self.limit - self.limit / 4,
        }
    }

    /// A reconcile that is running counts as other work too, since it is what keeps the API server busy.
    fn next_at_low_priority(&mut self, now: Instant) -> Option<Key> {
        let has_other_work = !self.rotation.is_empty()
            || !self.backlog.is_empty()
            || !self.with_pending_status.is_empty()
            || self.running + self.launching.len() > self.not_urgent.len();
        if has_other_work {
            self.postponed.pop_overdue(now)
        } else {
            self.postponed.pop()
        }
    }

    /// The next timer or deadline.
    fn next_due(&self) -> Option<Instant> {
        self.timers
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(self.postponed.next_deadline())
            .min()
    }

    fn free_slot(&mut self, key: &Key) {
        self.running -= 1;
        let name = self.lane_of(key);
        if let Some(lane) = self.lanes.get_mut(&name) {
            lane.running -= 1;
            if lane.running == 0 && lane.waiting.is_empty() {
                self.lanes.remove(&name);
            }
        }
    }

    fn done(&mut self, key: &Key, requeue_at: Option<Instant>, is_large: bool) {
        self.not_urgent.remove(key);
        let has_launched = self.launching.remove(key);
        if !self.slow.remove(key) && !has_launched {
            self.free_slot(key);
        }
        if is_large {
            self.large.insert(key.clone());
        } else {
            self.large.remove(key);
        }
        self.set_timer(key, requeue_at);
        if self.keys.remove(key) == Some(KeyState::RunningStale) {
            self.add(key);
        }
        // After a watch has broken, every action passes through here, and that room is not needed again.
        if self.keys.capacity() > 1024 && self.keys.len() < self.keys.capacity() / 16 {
            self.keys.shrink_to_fit();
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
