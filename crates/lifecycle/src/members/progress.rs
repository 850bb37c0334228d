//! The state of a workload that has not ended, and what delays a part of it.

use std::time::Duration;

use super::{Member, Needs, Parent, tally};
use crate::{Cause, Report, State, Verdict};

pub fn report(parent: &Parent, members: &[Member]) -> Report {
    let has_live_member = members.iter().any(|member| !member.stopped);
    // A denial will never change. Any other refusal must not end Pods that did get created.
    if let Some(refusal) = parent
        .refusal
        .as_ref()
        .filter(|it| it.verdict == Verdict::Denied || !has_live_member)
    {
        return Report::new(State::Refused(refusal.clone()));
    }
    // Pods that form a cluster wait for it. Shards that do not may finish first.
    let stranded = members.iter().find(|member| member.is_stranded);
    let has_shards_at_work = tally::is_sharded(parent) && members.iter().any(Member::is_running);
    if let Some(member) = stranded.filter(|_| !has_shards_at_work) {
        return Report {
            node: member.node.clone(),
            ..Report::new(member.state.clone())
        };
    }
    // The same cause must be chosen each time, or its grace period would start again.
    let worst = members
        .iter()
        .filter_map(stuck)
        .min_by_key(|(grace, cause, ..)| (*grace, cause.name()));
    let obstacle = match worst {
        // While none runs, the workload is judged as that Pod would be by itself.
        Some((.., state)) if !members.iter().any(Member::is_running) => return Report::new(state),
        Some((_, cause, message, _)) => Some((cause, message)),
        None => refusal(parent).or_else(|| unstopped_loss(members)),
    };
    Report {
        obstacle,
        ..Report::new(state(parent, members))
    }
}

/// Whether too few of its Pods run for it to go on. `has_obstacle` says that one more cannot start.
pub fn lacks_pods(parent: &Parent, members: &[Member], has_obstacle: bool) -> bool {
    let running = members.iter().filter(|member| member.is_running()).count();
    match parent.reading.needs {
        _ if running == 0 => true,
        Needs::AnyPod => false,
        Needs::AtLeast(needed) => has_obstacle && running < needed,
        Needs::EveryPod => has_obstacle && !takes_turns(members),
    }
}

/// A Pod that has finished while another waited did not need it after all.
fn takes_turns(members: &[Member]) -> bool {
    let waiting = members.iter().filter(|member| stuck(member).is_some());
    let Some(since) = waiting.map(|member| member.created_at).min() else {
        return false;
    };
    members
        .iter()
        .any(|member| member.has_succeeded() && matches!(member.state, State::Ended { at, .. } if since < at))
}

/// The grace period, cause, message and state of a member that cannot start.
fn stuck(member: &Member) -> Option<(Duration, Cause, String, State)> {
    let mut state = member.state.clone();
    let (grace, cause, message) = match &mut state {
        State::Blocked {
            cause,
            message,
            grace,
            ..
        } => {
            *message = format!("in Pod {}, {message}", member.name);
            (*grace, *cause, message.clone())
        }
        State::Queued {
            cause: Some(cause),
            message,
        } => (Duration::MAX, *cause, message.clone()),
        _ => return None,
    };
    Some((grace, cause, message, state))
}

fn refusal(parent: &Parent) -> Option<(Cause, String)> {
    let refusal = parent.refusal.as_ref()?;
    let cause = if refusal.verdict == Verdict::Wait {
        refusal.cause
    } else {
        Cause::SystemFailure
    };
    Some((cause, refusal.message.clone()))
}

/// Most controllers replace a Pod only once it is gone, which on a silent node it never is.
fn unstopped_loss(members: &[Member]) -> Option<(Cause, String)> {
    members.iter().find_map(|member| match &member.state {
        State::Lost { message, .. } if member.is_stranded => Some((Cause::NodeFailure, message.clone())),
        State::Lost { message, .. } if member.is_out_of_reach => Some((
            Cause::PreviousWorkload,
            format!("{message}; its node has not confirmed that it has stopped"),
        )),
        _ => None,
    })
}

fn state(parent: &Parent, members: &[Member]) -> State {
    if !matches!(parent.state, State::Queued { .. }) {
        return parent.state.clone();
    }
    // Its controller may wait for a readiness probe, which the task need never pass.
    if let Some(member) = members
        .iter()
        .find(|member| parent.reading.runs_with_its_pods && member.is_running())
    {
        return member.state.clone();
    }
    let is_on_a_node =
        |member: &&Member| matches!(member.state, State::Initializing { .. } | State::Running { .. });
    match members.iter().find(is_on_a_node) {
        Some(member) if member.is_running() => State::Initializing {
            message: format!("Pod {} is starting", member.name),
        },
        Some(starting) => starting.state.clone(),
        // Short Pods can end before their controller has reported a start. That is no return to the queue.
        None if !members.is_empty() && members.iter().all(|member| member.looks_successful) => {
            State::Initializing {
                message: "its Pods have succeeded, and its controller has yet to say so".to_owned(),
            }
        }
        None => parent.state.clone(),
    }
}
