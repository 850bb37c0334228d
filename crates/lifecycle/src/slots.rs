//! Shares out the slots of each concurrency key.
//!
//! This lives in memory, and is filled from statuses and Pods before the first launch. That is enough,
//! because an action stores `status.admitted` before it uses a slot.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
};

use crate::Rank;

/// What an action needs of the slots of one `Group`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim<Group> {
    Holds(Group),
    Wants { group: Group, limit: usize, rank: Rank },
}

pub struct Slots<Group, Action> {
    /// Each action's claim, and whether it counts as having a slot.
    claims: HashMap<Action, (Claim<Group>, bool)>,
    lines: HashMap<Group, Line<Action>>,
}

struct Line<Action> {
    taken: usize,
    /// By their limits, since each action applies its own.
    waiting: BTreeMap<usize, BTreeSet<(Rank, Action)>>,
}

impl<Group, Action> Default for Slots<Group, Action> {
    fn default() -> Self {
        Self { claims: HashMap::new(), lines: HashMap::new() }
    }
}

impl<Group: Clone + Eq + Hash, Action: Clone + Ord + Hash> Slots<Group, Action> {
    pub fn has_slot(&self, action: &Action) -> bool {
        self.claims.get(action).is_some_and(|(_, has_slot)| *has_slot)
    }

    /// Replaces the action's claim, and returns the actions that get a slot as a result.
    pub fn update(&mut self, action: &Action, claim: Option<Claim<Group>>) -> Vec<Action> {
        self.record(action, claim).iter().flat_map(|group| self.grant(group)).collect()
    }

    /// Takes in the claims of all actions, and only then gives out what is free.
    pub fn restore(&mut self, claims: impl IntoIterator<Item = (Action, Claim<Group>)>) {
        for (action, claim) in claims {
            self.record(&action, Some(claim));
        }
        for group in self.lines.keys().cloned().collect::<Vec<_>>() {
            self.grant(&group);
        }
    }

    /// Returns the groups that have changed.
    fn record(&mut self, action: &Action, claim: Option<Claim<Group>>) -> Vec<Group> {
        if self.claims.get(action).map(|(old, _)| old) == claim.as_ref() {
            return Vec::new();
        }
        let mut changed = Vec::new();
        if let Some((old, had_slot)) = self.claims.remove(action)
            && let Some(line) = self.lines.get_mut(old.group())
        {
            line.taken -= usize::from(had_slot);
            if let Claim::Wants { limit, rank, .. } = &old {
                line.waiting.entry(*limit).or_default().remove(&(*rank, action.clone()));
            }
            changed.push(old.group().clone());
        }
        if let Some(claim) = claim {
            let line = self
                .lines
                .entry(claim.group().clone())
                .or_insert(Line { taken: 0, waiting: BTreeMap::new() });
            match &claim {
                Claim::Holds(_) => line.taken += 1,
                Claim::Wants { limit, rank, .. } => {
                    line.waiting.entry(*limit).or_default().insert((*rank, action.clone()));
                }
            }
            changed.push(claim.group().clone());
            let has_slot = matches!(claim, Claim::Holds(_));
            self.claims.insert(action.clone(), (claim, has_slot));
        }
        changed
    }

    fn grant(&mut self, group: &Group) -> Vec<Action> {
        let Some(line) = self.lines.get_mut(group) else { return Vec::new() };
        let granted: Vec<_> = std::iter::from_fn(|| line.next()).collect();
        line.waiting.retain(|_, waiters| !waiters.is_empty());
        if line.taken == 0 && line.waiting.is_empty() {
            self.lines.remove(group);
        }
        for action in &granted {
            self.claims.entry(action.clone()).and_modify(|(_, has_slot)| *has_slot = true);
        }
        granted
    }
}

impl<Action: Clone + Ord> Line<Action> {
    /// The first in line among those whose limit leaves room.
    fn next(&mut self) -> Option<Action> {
        let have_room = self.waiting.range_mut(self.taken + 1..).map(|(_, waiters)| waiters);
        let first =
            have_room.filter(|waiters| !waiters.is_empty()).min_by_key(|waiters| waiters.first().cloned())?;
        self.taken += 1;
        first.pop_first().map(|(_, action)| action)
    }
}

impl<Group> Claim<Group> {
    fn group(&self) -> &Group {
        let (Self::Holds(group) | Self::Wants { group, .. }) = self;
        group
    }
}
