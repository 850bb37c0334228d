//! Decides which action launches next.
//!
//! An action passes three gates on the way to its create. At each, those that wait are served by [`Rank`].
//!
//! | Gate | It waits for | Module |
//! | --- | --- | --- |
//! | A slot | Room under its concurrency limit | `slots` |
//! | A turn | Fewer creates in flight in its namespace, or at its connector | `turns` |
//! | An earlier refusal | Room in a quota, or the end of throttling | `refusals` |
//!
//! What an action holds and wants are its [`Claims`]. They are derived from its status and its workloads, before and
//! after each reconcile, and they replace whatever it had here before. So nothing needs to be taken back, and a new
//! leader, or `kubectl taskaction why`, can build the same lines from what is stored.

mod claims;
mod refusals;
mod slots;
mod turns;
mod waiters;

use std::{collections::HashMap, mem, time::Instant};

use taskaction_api::Key;

pub use self::{
    claims::{Candidate, Claims, LiveWork, Slot, SlotClaims, Want, claims},
    refusals::Destination,
    turns::Lane,
    waiters::{Headroom, Quotas},
};
use self::{refusals::Refusals, slots::Slots, turns::Turns};
use crate::{Action, Fault, Rank};

#[derive(Default)]
pub struct Admission {
    slots: Slots,
    turns: Turns,
    refusals: Refusals,
    woken: Vec<Key>,
}

/// Where an action stands among those that wait for the same thing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// From 1.
    pub position: usize,
    pub length: usize,
    /// `None` in the line for a quota.
    pub concurrency_key: Option<String>,
}

impl Admission {
    /// `concurrency` is the setting from which the limits on creates in flight follow.
    pub fn new(concurrency: usize) -> Self {
        Self {
            turns: Turns::new(concurrency),
            ..Self::default()
        }
    }

    /// Forgets everything, and returns the names under which slots were claimed.
    pub fn reset(&mut self) -> Vec<Key> {
        let empty = Self::new(self.turns.limit);
        mem::replace(self, empty).slots.into_claimants()
    }

    /// The actions that may go on, as a result of the calls since the last of this one.
    pub fn take_woken(&mut self) -> Vec<Key> {
        mem::take(&mut self.woken)
    }

    /// Takes in the claims that no reconcile has given yet, and only then gives out what is free.
    ///
    /// `is_complete` says for which namespaces they are all there are; for the empty name, it says so of every
    /// namespace. `locate` gives the destination of an action's creates on a target, and whether its quotas are watched.
    pub fn restore(
        &mut self,
        found: impl IntoIterator<Item = (Key, Claims)>,
        is_complete: impl Fn(&str) -> bool,
        locate: impl Fn(&Key, &str) -> Option<(Destination, bool)>,
        now: Instant,
    ) {
        let mut slots = Vec::new();
        for (action, claims) in found {
            if let Some(candidate) = &claims.candidate {
                for (target, message) in &candidate.quota_refusals {
                    if let Some(there) = locate(&action, target) {
                        self.refusals.restore(there, &action, candidate, message, now);
                    }
                }
            }
            slots.push((action, claims.slots));
        }
        self.woken.extend(self.slots.restore(slots, is_complete));
    }

    /// A reconcile of the action begins.
    pub fn begin(&mut self, action: &Key) {
        self.turns.begin(action);
    }

    /// Replaces the claims under this name.
    pub fn update(&mut self, action: &Key, Claims { slots, candidate }: Claims, now: Instant) {
        self.woken.extend(self.slots.update(action, slots));
        let candidate =
            candidate.filter(|it| it.slot.as_ref().is_none_or(|slot| self.has_slot(action, slot)));
        self.refusals.update(action, candidate.as_ref(), now);
        if candidate.is_none() {
            self.turns.withdraw(action);
        }
    }

    /// The reconcile has ended. Its turn goes to another, unless it `has_announced` a create that it has yet to send.
    pub fn finish(&mut self, action: &Key, has_announced: bool) {
        self.woken.extend(self.turns.finish(action, has_announced));
    }

    pub fn has_slot(&self, action: &Key, slot: &Slot) -> bool {
        self.slots.has(action, slot)
    }

    /// Whether the action may send a create now. If not, it is woken when it may.
    pub fn request_turn(&mut self, action: &Key, lane: Lane, rank: Rank) -> bool {
        self.turns.request(action, lane, rank)
    }

    pub fn awaiting_turn(&self) -> usize {
        self.turns.waiting()
    }

    /// The refusal that the action last got there, until it is worth asking again.
    pub fn standing_refusal(&self, there: &Destination, action: &Action) -> Option<Fault> {
        self.refusals.standing(there, action)
    }

    /// Whether the action is new to a destination at which others wait for a quota. Its create could take
    /// the room that has just been freed for them, so it must ask by a dry run first.
    pub fn must_ask_by_dry_run(&self, there: &Destination, action: &Action) -> bool {
        self.refusals.has_others_waiting(there, &action.key())
    }

    /// Puts the action in line if it needs what others are waiting for. `demand` gives its need of a resource.
    pub fn join_if_competing(
        &mut self,
        there: &Destination,
        action: &Action,
        (quotas, demand): (&Quotas, impl Fn(&str) -> u128),
        now: Instant,
    ) -> Result<(), Fault> {
        self.refusals
            .join_if_competing(there, action, (quotas, demand), now)
    }

    /// Puts the action in line if the server's answer to its create was to wait, and takes it out otherwise.
    pub fn record_answer<T>(
        &mut self,
        (there, are_quotas_watched): (&Destination, bool),
        action: &Action,
        answer: Result<T, Fault>,
        now: Instant,
    ) -> Result<T, Fault> {
        self.refusals
            .record((there, are_quotas_watched), action, answer, now)
    }

    pub fn quota_changed(&mut self, there: &Destination, now: Instant) {
        self.refusals.look_soon(there, now);
    }

    /// When [`Self::wake_due`] has something to do.
    pub fn next_due(&self) -> Option<Instant> {
        self.refusals.next_due()
    }

    /// Wakes those that were refused and may try again.
    pub fn wake_due(&mut self, quotas: impl Fn(&Destination) -> Quotas, now: Instant) {
        self.woken.extend(self.refusals.wake_due(quotas, now));
    }

    /// For every action that waits for a slot or a quota.
    pub fn places(&self) -> HashMap<Key, Place> {
        let for_slots = self.slots.lines().map(|(key, line)| (Some(key), line));
        let for_quotas = self.refusals.quota_lines().map(|line| (None, line));
        let mut places = HashMap::<Key, Place>::new();
        for (concurrency_key, line) in for_slots.chain(for_quotas) {
            let length = line.len();
            for (position, action) in (1..).zip(line) {
                // An action with several targets gets the place that is furthest ahead.
                let is_ahead = |other: &Place| {
                    other.concurrency_key.is_none() && (position, length) < (other.position, other.length)
                };
                if places.get(action).is_none_or(is_ahead) {
                    let place = Place {
                        position,
                        length,
                        concurrency_key: concurrency_key.map(str::to_owned),
                    };
                    places.insert(action.clone(), place);
                }
            }
        }
        places
    }

    /// The actions that have the slots of a concurrency key, by name.
    pub fn holders(&self, namespace: &str, concurrency_key: &str) -> impl Iterator<Item = &Key> {
        self.slots.holders(&Key::new(namespace, concurrency_key))
    }
}
