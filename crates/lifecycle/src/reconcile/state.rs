//! What one reconcile of an action passes on to the next, and how it fills gaps in a stored status.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{AttemptRecord, TaskActionStatus, Timestamp};

use super::{Inputs, WorkloadView};
use crate::{Run, Stage, current_run, status};

/// It lives in memory only. A new leader starts without it, from freshly listed caches.
#[derive(Default, PartialEq)]
pub struct ReconcileState {
    /// A write of the action failed, but may have been applied. Our cached copy may be stale, and could
    /// name a target that the stored status has left, so the action must be read before we go on.
    pub needs_live_read: bool,
    /// This process wrote the status that announces the next create, and has not sent that create yet.
    pub(super) is_first_create: bool,
    /// The record with a workload's handle, until status has it. Without it the workload is lost to us.
    unstored_record: Option<Box<AttemptRecord>>,
}

impl ReconcileState {
    /// Takes note of whether a write of the action was confirmed.
    pub fn wrote(&mut self, is_confirmed: bool) {
        self.needs_live_read |= !is_confirmed;
    }

    pub(super) fn remember_handle(&mut self, run: &Run, handle: Option<&String>, now: Timestamp) {
        self.unstored_record = handle.map(|handle| {
            let mut record = run.record(now);
            record.handle = Some(handle.clone());
            Box::new(record)
        });
    }

    /// `stored`, with a record of the workload that exists but that status does not list.
    ///
    /// That happens when the write after a create failed, when Flyte's services write status back
    /// without our fields, and when the default targets changed before the first write.
    pub fn complete<'a>(
        &mut self,
        inputs: &Inputs<'_>,
        stored: &'a TaskActionStatus,
        workloads: &[WorkloadView<'_>],
        now: Timestamp,
    ) -> Cow<'a, TaskActionStatus> {
        self.unstored_record.take_if(|record| stored.creating.as_ref() != Some(&record.workload));
        if let Some(record) = &self.unstored_record {
            let mut status = stored.clone();
            (status.creating, status.target) = (None, Some(record.target.clone()));
            status::push_record(&mut status, (**record).clone());
            return Cow::Owned(status);
        }
        let own = || workloads.iter().filter(|workload| workload.action_uid == inputs.subject.uid);
        let Some(latest) =
            own().max_by_key(|it| (it.run.attempt, it.run.launch)).filter(|_| !stored.is_final())
        else {
            return Cow::Borrowed(stored);
        };
        let current = current_run(inputs.subject, stored, inputs.policy, now);
        let is_current =
            |it: &WorkloadView<'_>| (&it.run.name, &it.run.target) == (&current.name, &current.target);
        let (position, expected) =
            ((latest.run.attempt, latest.run.launch), (current.attempt, current.launch));
        let is_missing = current.stage == Stage::Unlaunched
            && (position == expected || stored.attempt_history.is_empty())
            && (position > expected || !own().any(is_current));
        let completed = is_missing.then(|| with_record_of(stored, latest.run, latest.stopped, now));
        completed.flatten().map_or(Cow::Borrowed(stored), Cow::Owned)
    }
}

/// `None` if the workload belongs to an earlier attempt and has stopped, so that it no longer matters.
fn with_record_of(
    status: &TaskActionStatus,
    workload: &Run,
    stopped: bool,
    now: Timestamp,
) -> Option<TaskActionStatus> {
    let is_past = workload.attempt < status.attempts;
    if is_past && stopped {
        return None;
    }
    let mut record = workload.record(now);
    (record.finished_at, record.stopping) = (is_past.then_some(MicroTime(now)), is_past);
    let mut status = status.clone();
    if status.attempt_history.is_empty() {
        status.relaunches = status.relaunches.max(workload.launch);
    }
    status.attempts = status.attempts.max(workload.attempt);
    status.target = Some(workload.target.clone());
    status::push_record(&mut status, record);
    Some(status)
}
