//! Shares out the slots of each concurrency key.
//!
//! A new leader grants nothing in a namespace until it has counted all the claims there. That is enough, because an
//! action stores `status.admitted` before it uses a slot.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use taskaction_api::Key;

use super::{Slot, SlotClaims, Want};
use crate::Rank;

#[derive(Default)]
pub struct Slots {
    /// By the action's name: its claims, and whether it has been granted the slot that it wants.
    claims: HashMap<Key, (SlotClaims, bool)>,
    /// By namespace and concurrency key.
    lines: BTreeMap<Key, Line>,
    counted_namespaces: HashSet<String>,
    are_all_counted: bool,
}

#[derive(Default)]
struct Line {
    /// The name and the UID of each action that holds a slot, or has been granted one.
    taken: BTreeSet<(Key, Box<str>)>,
    /// By their limits, since each action applies its own.
    waiting: BTreeMap<usize, BTreeMap<(Rank, Key), Box<str>>>,
}

impl Slots {
    pub fn has(&self, action: &Key, slot: &Slot) -> bool {
        self.claims.get(action).is_some_and(|(claims, is_granted)| {
            claims.held.contains(slot)
                || (*is_granted && claims.wanted.as_ref().is_some_and(|it| it.slot == *slot))
        })
    }

    /// Replaces the claims under this name, and returns the actions that get a slot as a result.
    pub fn update(&mut self, action: &Key, claims: SlotClaims) -> Vec<Key> {
        let changed = self.record(action, claims);
        changed.iter().flat_map(|line| self.grant(line)).collect()
    }

    /// Takes in the `claims` that no reconcile has given yet, and only then gives out what is free. `is_complete` says
    /// for which namespaces they are all there are; for the empty name, it says so of every namespace.
    pub fn restore(
        &mut self,
        claims: impl IntoIterator<Item = (Key, SlotClaims)>,
        is_complete: impl Fn(&str) -> bool,
    ) -> Vec<Key> {
        for (action, claims) in claims {
            self.record(&action, claims);
        }
        self.are_all_counted = is_complete("");
        let lines: Vec<_> = self.lines.keys().cloned().collect();
        let namespaces = lines.iter().map(|line| line.namespace.to_string());
        self.counted_namespaces
            .extend(namespaces.filter(|namespace| !self.are_all_counted && is_complete(namespace)));
        lines.iter().flat_map(|line| self.grant(line)).collect()
    }

    /// Each concurrency key, with those that wait for it, in order.
    pub fn lines(&self) -> impl Iterator<Item = (&str, Vec<&Key>)> {
        self.lines.iter().map(|(name, line)| {
            let waiters: BTreeSet<_> = line.waiting.values().flat_map(BTreeMap::keys).collect();
            (
                name.name.as_str(),
                waiters.into_iter().map(|(_, action)| action).collect(),
            )
        })
    }

    pub fn holders(&self, line: &Key) -> impl Iterator<Item = &Key> + use<'_> {
        let taken = self.lines.get(line).into_iter().flat_map(|line| &line.taken);
        taken.map(|(action, _)| action)
    }

    pub fn into_claimants(self) -> Vec<Key> {
        self.claims.into_keys().collect()
    }

    /// Returns the lines that have changed.
    fn record(&mut self, action: &Key, claims: SlotClaims) -> Vec<Key> {
        let none = SlotClaims::default();
        if *self.claims.get(action).map_or(&none, |(old, _)| old) == claims {
            return Vec::new();
        }
        let line_of = |slot: &Slot| Key::new(&action.namespace, &slot.concurrency_key);
        let (old, was_granted) = self.claims.remove(action).unwrap_or_default();
        let mut changed = Vec::new();
        for (claims, is_new) in [(&old, false), (&claims, true)] {
            let granted = claims
                .wanted
                .as_ref()
                .filter(|_| was_granted && !is_new)
                .map(|want| &want.slot);
            for slot in claims.held.iter().chain(granted) {
                let line = self.lines.entry(line_of(slot)).or_default();
                let holder = (action.clone(), slot.action_uid.clone());
                if is_new {
                    line.taken.insert(holder)
                } else {
                    line.taken.remove(&holder)
                };
                changed.push(line_of(slot));
            }
            if let Some(Want { slot, limit, rank }) = &claims.wanted {
                let waiters = self
                    .lines
                    .entry(line_of(slot))
                    .or_default()
                    .waiting
                    .entry(*limit)
                    .or_default();
                let waiter = (*rank, action.clone());
                if is_new {
                    waiters.insert(waiter, slot.action_uid.clone())
                } else {
                    waiters.remove(&waiter)
                };
                changed.push(line_of(slot));
            }
        }
        if claims != none {
            self.claims.insert(action.clone(), (claims, false));
        }
        changed
    }

    fn grant(&mut self, name: &Key) -> Vec<Key> {
        let is_counted = self.are_all_counted || self.counted_namespaces.contains(name.namespace.as_str());
        let Some(line) = self.lines.get_mut(name) else {
            return Vec::new();
        };
        let granted: Vec<_> = std::iter::from_fn(|| is_counted.then(|| line.next())?).collect();
        line.waiting.retain(|_, waiters| !waiters.is_empty());
        if line.taken.is_empty() && line.waiting.is_empty() {
            self.lines.remove(name);
        }
        for action in &granted {
            self.claims
                .entry(action.clone())
                .and_modify(|(_, is_granted)| *is_granted = true);
        }
        granted
    }
}

impl Line {
    /// The first in line among those whose limit leaves room.
    fn next(&mut self) -> Option<Key> {
        let have_room = self
            .waiting
            .range_mut(self.taken.len() + 1..)
            .map(|(_, waiters)| waiters);
        let first = have_room
            .filter(|waiters| !waiters.is_empty())
            .min_by_key(|waiters| waiters.keys().next().cloned())?;
        let ((_, action), uid) = first.pop_first()?;
        self.taken.insert((action.clone(), uid));
        Some(action)
    }
}
