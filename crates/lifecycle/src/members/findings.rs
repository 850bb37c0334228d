//! Picks out what status must keep of a workload's Pods, in order to explain its end when they are gone.

use std::{collections::BTreeSet, time::Duration};

use taskaction_api::{Incident, MemberFindings, Timestamp, text};

use super::{Member, Parent, SuccessBasis, tally};
use crate::{Cause, Outcome, State, after, status::whole_seconds};

/// A workload has recovered from a loss once a later Pod has succeeded, or has run for this long.
pub const RECOVERY: Duration = Duration::from_mins(2);
/// A controller deletes the other Pods within this time of a failure.
const TEARDOWN: Duration = Duration::from_mins(2);
/// Room for a whole termination message.
const MESSAGE_LIMIT: usize = 4608;
const NODE_LIMIT: usize = 128;
const KILLED_LIMIT: usize = 32;
const KILLED_MESSAGE_LIMIT: usize = 256;

pub fn updated(
    stored: Option<&MemberFindings>,
    parent: &Parent,
    members: &[Member],
    now: Timestamp,
) -> MemberFindings {
    let mut findings = stored.cloned().unwrap_or_default();
    // The watch of Pods may have shown a delete before the other showed the suspension.
    findings
        .loss
        .take_if(|loss| is_the_controllers_doing(loss, parent, None));
    findings
        .killed
        .retain(|killed| !is_the_controllers_doing(killed, parent, None));
    let all = members.iter().flat_map(|member| {
        let states = member.last_crash.iter().chain([&member.state]);
        states.filter_map(move |state| Some((member, incident(member, state)?)))
    });
    let (mut losses, mut failures): (Vec<_>, Vec<_>) = all.partition(|(_, incident)| is_a_loss(incident));
    failures.retain(|(_, failure)| !tally::is_ignored(parent, failure));
    failures.sort_by_key(|(member, failure)| (time_of(failure), &member.name));
    for (member, failure) in &failures {
        // A Pod that was created after a failure is a new try, and no victim of it.
        let is_outdated = |first: &Incident| {
            time_of(first) < time_of(failure)
                && (first.pod == member.name || time_of(first) <= member.created_at)
        };
        if findings.failure.as_ref().is_none_or(is_outdated) {
            findings.failure = Some(failure.clone());
        }
    }
    losses.retain(|(_, loss)| !is_the_controllers_doing(loss, parent, findings.failure.as_ref()));
    let latest_recovery = members
        .iter()
        .filter(|member| has_done_well(member, now))
        .map(|member| member.created_at)
        .max();
    let stands = |loss: &Incident| latest_recovery < Some(time_of(loss));
    findings.loss = (findings.loss.take().filter(stands)).or_else(|| {
        losses
            .iter()
            .map(|(_, loss)| loss)
            .filter(|it| stands(it))
            .min_by_key(|it| time_of(it))
            .cloned()
    });
    note_killed(
        &mut findings.killed,
        parent,
        members,
        losses.iter().chain(&failures),
    );
    for member in members
        .iter()
        .filter(|member| member.is_deleting && member.has_succeeded())
    {
        if findings.succeeded_in_time.len() < KILLED_LIMIT
            && !findings.succeeded_in_time.contains(&member.uid)
        {
            findings.succeeded_in_time.push(member.uid.clone());
        }
    }
    findings.nodes = nodes_to_remember(parent, members);
    let running_primary = members.iter().find(|member| {
        member.primary.is_some() && member.is_running() && matches!(parent.state, State::Running { .. })
    });
    findings.primary_uid = (findings.primary_uid.take())
        .or_else(|| running_primary.map(|member| member.uid.clone()))
        .filter(|_| !parent.is_suspended());
    findings
}

/// Only Pods on several nodes can fail for lack of one. Shards that finish one by one do not depend on each other.
fn nodes_to_remember(parent: &Parent, members: &[Member]) -> Vec<String> {
    let all: BTreeSet<_> = members.iter().filter_map(|member| member.node.as_ref()).collect();
    if all.len() < 2 || parent.is_suspended() || members.iter().any(Member::has_succeeded) {
        return Vec::new();
    }
    let live = members.iter().filter(|member| member.has_run && !member.stopped);
    let live: BTreeSet<_> = live.filter_map(|member| member.node.clone()).collect();
    live.into_iter().take(NODE_LIMIT).collect()
}

/// `None` unless `state` is a loss or a failure.
pub fn incident(member: &Member, state: &State) -> Option<Incident> {
    let describe = |at: Timestamp, cause: &str, message: &str| Incident {
        pod: member.name.clone(),
        node: member.node.clone(),
        at: Some(whole_seconds(at)),
        cause: cause.to_owned(),
        message: text::capped(message, MESSAGE_LIMIT),
        ..Incident::default()
    };
    match state {
        State::Lost { at, cause, message } => {
            let just_after_its_start = after(member.created_at, Duration::from_secs(1));
            Some(describe(
                at.unwrap_or(just_after_its_start),
                cause.name(),
                message,
            ))
        }
        State::Ended {
            at,
            exit_code,
            outcome: Outcome::Failed(failure),
            ..
        } => Some(Incident {
            exit_code: *exit_code,
            needs_memory: failure.needs_memory.clone().into_iter().collect(),
            ..describe(*at, failure.fixed_code(), &failure.message)
        }),
        _ => None,
    }
}

/// The codes of a task's own failures are not among the causes.
pub fn is_a_loss(incident: &Incident) -> bool {
    Cause::named(&incident.cause) != Cause::Unknown
}

pub fn time_of(incident: &Incident) -> Timestamp {
    incident.at.as_ref().map(|time| time.0).unwrap_or_default()
}

/// Only a plain delete can be. Evictions and the like leave their mark on the Pod.
fn is_the_controllers_doing(loss: &Incident, parent: &Parent, failure: Option<&Incident>) -> bool {
    let at = time_of(loss);
    loss.cause == Cause::Deleted.name()
        && (!parent.reading.keeps_its_pods
            || parent.is_suspended()
            || Some(at) <= parent.reading.resumed_at
            || failure
                .map(time_of)
                .is_some_and(|failed_at| failed_at < at && at <= after(failed_at, TEARDOWN)))
}

fn has_done_well(member: &Member, now: Timestamp) -> bool {
    match member.state {
        State::Running { since } => after(since, RECOVERY) <= now,
        State::Ended { started_at, at, .. } => {
            member.has_succeeded() || started_at.is_some_and(|since| after(since, RECOVERY) <= at)
        }
        _ => false,
    }
}

fn note_killed<'a>(
    killed: &mut Vec<Incident>,
    parent: &Parent,
    members: &[Member],
    incidents: impl Iterator<Item = &'a (&'a Member, Incident)>,
) {
    for (member, incident) in incidents {
        let may_count = match parent.reading.success {
            SuccessBasis::Other => false,
            SuccessBasis::Phases => member.looks_successful && incident.cause != Cause::Deleted.name(),
            // Its last version may be gone before we see it.
            SuccessBasis::Counts(_) => member.looks_successful || (is_a_loss(incident) && !member.stopped),
        };
        let is_known = killed.iter().any(|known| known.pod == member.name);
        if may_count && !is_known && killed.len() < KILLED_LIMIT {
            let message = text::capped(&incident.message, KILLED_MESSAGE_LIMIT);
            killed.push(Incident {
                message,
                ..incident.clone()
            });
        }
    }
    // It counts as failed after all, or its exit turns out to have come first.
    let is_cleared = |member: &Member| member.has_succeeded() || (member.stopped && !member.looks_successful);
    killed.retain(|incident| {
        !members
            .iter()
            .any(|member| member.name == incident.pod && is_cleared(member))
            && !tally::has_been_redone(parent, incident, members)
    });
}
