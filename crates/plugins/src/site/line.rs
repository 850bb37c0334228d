//! The actions that wait to create in one namespace, and whose turn it is.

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

/// Orders waiters, oldest first.
pub type Ticket = (Timestamp, Key);

/// What one ResourceQuota has left.
#[derive(Clone, Debug, Default)]
pub struct Room {
    pub version: String,
    pub free: BTreeMap<String, u128>,
}

pub struct Waiter {
    pub action_uid: String,
    pub refusal: Fault,
    pub needs: Option<QuotaRefusal>,
    pub refusals: u32,
    /// When it may ask the server again, room or not.
    pub due: Instant,
    /// The version of the quota on which it was last called. Being refused after that call shows
    /// that our copy was old, so the same version does not call it twice.
    pub called_on: Option<String>,
    pub called: bool,
}

#[derive(Default)]
pub struct Line {
    pub waiters: BTreeMap<Ticket, Waiter>,
    pub rooms: HashMap<String, Room>,
}

impl Line {
    /// Calls the oldest waiters for which there is room, and no more than that.
    pub fn call(&mut self, now: Instant) -> Vec<Key> {
        self.waiters.retain(|_, waiter| now < waiter.due + ABSENCE);
        let mut rooms = self.rooms.clone();
        let mut called = Vec::new();
        for ((_, action), waiter) in &mut self.waiters {
            let Some(needs) = &waiter.needs else { continue };
            let room = rooms.get_mut(&needs.quota);
            let version = room.as_ref().map(|room| room.version.clone()).unwrap_or_default();
            // A quota that is gone holds nobody back.
            let fits = room.is_none_or(|room| room.reserve(&needs.requested));
            if fits && !waiter.called && waiter.called_on.as_ref() != Some(&version) {
                (waiter.called, waiter.called_on, waiter.due) = (true, Some(version), now);
                called.push(action.clone());
            }
        }
        called
    }
}

impl Room {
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
    fn line(requests: &[u8], free: &str, now: Instant) -> Line {
        let mut line = Line::default();
        for (name, cpus) in ('a'..).zip(requests) {
            let message = format!("exceeded quota: q, requested: cpu={cpus}, used: cpu=9, limited: cpu=9");
            let waiter = Waiter {
                action_uid: String::new(),
                needs: QuotaRefusal::parse(&message),
                refusal: Fault::new(Verdict::Wait, Cause::QUOTA, message),
                refusals: 1,
                due: now + Duration::from_mins(1),
                called_on: None,
                called: false,
            };
            line.waiters.insert((Timestamp::UNIX_EPOCH, Key::new("", name.to_string())), waiter);
        }
        let free = [("cpu".to_owned(), nanos(free).unwrap())].into();
        line.rooms.insert("q".to_owned(), Room { version: "1".to_owned(), free });
        line
    }

    fn call(line: &mut Line, now: Instant) -> String {
        line.call(now).into_iter().map(|key| key.name.to_string()).collect()
    }

    #[test]
    fn calls_the_oldest_that_fit_and_no_more() {
        let now = Instant::now();
        for (requests, free, called) in
            [([1, 1, 1], "0", ""), ([1, 1, 1], "2", "ab"), ([3, 1, 2], "2500m", "b")]
        {
            let mut line = line(&requests, free, now);
            assert_eq!(call(&mut line, now), called);
            assert_eq!(call(&mut line, now), "", "those who were called keep their room");
        }
    }

    #[test]
    fn an_old_copy_of_the_quota_calls_a_waiter_once() {
        let now = Instant::now();
        let mut line = line(&[1], "1", now);
        assert_eq!(call(&mut line, now), "a");
        line.waiters.values_mut().for_each(|refused_again| refused_again.called = false);
        assert_eq!(call(&mut line, now), "");
        line.rooms.clear();
        assert_eq!(call(&mut line, now), "a");
    }

    #[test]
    fn a_waiter_that_never_comes_gives_up_its_room() {
        let now = Instant::now();
        let mut line = line(&[1, 1], "1", now);
        assert_eq!(call(&mut line, now), "a");
        assert_eq!(call(&mut line, now + ABSENCE), "b");
    }
}
