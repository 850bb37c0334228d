//! Shares out the slots of each concurrency key.
//!
//! This lives in memory, and is filled from statuses and Pods before the first launch. That is enough,
//! because an action stores `status.admitted` before it uses a slot.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
};

use taskaction_api::{Key, TaskActionStatus, Timestamp};

use crate::{Action, Rank};

/// What an action needs of the slots of one `Group`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim<Group> {
    HasSlot(Group),
    WantsSlot { group: Group, limit: usize, rank: Rank },
}

/// Work of an action that has not stopped.
#[derive(Clone, Debug, Default)]
pub struct LiveWork {
    /// The key under which it was launched. It goes on counting there after its action has been deleted.
    pub concurrency_key: Option<String>,
}

/// The claim of an action, or of the work that a deleted one has left. Its group is a namespace with a
/// concurrency key. `status` is the stored one.
pub fn claim(
    namespace: &str,
    action: Option<&Action>,
    status: Option<&TaskActionStatus>,
    live_work: impl FnOnce() -> Option<LiveWork>,
    now: Timestamp,
) -> Option<Claim<Key>> {
    let Some(action) = action else {
        return Some(Claim::HasSlot(Key::new(namespace, live_work()?.concurrency_key?)));
    };
    let concurrency = action.concurrency.as_ref()?;
    let group = Key::new(namespace, &concurrency.key);
    let status = status.filter(|status| !status.is_final() && action.deleted_at.is_none());
    let has_or_may_create_work = status.is_some_and(|status| {
        let last = status.attempt_history.last();
        status.admitted
            || status.creating.is_some()
            || last.is_some_and(|it| it.finished_at.is_none() || it.stopping)
    });
    let is_due = !action.suspend
        && status.is_some_and(|status| status.next_attempt_at.as_ref().is_none_or(|due| due.0 <= now));
    // Live work under another key is that of an earlier action of this name, and gives this one no slot.
    let is_counted_here = |work: LiveWork| !is_due || work.concurrency_key.as_ref() == Some(&concurrency.key);
    if has_or_may_create_work || live_work().is_some_and(is_counted_here) {
        return Some(Claim::HasSlot(group));
    }
    let limit = concurrency.limit.try_into().unwrap_or(1);
    is_due.then(|| Claim::WantsSlot {
        group,
        limit,
        rank: action.rank(),
    })
}

pub struct Slots<Group, Id> {
    /// Each action's claim, and whether it counts as having a slot.
    claims: HashMap<Id, (Claim<Group>, bool)>,
    lines: HashMap<Group, Line<Id>>,
}

struct Line<Id> {
    taken: usize,
    /// By their limits, since each action applies its own.
    waiting: BTreeMap<usize, BTreeSet<(Rank, Id)>>,
}

impl<Group, Id> Default for Slots<Group, Id> {
    fn default() -> Self {
        Self {
            claims: HashMap::new(),
            lines: HashMap::new(),
        }
    }
}

impl<Group: Clone + Eq + Hash, Id: Clone + Ord + Hash> Slots<Group, Id> {
    pub fn has_slot(&self, action: &Id) -> bool {
        self.claims.get(action).is_some_and(|(_, has_slot)| *has_slot)
    }

    /// Replaces the action's claim, and returns the actions that get a slot as a result.
    pub fn update(&mut self, action: &Id, claim: Option<Claim<Group>>) -> Vec<Id> {
        self.record(action, claim)
            .iter()
            .flat_map(|group| self.grant(group))
            .collect()
    }

    /// Takes in the claims of all actions, and only then gives out what is free.
    pub fn restore(&mut self, claims: impl IntoIterator<Item = (Id, Claim<Group>)>) {
        for (action, claim) in claims {
            self.record(&action, Some(claim));
        }
        for group in self.lines.keys().cloned().collect::<Vec<_>>() {
            self.grant(&group);
        }
    }

    /// Returns the groups that have changed.
    fn record(&mut self, action: &Id, claim: Option<Claim<Group>>) -> Vec<Group> {
        if self.claims.get(action).map(|(old, _)| old) == claim.as_ref() {
            return Vec::new();
        }
        let mut changed = Vec::new();
        if let Some((old, had_slot)) = self.claims.remove(action)
            && let Some(line) = self.lines.get_mut(old.group())
        {
            line.taken -= usize::from(had_slot);
            if let Claim::WantsSlot { limit, rank, .. } = &old {
                line.waiting
                    .entry(*limit)
                    .or_default()
                    .remove(&(*rank, action.clone()));
            }
            changed.push(old.group().clone());
        }
        if let Some(claim) = claim {
            let line = self.lines.entry(claim.group().clone()).or_insert(Line {
                taken: 0,
                waiting: BTreeMap::new(),
            });
            match &claim {
                Claim::HasSlot(_) => line.taken += 1,
                Claim::WantsSlot { limit, rank, .. } => {
                    line.waiting
                        .entry(*limit)
                        .or_default()
                        .insert((*rank, action.clone()));
                }
            }
            changed.push(claim.group().clone());
            let has_slot = matches!(claim, Claim::HasSlot(_));
            self.claims.insert(action.clone(), (claim, has_slot));
        }
        changed
    }

    fn grant(&mut self, group: &Group) -> Vec<Id> {
        let Some(line) = self.lines.get_mut(group) else {
            return Vec::new();
        };
        let granted: Vec<_> = std::iter::from_fn(|| line.next()).collect();
        line.waiting.retain(|_, waiters| !waiters.is_empty());
        if line.taken == 0 && line.waiting.is_empty() {
            self.lines.remove(group);
        }
        for action in &granted {
            self.claims
                .entry(action.clone())
                .and_modify(|(_, has_slot)| *has_slot = true);
        }
        granted
    }
}

impl<Id: Clone + Ord> Line<Id> {
    /// The first in line among those whose limit leaves room.
    fn next(&mut self) -> Option<Id> {
        let have_room = self
            .waiting
            .range_mut(self.taken + 1..)
            .map(|(_, waiters)| waiters);
        let first = have_room
            .filter(|waiters| !waiters.is_empty())
            .min_by_key(|waiters| waiters.first().cloned())?;
        self.taken += 1;
        first.pop_first().map(|(_, action)| action)
    }
}

impl<Group> Claim<Group> {
    fn group(&self) -> &Group {
        let (Self::HasSlot(group) | Self::WantsSlot { group, .. }) = self;
        group
    }
}
