//! The actions that wait to create a workload in one namespace, and which of them may try next.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use taskaction_api::Timestamp;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Fault, QuotaRefusal};
use tokio::time::Instant;

/// A waiter that has not come back this long after it was due has ended or been deleted.
const ABSENCE: Duration = Duration::from_secs(5);

/// A waiter's position in the queue: the oldest action is first.
pub type Position = (Timestamp, Key);

/// What one ResourceQuota has left.
#[derive(Clone, Debug, Default)]
pub struct Headroom {
    pub version: String,
    pub free: BTreeMap<String, u128>,
}

pub struct Waiter {
    pub action_uid: String,
    pub refusal: Fault,
    pub needs: Option<QuotaRefusal>,
    pub refusals: u32,
    /// When it may try again even if the quota shows no headroom.
    pub due: Instant,
    /// The quota's resource version when we last woke this waiter. If it was refused again, our copy of
    /// the quota was stale, so that version must not wake it twice.
    pub woken_at_version: Option<String>,
    pub woken: bool,
}

#[derive(Default)]
pub struct Waiters {
    pub waiters: BTreeMap<Position, Waiter>,
    pub headroom: HashMap<String, Headroom>,
}

impl Waiters {
    /// Returns the oldest waiters that fit into the headroom, and reserves it for them.
    pub fn wake_next(&mut self, now: Instant) -> Vec<Key> {
        self.waiters.retain(|_, waiter| now < waiter.due + ABSENCE);
        let mut headroom = self.headroom.clone();
        let mut woken = Vec::new();
        for ((_, action), waiter) in &mut self.waiters {
            let Some(needs) = &waiter.needs else { continue };
            let room = headroom.get_mut(&needs.quota);
            let version = room.as_ref().map(|room| room.version.clone()).unwrap_or_default();
            // If the quota has been deleted, every request fits.
            let fits = room.is_none_or(|room| room.reserve(&needs.requested));
            if fits && !waiter.woken && waiter.woken_at_version.as_ref() != Some(&version) {
                (waiter.woken, waiter.woken_at_version, waiter.due) = (true, Some(version), now);
                woken.push(action.clone());
            }
        }
        woken
    }
}

impl Headroom {
    fn reserve(&mut self, request: &BTreeMap<String, u128>) -> bool {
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
    use taskaction_api::quantity::nanos;
    use taskaction_lifecycle::{Cause, Verdict};

    use super::*;

    /// Waiters `a`, `b`, ... with these requests, under a quota with this much free.
    fn queue(requests: &[u8], free: &str, now: Instant) -> Waiters {
        let mut queue = Waiters::default();
        for (name, cpus) in ('a'..).zip(requests) {
            let message = format!("exceeded quota: q, requested: cpu={cpus}, used: cpu=9, limited: cpu=9");
            let waiter = Waiter {
                action_uid: String::new(),
                needs: QuotaRefusal::parse(&message),
                refusal: Fault::new(Verdict::Wait, Cause::QUOTA, message),
                refusals: 1,
                due: now + Duration::from_mins(1),
                woken_at_version: None,
                woken: false,
            };
            queue.waiters.insert((Timestamp::UNIX_EPOCH, Key::new("", name.to_string())), waiter);
        }
        let free = [("cpu".to_owned(), nanos(free).unwrap())].into();
        queue.headroom.insert("q".to_owned(), Headroom { version: "1".to_owned(), free });
        queue
    }

    fn wake_next(queue: &mut Waiters, now: Instant) -> String {
        queue.wake_next(now).into_iter().map(|key| key.name.to_string()).collect()
    }

    #[test]
    fn wakes_the_oldest_that_fit_and_no_more() {
        let now = Instant::now();
        for (requests, free, woken) in
            [([1, 1, 1], "0", ""), ([1, 1, 1], "2", "ab"), ([3, 1, 2], "2500m", "b")]
        {
            let mut queue = queue(&requests, free, now);
            assert_eq!(wake_next(&mut queue, now), woken);
            assert_eq!(wake_next(&mut queue, now), "", "those who were woken keep their room");
        }
    }

    #[test]
    fn a_stale_quota_wakes_a_waiter_once() {
        let now = Instant::now();
        let mut queue = queue(&[1], "1", now);
        assert_eq!(wake_next(&mut queue, now), "a");
        queue.waiters.values_mut().for_each(|refused_again| refused_again.woken = false);
        assert_eq!(wake_next(&mut queue, now), "");
        queue.headroom.clear();
        assert_eq!(wake_next(&mut queue, now), "a");
    }

    #[test]
    fn a_waiter_that_never_comes_gives_up_its_room() {
        let now = Instant::now();
        let mut queue = queue(&[1, 1], "1", now);
        assert_eq!(wake_next(&mut queue, now), "a");
        assert_eq!(wake_next(&mut queue, now + ABSENCE), "b");
    }
}
