//! Checks what a Job's controller has counted against what its Pods did.

use std::collections::BTreeSet;

use taskaction_api::{Incident, MemberFindings};
use taskaction_items::Indexes;

use super::{Member, Parent, SuccessBasis, findings::is_a_loss};

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub succeeded: usize,
    pub failed: usize,
    /// It needs more than one success.
    pub is_sharded: bool,
    /// It waits for the end of a Pod that is being deleted, and does not count it as failed at once.
    pub awaits_deleted_pods: bool,
    /// Present for an Indexed Job.
    pub completed: Option<Indexes>,
    /// Any one of them makes it succeed early.
    pub success_rules: Vec<SuccessRule>,
    /// The exit codes that its `podFailurePolicy` ignores.
    pub ignored_exit_codes: Vec<i32>,
}

#[derive(Clone, Debug)]
pub struct SuccessRule {
    /// `None` stands for all.
    pub indexes: Option<Indexes>,
    /// `None` stands for each of the indexes.
    pub count: Option<u64>,
}

impl SuccessRule {
    fn is_met(&self, completed: &Indexes, except: &BTreeSet<u32>) -> bool {
        let indexes = self.indexes.as_ref().unwrap_or(completed);
        let counted = u64::from(indexes.len() - indexes.without(completed).len());
        let wrongly = except.iter().filter(|index| indexes.contains(**index)).count();
        counted >= self.count.unwrap_or_else(|| indexes.len().into()) + wrongly as u64
    }
}

fn tally_of(parent: &Parent) -> Option<&Tally> {
    if let SuccessBasis::Counts(tally) = &parent.reading.success {
        Some(tally)
    } else {
        None
    }
}

/// The Pods of an Indexed Job are named `<job>-<index>-<random>`.
fn index_of(pod: &str) -> Option<u32> {
    pod.rsplit('-').nth(1)?.parse().ok()
}

pub(super) fn is_sharded(parent: &Parent) -> bool {
    tally_of(parent).is_some_and(|tally| tally.is_sharded)
}

pub(super) fn is_ignored(parent: &Parent, failure: &Incident) -> bool {
    tally_of(parent)
        .zip(failure.exit_code)
        .is_some_and(|(tally, code)| tally.ignored_exit_codes.contains(&code))
}

/// Whether another Pod has done the work of this one.
pub(super) fn has_been_redone(parent: &Parent, killed: &Incident, members: &[Member]) -> bool {
    tally_of(parent).is_some_and(|tally| tally.completed.is_some())
        && members
            .iter()
            .any(|member| member.has_succeeded() && index_of(&member.name) == index_of(&killed.pod))
}

pub(super) fn has_finished_shards(parent: &Parent, members: &[Member], findings: &MemberFindings) -> bool {
    tally_of(parent).is_some_and(|tally| {
        tally.is_sharded
            && (tally.succeeded > findings.killed.len() || members.iter().any(Member::has_succeeded))
    })
}

/// The killed Pod without which the workload would not have succeeded.
pub(super) fn false_success<'a>(
    parent: &Parent,
    members: &[Member],
    findings: &'a MemberFindings,
) -> Option<&'a Incident> {
    let killed = &findings.killed;
    let Some(tally) = tally_of(parent) else {
        return killed.first();
    };
    let losses_have_failed =
        !tally.awaits_deleted_pods && tally.failed >= killed.iter().filter(|it| is_a_loss(it)).count();
    let mut suspects = killed
        .iter()
        .filter(|incident| !(is_a_loss(incident) && losses_have_failed));
    let Some(completed) = &tally.completed else {
        let successes = members.iter().filter(|member| member.has_succeeded()).count();
        return suspects.next().filter(|_| tally.succeeded > successes);
    };
    let counted: Vec<_> = suspects
        .filter_map(|incident| {
            Some((
                index_of(&incident.pod).filter(|index| completed.contains(*index))?,
                incident,
            ))
        })
        .collect();
    let indexes = counted.iter().map(|(index, _)| *index).collect();
    let stands_without_them = tally
        .success_rules
        .iter()
        .any(|rule| rule.is_met(completed, &indexes));
    counted
        .first()
        .filter(|_| !stands_without_them)
        .map(|(_, incident)| *incident)
}
