//! Derives an action's current workload from its status.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{
    ArrayStatus, AttemptRecord, MemberFindings, TaskActionStatus, Timestamp, TriedTarget, Waiting, duration,
};

use crate::{
    Action, Cause, CauseClass, LOCAL_TARGET, Policy, Verdict, after, code, name::workload_name, trace::Span,
};

/// One workload of an action, whether or not it exists yet.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct Run {
    /// The attempt that it belongs to, counting from 1.
    pub attempt: i32,
    /// How many workloads the attempt had before this one.
    pub launch: i32,
    pub name: String,
    pub target: String,
    pub stage: Stage,
    /// When it was first seen running.
    pub started_at: Option<Timestamp>,
    /// What status has kept of the [`crate::Report`]'s fields of these names.
    pub uid: Option<String>,
    pub handle: Option<String>,
    pub pods_started: bool,
    pub members: Option<Box<MemberFindings>>,
    pub is_idle: bool,
    pub exited_before_delete: bool,
    /// Why its record was closed, if that was not for an end of its own.
    pub interruption: Option<Interruption>,
    /// Nodes of its target on which earlier workloads were lost. It should prefer others.
    pub nodes_to_avoid: Vec<String>,
    /// The action's earlier Pods have ended with their first container, as all did before status had
    /// `awaitsAllContainers`. Its next Pod must too, since its other containers may never exit.
    pub first_container_decides: bool,
    /// What the action is waiting for, and since when.
    pub waiting: Option<Waiting>,
    /// Memory that earlier attempts have shown containers to need.
    pub raised_memory: BTreeMap<String, String>,
    /// Before a launch, and for an array: what status has of the items.
    pub items: Option<Box<ArrayStatus>>,
    /// How often it may be replaced.
    pub relaunch_limit: i32,
    /// Before a launch: the timeout for an action that sets none.
    pub default_timeout: Option<Duration>,
    /// Before a launch: the span below which the task's own go.
    pub span: Option<Span>,
}

impl Run {
    pub(crate) fn record(&self, launched_at: Timestamp) -> AttemptRecord {
        AttemptRecord {
            attempt: self.attempt,
            launch: self.launch,
            workload: self.name.clone(),
            target: self.target.clone(),
            launched_at: Some(MicroTime(launched_at)),
            default_timeout: self.default_timeout.map(duration::format),
            ..AttemptRecord::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    /// It was taken for lost.
    Loss,
    /// We chose to stop it: for a suspension, an abort, a timeout or another target.
    OurStop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Status knows of no workload. One may exist all the same, if a reply or a write was lost.
    #[default]
    Unlaunched,
    Launched,
    /// Its end is recorded, and the next workload waits for it to stop. It is `overdue` once
    /// that has taken longer than the outage tolerance. A plugin may then report it as stopped if its
    /// node is gone or out of service.
    Stopping {
        overdue: bool,
    },
}

/// The run that `status` points at. The same status always gives the same name, which is why a
/// repeated create cannot make a second workload.
pub fn current_run(action: &Action, status: &TaskActionStatus, policy: &Policy, now: Timestamp) -> Run {
    let first_container_decides = !status.attempt_history.is_empty() && !status.awaits_all_containers;
    let relaunch_limit = policy.relaunch_limit(action.limits.max_relaunches);
    let recorded = |record: &AttemptRecord, stage| Run {
        attempt: record.attempt,
        launch: record.launch,
        name: record.workload.clone(),
        target: record.target.clone(),
        stage,
        started_at: record.started_at.as_ref().map(|time| time.0),
        uid: record.uid.clone(),
        handle: record.handle.clone(),
        pods_started: record.pods_started,
        members: record.members.clone(),
        is_idle: record.idle_since.is_some(),
        exited_before_delete: record.exited_before_delete,
        interruption: interruption(record),
        nodes_to_avoid: Vec::new(),
        first_container_decides,
        waiting: status.waiting.clone(),
        raised_memory: status.raised_memory.clone(),
        items: None,
        default_timeout: None,
        span: None,
        relaunch_limit,
    };
    let last = status.attempt_history.last();
    match last.map(|record| (record, &record.finished_at)) {
        Some((record, None)) => recorded(record, Stage::Launched),
        Some((record, Some(_))) if record.stopping => recorded(
            record,
            Stage::Stopping {
                overdue: now >= stop_deadline(record, policy),
            },
        ),
        _ => {
            let attempt = status.attempts.max(1);
            let earlier = last.filter(|record| record.attempt == attempt);
            let launch = earlier.map_or(0, |record| record.launch.saturating_add(1));
            let target = next_target(action, status);
            let name = workload_name(action, attempt, launch, target);
            Run {
                attempt,
                launch,
                default_timeout: policy.default_timeout.filter(|_| !action.is_sleep),
                span: policy
                    .has_traces
                    .then(|| action.array_span.unwrap_or_else(|| action.span().child(&name))),
                name,
                target: target.to_owned(),
                nodes_to_avoid: nodes_to_avoid(status, target),
                first_container_decides,
                raised_memory: status.raised_memory.clone(),
                items: status.array.clone(),
                relaunch_limit,
                ..Run::default()
            }
        }
    }
}

fn interruption(record: &AttemptRecord) -> Option<Interruption> {
    match record
        .error
        .as_ref()
        .filter(|_| record.exit_code.is_none())?
        .code
        .as_str()
    {
        code::WORKLOAD_LOST => Some(Interruption::Loss),
        code::SUSPENDED | code::ABORTED | code::TIMEOUT | code::TARGET_GAVE_WAY => {
            Some(Interruption::OurStop)
        }
        _ => None,
    }
}

fn nodes_to_avoid(status: &TaskActionStatus, target: &str) -> Vec<String> {
    let is_the_nodes_doing = |record: &&AttemptRecord| {
        let cause = record.error.as_ref().and_then(|error| error.cause.as_deref());
        record.target == target
            && matches!(cause.map(Cause::named), Some(Cause::NodeFailure | Cause::Evicted))
    };
    let records = status.attempt_history.iter().filter(is_the_nodes_doing);
    let mut nodes: Vec<_> = records.filter_map(|record| record.node.clone()).collect();
    nodes.sort();
    nodes.dedup();
    nodes
}

/// When a workload that has ended must have stopped, unless its grace period is still running.
pub(crate) fn stop_deadline(record: &AttemptRecord, policy: &Policy) -> Timestamp {
    let ended_at = record.observed_at.as_ref().or(record.finished_at.as_ref());
    ended_at.map_or(Timestamp::MAX, |time| after(time.0, policy.outage_tolerance))
}

/// The target that status has chosen, or else the first one that has not been tried. When all have
/// been, a new round begins with the first that did not refuse for good.
fn next_target<'a>(action: &'a Action, status: &'a TaskActionStatus) -> &'a str {
    let names = || action.targets.iter().map(|target| target.name.as_str());
    let tried = |name: &str| status.targets_tried.iter().find(|tried| tried.target == name);
    let untried = status
        .target
        .as_deref()
        .into_iter()
        .chain(names())
        .find(|name| tried(name).is_none());
    untried
        .or(names().find(|name| tried(name).is_some_and(|tried| !is_final_answer(tried))))
        .or(names().next())
        .unwrap_or(LOCAL_TARGET)
}

pub(crate) fn is_final_answer(tried: &TriedTarget) -> bool {
    [Verdict::Denied, Verdict::Invalid]
        .map(Verdict::as_str)
        .contains(&tried.verdict.as_str())
}

pub(crate) fn was_lost(record: &AttemptRecord) -> bool {
    record
        .error
        .as_ref()
        .is_some_and(|error| error.code == code::WORKLOAD_LOST)
}

pub(crate) fn failed_over_after_fault(record: &AttemptRecord) -> bool {
    let error = record
        .error
        .as_ref()
        .filter(|error| error.code == code::TARGET_GAVE_WAY);
    let cause = error.and_then(|error| error.cause.as_deref());
    Cause::all_in(CauseClass::SystemFault)
        .chain([Cause::Rule])
        .any(|fault| cause == Some(fault.name()))
}
