//! Everything that one reconcile knows of an action.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use taskaction_api::{AttemptRecord, TaskActionStatus, Timestamp};

use crate::{
    Action, Note, Observation, Policy, Stage, Workload, current_run, late_create::LateCreate, status,
};

/// The controller loads it once, and then only adds the replies to its own requests.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub policy: Policy,
    pub now: Timestamp,
    /// For how long this replica has been the leader, by a clock that is never set.
    pub uptime: Duration,
    /// `None` if there is no action of this name. Its workloads may still need cleanup.
    pub action: Option<Action>,
    /// What etcd has. `None` if there is no action, or if its status cannot be decoded.
    pub status: Option<TaskActionStatus>,
    /// The action comes from a live read, and not from the cache.
    pub is_live: bool,
    /// Those of every action, past or present, that had this name.
    pub workloads: Vec<Workload>,
    /// The action's concurrency limit has room for it.
    pub has_slot: bool,
    /// The finalizers that sinks need on the action before they hear that it has begun.
    pub sink_finalizers: Vec<&'static str>,
    /// Those that they need before anything is done for it.
    pub first_finalizers: Vec<&'static str>,
    /// The targets that the garbage collector cannot reach, each with whether its watches work.
    pub targets_elsewhere: BTreeMap<String, bool>,
    /// Cleanup that is not urgent has not had its wait yet.
    pub may_postpone: bool,
    pub memory: Memory,
    /// Present from [`Self::begin`] until the next status has been decided.
    pub progress: Option<Progress>,
}

/// How far the search for the next status has come.
#[derive(Clone)]
pub struct Progress {
    pub(crate) from: TaskActionStatus,
    /// The plugin's answer to each effect that has asked it something, and the time of that answer.
    pub(crate) answers: Vec<(Timestamp, Observation)>,
}

/// What one reconcile leaves for the next. A new leader starts without it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// A write of the action failed, but may have been applied. Our cached copy may be stale, and could
    /// name a target that the stored status has left, so the action must be read before we go on.
    pub needs_live_read: bool,
    pub draft: Option<Box<Draft>>,
    /// This process wrote the status that announces the next create, and has not sent that create yet.
    pub(crate) is_first_create: bool,
    pub(crate) late_create: Option<Box<LateCreate>>,
    /// The record with a job's handle, until status has it. Without it the job is lost to us.
    pub(crate) unstored_record: Option<Box<AttemptRecord>>,
}

/// A status that has been decided, and whose write is delayed.
#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub(crate) action_uid: String,
    /// The stored status from which it was derived.
    pub(crate) base: TaskActionStatus,
    pub(crate) status: TaskActionStatus,
    pub(crate) notes: Vec<Note>,
    /// The uptime at which its first change was decided or, if it is final, its end.
    pub(crate) since: Duration,
}

impl Snapshot {
    /// The action and its stored status, unless it has ended or is being deleted.
    pub fn active(&self) -> Option<(&Action, &TaskActionStatus)> {
        let both = self.action.as_ref().zip(self.status.as_ref());
        both.filter(|(action, status)| action.deleted_at.is_none() && !status.is_final())
    }

    /// Whether status announces a create that cannot be repeated, and that we have yet to send.
    pub fn has_announced_a_create(&self) -> bool {
        self.memory.is_first_create && self.active().is_some_and(|(_, status)| status.creating.is_some())
    }

    /// The draft, unless someone else has written the status since. Otherwise the stored status.
    pub fn latest_status(&self) -> Option<&TaskActionStatus> {
        self.draft().map(|draft| &draft.status).or(self.status.as_ref())
    }

    pub(crate) fn draft(&self) -> Option<&Draft> {
        let (action, stored) = self.active()?;
        self.memory
            .draft
            .as_deref()
            .filter(|draft| draft.action_uid == action.uid && draft.base == *stored)
    }

    /// Lets this reconcile change the status, which needs a snapshot that was loaded without an error.
    pub fn begin(&mut self) {
        let creating = self.status.as_ref().and_then(|status| status.creating.as_ref());
        self.memory
            .unstored_record
            .take_if(|record| creating != Some(&record.workload));
        self.progress = self
            .active()
            .zip(self.latest_status())
            .map(|((action, _), latest)| Progress {
                from: self.with_missing_record(action, latest).into_owned(),
                answers: Vec::new(),
            });
        if self.progress.is_none() {
            self.memory.draft = None;
            self.memory.is_first_create = false;
        }
    }

    /// Adds the plugin's answer to the question of the last plan, which came at `time`.
    pub fn answer(&mut self, observation: Observation, time: Timestamp) {
        if let Some(Progress { answers, .. }) = &mut self.progress {
            // The first counts from when it was asked for, so that the run and its step are about the same stage.
            answers.push((if answers.is_empty() { self.now } else { time }, observation));
        }
    }

    /// The status to store once the job of this workload has been cancelled.
    pub fn without_handle(&self, workload: &str) -> Option<TaskActionStatus> {
        let mut status = self
            .with_missing_record(self.action.as_ref()?, self.status.as_ref()?)
            .into_owned();
        status
            .attempt_history
            .iter_mut()
            .rfind(|record| record.workload == workload)?
            .handle = None;
        Some(status)
    }

    /// `status`, with a record of the workload that exists but that it does not list.
    ///
    /// That happens when the write after a create failed, when another program writes status back
    /// without our fields, and when the default targets changed before the first write.
    pub(crate) fn with_missing_record<'a>(
        &self,
        action: &Action,
        status: &'a TaskActionStatus,
    ) -> Cow<'a, TaskActionStatus> {
        let unstored = self.memory.unstored_record.as_deref().cloned();
        let unstored = unstored.filter(|record| status.creating.as_ref() == Some(&record.workload));
        let Some(record) = unstored.or_else(|| self.record_of_unlisted_workload(action, status)) else {
            return Cow::Borrowed(status);
        };
        let mut status = status.clone();
        if status.attempt_history.is_empty() {
            status.relaunches = status.relaunches.max(record.launch);
        }
        status.creating.take_if(|_| record.handle.is_some());
        status.attempts = status.attempts.max(record.attempt);
        status.target = Some(record.target.clone());
        status::push_record(&mut status, record);
        Cow::Owned(status)
    }

    fn record_of_unlisted_workload(
        &self,
        action: &Action,
        status: &TaskActionStatus,
    ) -> Option<AttemptRecord> {
        let own = || {
            self.workloads
                .iter()
                .filter(|workload| workload.belongs_to(action))
        };
        let latest = own()
            .max_by_key(|it| (it.run.attempt, it.run.launch))
            .filter(|_| !status.is_final())?;
        let current = current_run(action, status, &self.policy, self.now);
        let order = (latest.run.attempt, latest.run.launch).cmp(&(current.attempt, current.launch));
        let is_missing = current.stage == Stage::Unlaunched
            && (order.is_eq() || status.attempt_history.is_empty())
            && (order.is_gt() || !own().any(|workload| workload.is_of(&current)));
        // The workload of an earlier attempt matters only until it has stopped.
        let is_past = latest.run.attempt < status.attempts;
        (is_missing && !(is_past && latest.stopped)).then(|| AttemptRecord {
            finished_at: is_past.then_some(MicroTime(self.now)),
            stopping: is_past,
            ..latest.run.record(self.now)
        })
    }
}
