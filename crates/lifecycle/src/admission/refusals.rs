//! Keeps the actions that a ResourceQuota or a 429 told to wait, so that they make no requests meanwhile.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use smol_str::SmolStr;
use taskaction_api::Key;

use super::{
    Candidate,
    waiters::{Amounts, Quotas, Waiter, Waiters},
};
use crate::{Action, Cause, Fault, QuotaRefusal, Rank, Verdict};

/// A waiter is woken when its turn comes. Its own timer is only a safeguard, and makes no request.
const RECHECK: Duration = Duration::from_hours(1);
/// A create raises the quota's usage before it is answered. That event gets this long to arrive.
const SETTLE: Duration = Duration::from_millis(50);

/// Where a workload is to be created.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Destination {
    pub target: SmolStr,
    /// The namespace on that target.
    pub namespace: SmolStr,
}

/// No call goes through all destinations, so an event costs the same however many have waiters.
#[derive(Default)]
pub struct Refusals {
    waiters: HashMap<Destination, Waiters>,
    /// An action with several targets can wait at each.
    destinations_of: HashMap<Key, Vec<Destination>>,
    due: BTreeSet<(Instant, Destination)>,
}

impl Refusals {
    /// Puts the action back in the line that its status speaks of.
    pub fn restore(
        &mut self,
        (there, are_quotas_watched): (Destination, bool),
        action: &Key,
        candidate: &Candidate,
        message: &str,
        now: Instant,
    ) {
        if self.waiter(&there, action).is_none() {
            let refusal = Fault::new(Verdict::Wait, Cause::Quota, message);
            let needs = QuotaRefusal::needs_in(message).filter(|_| are_quotas_watched);
            let waiter = Waiter::new(&candidate.action_uid, refusal, needs, now);
            self.join(&there, action, candidate.rank, waiter);
        }
    }

    /// Takes the action out of every line unless it is still that candidate, and applies an edit of its priority.
    pub fn update(&mut self, action: &Key, candidate: Option<&Candidate>, now: Instant) {
        let Some(mut destinations) = self.destinations_of.remove(action) else {
            return;
        };
        destinations.retain(|there| {
            let Some(waiters) = self.waiters.get_mut(there) else {
                return false;
            };
            let uid = waiters.get(action).map(|waiter| &waiter.action_uid);
            let same = candidate.filter(|it| Some(&it.action_uid) == uid);
            let has_moved = match same {
                Some(candidate) => waiters.set_rank(action, candidate.rank),
                None => waiters.remove(action).is_some(),
            };
            if has_moved {
                self.look_soon(there, now);
            }
            same.is_some()
        });
        if !destinations.is_empty() {
            self.destinations_of.insert(action.clone(), destinations);
        }
    }

    pub fn standing(&self, there: &Destination, action: &Action) -> Option<Fault> {
        let waiter = self.waiter(there, &action.key())?;
        (waiter.action_uid == action.uid && waiter.woken_at.is_none())
            .then(|| until_woken(waiter.refusal.clone()))
    }

    pub fn has_others_waiting(&self, there: &Destination, action: &Key) -> bool {
        self.waiters
            .get(there)
            .is_some_and(|waiters| waiters.get(action).is_none() && waiters.heads().next().is_some())
    }

    pub fn join_if_competing(
        &mut self,
        there: &Destination,
        action: &Action,
        (quotas, demand): (&Quotas, impl Fn(&str) -> u128),
        now: Instant,
    ) -> Result<(), Fault> {
        let shared_with = |head: &Waiter| {
            let (quota, theirs) = head.needs.as_ref()?;
            quotas.get(quota).filter(|room| !room.is_scoped)?;
            let ours = theirs.keys().map(|resource| (resource.clone(), demand(resource)));
            let ours: Amounts = ours.filter(|(_, amount)| *amount > 0).collect();
            (!ours.is_empty()).then(|| (quota.clone(), ours))
        };
        let waiters = self.waiters.get(there);
        let Some(needs) = waiters.and_then(|waiters| waiters.heads().find_map(shared_with)) else {
            return Ok(());
        };
        let refusal = Fault::new(Verdict::Wait, Cause::Quota, QuotaRefusal::behind_others(&needs));
        let waiter = Waiter::new(&action.uid, refusal.clone(), Some(needs), now);
        self.join(there, &action.key(), action.rank(), waiter);
        Err(until_woken(refusal))
    }

    pub fn record<T>(
        &mut self,
        (there, are_quotas_watched): (&Destination, bool),
        action: &Action,
        answer: Result<T, Fault>,
        now: Instant,
    ) -> Result<T, Fault> {
        let key = action.key();
        let earlier = self
            .waiters
            .get_mut(there)
            .and_then(|waiters| waiters.remove(&key));
        let mut refusal = match answer.map_err(Fault::before_a_launch) {
            Err(refusal) if refusal.verdict == Verdict::Wait && refusal.cause != Cause::PreviousWorkload => {
                refusal
            }
            other => {
                if let Some((waiters, earlier)) = self.waiters.get_mut(there).zip(earlier) {
                    waiters.record_accepted(&earlier, now);
                    // After a create, the quota's own event says what room is left.
                    if other.is_err() || earlier.needs.is_none() {
                        self.look_soon(there, now);
                    }
                }
                return other;
            }
        };
        let needs = QuotaRefusal::needs_in(&refusal.message).filter(|_| are_quotas_watched);
        if refusal.message.contains("count/pods=") {
            refusal.message +=
                "; finished Pods count towards count/pods until ttlSecondsAfterFinished removes them";
        }
        let waiter = Waiter {
            woken_at_version: earlier.and_then(|it| it.woken_at_version),
            ..Waiter::new(&action.uid, refusal.clone(), needs, now)
        };
        self.join(there, &key, action.rank(), waiter);
        Err(until_woken(refusal))
    }

    /// A waiter there may be able to go on.
    pub fn look_soon(&mut self, there: &Destination, now: Instant) {
        self.look_at(there, now + SETTLE);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due.first().map(|(time, _)| *time)
    }

    pub fn wake_due(&mut self, quotas: impl Fn(&Destination) -> Quotas, now: Instant) -> Vec<Key> {
        let mut woken = Vec::new();
        while self.next_due().is_some_and(|time| time <= now)
            && let Some((_, there)) = self.due.pop_first()
            && let Some(waiters) = self.waiters.get_mut(&there)
        {
            waiters.due_at = None;
            woken.extend(waiters.wake_next(quotas(&there), now));
            match waiters.next_timer().filter(|_| !waiters.is_empty()) {
                Some(time) => self.look_at(&there, time.max(now + SETTLE)),
                None => drop(self.waiters.remove(&there)),
            }
        }
        woken
    }

    pub fn quota_lines(&self) -> impl Iterator<Item = Vec<&Key>> {
        self.waiters.values().map(Waiters::for_a_quota)
    }

    fn waiter(&self, there: &Destination, action: &Key) -> Option<&Waiter> {
        self.waiters.get(there)?.get(action)
    }

    fn join(&mut self, there: &Destination, action: &Key, rank: Rank, waiter: Waiter) {
        let now = waiter.refused_at;
        let waiters = self.waiters.entry(there.clone()).or_default();
        waiters.remove(action);
        waiters.insert(action.clone(), rank, waiter);
        let destinations = self.destinations_of.entry(action.clone()).or_default();
        if !destinations.contains(there) {
            destinations.push(there.clone());
        }
        // The quota may have gained room since the refusal.
        self.look_soon(there, now);
    }

    fn look_at(&mut self, there: &Destination, time: Instant) {
        let waiters = self.waiters.get_mut(there);
        if let Some(waiters) = waiters.filter(|it| it.due_at.is_none_or(|due| time < due)) {
            if let Some(later) = waiters.due_at.replace(time) {
                self.due.remove(&(later, there.clone()));
            }
            self.due.insert((time, there.clone()));
        }
    }
}

fn until_woken(refusal: Fault) -> Fault {
    Fault {
        retry_after: Some(RECHECK),
        ..refusal
    }
}
