//! The actions that wait to create a workload in one namespace, and which of them may try next.
//!
//! Those that one quota refuses form a line, as do those that are told to wait for any other one cause. A
//! waiter is woken when the quota shows room for it. Besides, each line sends one probe now and then, in
//! case something has changed that no watch shows.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use taskaction_api::Key;

use crate::{Cause, Fault, Rank};

/// A waiter that has not come back this long after it was woken loses its place, and the room kept for it.
const TURN_TIMEOUT: Duration = Duration::from_secs(30);
/// The first pause between a line's probes, when the quota's watch will report new room.
const WATCHED_PAUSE: Duration = Duration::from_mins(1);
/// The same, when nothing will report that it is worth trying.
const UNWATCHED_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// How many are woken for each that got through a line that no watch covers.
const WOKEN_PER_ACCEPTED: usize = 2;

/// Amounts by the name of the resource, in billionths.
pub type Amounts = BTreeMap<String, u128>;

/// The ResourceQuotas of one namespace, by name.
pub type Quotas = HashMap<String, Headroom>;

/// What one ResourceQuota has left.
#[derive(Clone, Debug, Default)]
pub struct Headroom {
    pub version: String,
    pub free: Amounts,
    /// It covers only some of the namespace's Pods.
    pub is_scoped: bool,
}

pub struct Waiter {
    pub action_uid: String,
    pub refusal: Fault,
    /// The name of the quota, if we watch it, and what is needed of it.
    pub needs: Option<(String, Amounts)>,
    pub refused_at: Instant,
    pub woken_at: Option<Instant>,
    /// The quota's resource version when we last woke this waiter. If it was refused again, our copy of
    /// the quota was stale, so that version must not wake it twice.
    pub woken_at_version: Option<String>,
}

struct Line {
    is_for_a_quota: bool,
    probe_at: Instant,
    probes: u32,
    /// How many to wake without waiting for the next probe.
    extra_turns: usize,
}

#[derive(Default)]
pub struct Waiters {
    in_order: BTreeMap<(Rank, Key), Waiter>,
    rank_of: HashMap<Key, Rank>,
    lines: BTreeMap<String, Line>,
    /// When they are to be looked at next.
    pub due_at: Option<Instant>,
}

impl Waiter {
    pub fn new(action_uid: &str, refusal: Fault, needs: Option<(String, Amounts)>, now: Instant) -> Self {
        Self {
            action_uid: action_uid.to_owned(),
            refusal,
            needs,
            refused_at: now,
            woken_at: None,
            woken_at_version: None,
        }
    }

    fn line(&self) -> &str {
        self.needs
            .as_ref()
            .map_or(self.refusal.cause.name(), |(quota, _)| quota)
    }
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    pub fn get(&self, action: &Key) -> Option<&Waiter> {
        self.in_order.get(&(*self.rank_of.get(action)?, action.clone()))
    }

    /// The first waiter in the line of each quota.
    pub fn heads(&self) -> impl Iterator<Item = &Waiter> {
        let head = |quota: &String| {
            self.in_order
                .values()
                .find(|waiter| waiter.needs.as_ref().is_some_and(|(name, _)| name == quota))
        };
        self.lines
            .iter()
            .filter(|(_, line)| line.is_for_a_quota)
            .filter_map(move |(quota, _)| head(quota))
    }

    pub fn insert(&mut self, action: Key, rank: Rank, waiter: Waiter) {
        let first_pause = if waiter.needs.is_some() {
            WATCHED_PAUSE
        } else {
            UNWATCHED_PAUSE
        };
        let line = self.lines.entry(waiter.line().to_owned()).or_insert(Line {
            is_for_a_quota: waiter.needs.is_some(),
            probe_at: waiter.refused_at + first_pause,
            probes: 0,
            extra_turns: 0,
        });
        line.probe_at = line
            .probe_at
            .max(waiter.refused_at + waiter.refusal.retry_after.unwrap_or_default());
        line.extra_turns = 0;
        self.rank_of.insert(action.clone(), rank);
        self.in_order.insert((rank, action), waiter);
    }

    /// Moves a waiter whose priority has been edited, and returns whether it did.
    pub fn set_rank(&mut self, action: &Key, rank: Rank) -> bool {
        if let Some(earlier) = self.rank_of.get_mut(action).filter(|earlier| **earlier != rank)
            && let Some(waiter) = self
                .in_order
                .remove(&(std::mem::replace(earlier, rank), action.clone()))
        {
            self.in_order.insert((rank, action.clone()), waiter);
            return true;
        }
        false
    }

    pub fn remove(&mut self, action: &Key) -> Option<Waiter> {
        self.in_order
            .remove(&(self.rank_of.remove(action)?, action.clone()))
    }

    /// The waiter's create has been accepted, so others in its line may be too.
    pub fn record_accepted(&mut self, waiter: &Waiter, now: Instant) {
        if let Some(line) = self
            .lines
            .get_mut(waiter.line())
            .filter(|_| waiter.needs.is_none())
        {
            *line = Line {
                probe_at: now + UNWATCHED_PAUSE,
                probes: 0,
                extra_turns: line.extra_turns + WOKEN_PER_ACCEPTED,
                ..*line
            };
        }
    }

    /// When the next probe is due, or a waiter that was woken loses its place.
    pub fn next_timer(&self) -> Option<Instant> {
        let woken = self.in_order.values().filter_map(|waiter| waiter.woken_at);
        let probes = self.lines.values().map(|line| line.probe_at);
        probes.chain(woken.map(|at| at + TURN_TIMEOUT)).min()
    }

    /// Those that wait for any quota, in order.
    pub fn for_a_quota(&self) -> Vec<&Key> {
        let waiters = self.in_order.iter();
        waiters
            .filter_map(|((_, action), waiter)| (waiter.refusal.cause == Cause::Quota).then_some(action))
            .collect()
    }

    /// Returns the waiters that may try now. Room in a quota is kept for them, the first in line first. One that
    /// does not fit is passed only by those of its own priority.
    pub fn wake_next(&mut self, mut headroom: Quotas, now: Instant) -> Vec<Key> {
        let absent = self
            .in_order
            .iter()
            .filter(|(_, waiter)| waiter.woken_at.is_some_and(|at| at + TURN_TIMEOUT <= now));
        let mut woken: Vec<_> = absent.map(|((_, action), _)| action.clone()).collect();
        for action in &woken {
            self.remove(action);
        }
        // By quota and resource: the highest priority that waits for room there.
        let mut kept_for = HashMap::new();
        for ((rank, action), waiter) in &mut self.in_order {
            let may_try = match &waiter.needs {
                Some((quota, needs)) => {
                    let room = headroom.get_mut(quota);
                    let version = Some(room.as_ref().map(|room| room.version.clone()).unwrap_or_default());
                    // If the quota has been deleted, every request fits.
                    let wanted = || needs.keys().map(|resource| (quota.clone(), resource.clone()));
                    let gives_way =
                        wanted().any(|it| kept_for.get(&it).is_some_and(|kept| *kept > rank.priority()));
                    let fits = !gives_way && room.is_none_or(|room| room.reserve(needs));
                    for resource in wanted().filter(|_| !fits) {
                        kept_for.entry(resource).or_insert(rank.priority());
                    }
                    fits && waiter.woken_at.is_none()
                        && std::mem::replace(&mut waiter.woken_at_version, version.clone()) != version
                }
                None => self.lines.get_mut(waiter.line()).is_some_and(|line| {
                    let follows = line.extra_turns > 0 && waiter.woken_at.is_none();
                    line.extra_turns -= usize::from(follows);
                    follows
                }),
            };
            if may_try {
                waiter.woken_at = Some(now);
                woken.push(action.clone());
            }
        }
        woken.extend(self.probes(now));
        woken
    }

    /// A quota is probed by the first in its line. In any other line each may have a reason of its own to
    /// wait, so they take turns.
    fn probes(&mut self, now: Instant) -> Vec<Key> {
        let mut probes = Vec::new();
        self.lines.retain(|name, line| {
            if now < line.probe_at {
                return true;
            }
            let members = self
                .in_order
                .iter_mut()
                .filter(|(_, waiter)| waiter.line() == name);
            let Some(((_, action), waiter)) =
                members.min_by_key(|(_, waiter)| waiter.needs.is_none().then_some(waiter.refused_at))
            else {
                return false;
            };
            line.probes = line.probes.saturating_add(1).min(16);
            let first_pause = if waiter.needs.is_some() {
                WATCHED_PAUSE
            } else {
                UNWATCHED_PAUSE
            };
            line.probe_at = now + (first_pause * (1 << line.probes)).min(LONGEST_PAUSE);
            waiter.woken_at.get_or_insert(now);
            probes.push(action.clone());
            true
        });
        probes
    }
}

impl Headroom {
    fn reserve(&mut self, request: &Amounts) -> bool {
        let fits = request
            .iter()
            .all(|(resource, amount)| self.free.get(resource).is_none_or(|free| amount <= free));
        for (resource, free) in self.free.iter_mut().filter(|_| fits) {
            *free -= request.get(resource).unwrap_or(&0);
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use taskaction_api::Timestamp;

    use super::*;
    use crate::Verdict;

    fn waiter(cpus: Option<u128>, now: Instant) -> Waiter {
        let needs = cpus.map(|cpus| ("q".to_owned(), [("cpu".to_owned(), cpus)].into()));
        Waiter::new("", Fault::new(Verdict::Wait, Cause::Rule, ""), needs, now)
    }

    /// Waiters `a`, `b`, ... with these requests.
    fn queue(requests: &[Option<u128>], now: Instant) -> Waiters {
        let mut queue = Waiters::default();
        for (name, cpus) in ('a'..).zip(requests) {
            queue.insert(
                Key::new("", name.to_string()),
                Rank::new(0, Timestamp::UNIX_EPOCH),
                waiter(*cpus, now),
            );
        }
        queue
    }

    /// Under a quota with this much free, or with none.
    fn wake_next(queue: &mut Waiters, free: Option<u128>, now: Instant) -> String {
        let room = |free| Headroom {
            version: "1".to_owned(),
            free: [("cpu".to_owned(), free)].into(),
            is_scoped: false,
        };
        let quotas = free
            .map(|free| ("q".to_owned(), room(free)))
            .into_iter()
            .collect();
        let woken = queue.wake_next(quotas, now);
        woken.into_iter().map(|key| key.name.to_string()).collect()
    }

    fn refuse_again(queue: &mut Waiters, name: &str, now: Instant) {
        let waiter = Waiter {
            woken_at: None,
            refused_at: now,
            ..queue.remove(&Key::new("", name)).unwrap()
        };
        queue.insert(Key::new("", name), Rank::new(0, Timestamp::UNIX_EPOCH), waiter);
    }

    #[test]
    fn wakes_the_oldest_that_fit_and_no_more() {
        let now = Instant::now();
        for (requests, free, woken) in [([1, 1, 1], 0, ""), ([1, 1, 1], 2, "ab"), ([3, 1, 2], 2, "b")] {
            let mut queue = queue(&requests.map(Some), now);
            assert_eq!(wake_next(&mut queue, Some(free), now), woken);
            assert_eq!(
                wake_next(&mut queue, Some(free), now),
                "",
                "those who were woken keep their room"
            );
        }
    }

    #[test]
    fn room_is_kept_for_a_large_waiter_of_a_higher_priority() {
        let now = Instant::now();
        for (free, woken) in [(2, ""), (3, "a"), (4, "ab")] {
            let mut queue = queue(&[Some(3), Some(1), Some(1)], now);
            queue.set_rank(&Key::new("", "a"), Rank::new(1000, Timestamp::UNIX_EPOCH));
            assert_eq!(wake_next(&mut queue, Some(free), now), woken);
        }
    }

    #[test]
    fn a_stale_quota_wakes_a_waiter_once() {
        let now = Instant::now();
        let mut queue = queue(&[Some(1)], now);
        assert_eq!(wake_next(&mut queue, Some(1), now), "a");
        refuse_again(&mut queue, "a", now);
        assert_eq!(wake_next(&mut queue, Some(1), now), "");
        assert_eq!(wake_next(&mut queue, None, now), "a");
    }

    #[test]
    fn a_waiter_that_never_comes_gives_up_its_room() {
        let now = Instant::now();
        let mut queue = queue(&[Some(1); 2], now);
        assert_eq!(wake_next(&mut queue, Some(1), now), "a");
        assert_eq!(wake_next(&mut queue, Some(1), now + TURN_TIMEOUT), "ab");
    }

    #[test]
    fn a_line_sends_one_probe_at_a_time_however_long_it_is() {
        for (needs, expected) in [(Some(1), "aaa"), (None, "abc")] {
            let mut queue = queue(&[needs; 20], Instant::now());
            let mut probes = String::new();
            for _ in 0..3 {
                let due = queue.next_timer().unwrap();
                let probe = wake_next(&mut queue, Some(0), due);
                refuse_again(&mut queue, &probe, due);
                probes += &probe;
            }
            assert_eq!(probes, expected);
        }
    }

    #[test]
    fn each_that_gets_through_an_unwatched_line_is_followed_by_two() {
        let now = Instant::now();
        let mut queue = queue(&[None; 5], now);
        let first = queue.remove(&Key::new("", "a")).unwrap();
        queue.record_accepted(&first, now);
        assert_eq!(wake_next(&mut queue, Some(0), now), "bc");
    }
}
