//! Derives what an action holds and wants from its stored status and its workloads.

use std::{collections::BTreeSet, time::Duration};

use taskaction_api::{AttemptRecord, TaskActionStatus, Timestamp};

use crate::{Action, Cause, Rank, Snapshot, Stage, Verdict, after, current_run};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub slots: SlotClaims,
    /// Present if nothing but admission keeps the action from creating its next workload.
    pub candidate: Option<Candidate>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub action_uid: String,
    pub rank: Rank,
    /// The slot that it must have first.
    pub slot: Option<Slot>,
    /// Each target on which status says that it waits for a quota, and the words of that refusal.
    pub quota_refusals: Vec<(String, String)>,
}

/// The claims under one name: those of the action, and of the work that earlier actions of that name have left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlotClaims {
    pub held: BTreeSet<Slot>,
    pub wanted: Option<Want>,
    /// One of the slots is held for work that cannot be seen. That ends with time, and with no event.
    pub is_for_unseen_work: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub concurrency_key: Box<str>,
    pub action_uid: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Want {
    pub slot: Slot,
    pub limit: usize,
    pub rank: Rank,
}

/// Work that has not stopped.
#[derive(Clone, Debug, Default)]
pub struct LiveWork {
    pub action_uid: String,
    /// The key under which it was launched. It goes on counting there whatever becomes of its action.
    pub concurrency_key: Option<String>,
    /// For how long its target has been out of sight, if it is.
    pub unseen_for: Option<Duration>,
}

impl Slot {
    pub fn new(concurrency_key: &str, action_uid: &str) -> Self {
        Self {
            concurrency_key: concurrency_key.into(),
            action_uid: action_uid.into(),
        }
    }

    /// The one that the action needs in order to launch.
    pub fn of(action: &Action) -> Option<Self> {
        Some(Self::new(&action.concurrency.as_ref()?.key, &action.uid))
    }
}

/// Whether an action that has not ended has, or may create, work under this concurrency key.
fn holds_by_status(status: &TaskActionStatus, concurrency_key: &str) -> bool {
    let last = status.attempt_history.last();
    !status.is_final()
        && (status.is_admitted_under(concurrency_key)
            || status.creating.is_some()
            || last
                .is_some_and(|record| (record.finished_at.is_none() && !record.suspended) || record.stopping))
}

/// `is_watched` says whether a target's Pods can be seen.
pub fn claims(snapshot: &Snapshot, live_work: &[LiveWork], is_watched: impl Fn(&str) -> bool) -> Claims {
    Claims {
        slots: slot_claims(snapshot, live_work, is_watched),
        candidate: candidate(snapshot),
    }
}

fn candidate(snapshot: &Snapshot) -> Option<Candidate> {
    let ((action, _), status) = snapshot.active().zip(snapshot.latest_status())?;
    if action.is_array || !is_due(action, status, snapshot.now) {
        return None;
    }
    let run = current_run(action, status, &snapshot.policy, snapshot.now);
    if run.stage != Stage::Unlaunched {
        return None;
    }
    let is_quota = |cause: &str| cause == Cause::Quota.name();
    let of_the_round = (status.targets_tried.iter())
        .filter(|tried| is_quota(&tried.cause) && tried.verdict == Verdict::Wait.as_str())
        .map(|tried| (tried.target.clone(), tried.message.clone()));
    let of_its_only_target = (status.waiting.as_ref())
        .filter(|waiting| is_quota(&waiting.cause) && action.targets.len() <= 1)
        .map(|_| (run.target, status.message().to_owned()));
    Some(Candidate {
        action_uid: action.uid.clone(),
        rank: action.rank(),
        slot: Slot::of(action),
        quota_refusals: of_the_round.chain(of_its_only_target).collect(),
    })
}

/// It is not suspended, held back by its array, or pausing before a retry.
fn is_due(action: &Action, status: &TaskActionStatus, now: Timestamp) -> bool {
    !action.suspend
        && !action.is_beyond_parallelism
        && status.next_attempt_at.as_ref().is_none_or(|due| due.0 <= now)
}

fn slot_claims(snapshot: &Snapshot, live_work: &[LiveWork], is_watched: impl Fn(&str) -> bool) -> SlotClaims {
    let tolerance = snapshot.policy.outage_tolerance;
    let own = snapshot.action.as_ref().and_then(Slot::of);
    let mut claims = SlotClaims::default();
    for work in live_work
        .iter()
        .filter(|work| work.unseen_for.is_none_or(|time| time < tolerance))
    {
        let own_key = own
            .as_ref()
            .filter(|own| *own.action_uid == *work.action_uid)
            .map(|own| &*own.concurrency_key);
        let key = work.concurrency_key.as_deref().or(own_key);
        claims
            .held
            .extend(key.map(|key| Slot::new(key, &work.action_uid)));
        claims.is_for_unseen_work |= work.unseen_for.is_some();
    }
    if let Some(slot) = snapshot
        .memory
        .late_create
        .as_ref()
        .and_then(|create| create.slot.clone())
    {
        claims.held.insert(slot);
        claims.is_for_unseen_work = true;
    }
    let (Some(action), Some(status), Some(slot)) = (&snapshot.action, &snapshot.status, own) else {
        return claims;
    };
    // An exit code shows that the work ended by itself. Anything else that we gave up may still run.
    let may_run_unseen = |record: &AttemptRecord| {
        let given_up_at = record
            .finished_at
            .as_ref()
            .map(|time| time.0)
            .or(action.deleted_at);
        (record.finished_at.is_none() || (record.error.is_some() && record.exit_code.is_none()))
            && given_up_at.is_some_and(|time| snapshot.now < after(time, tolerance))
            && !is_watched(&record.target)
    };
    if snapshot.active().is_none() {
        if status.attempt_history.last().is_some_and(may_run_unseen) {
            claims.is_for_unseen_work = true;
            claims.held.insert(slot);
        }
    } else if holds_by_status(status, &slot.concurrency_key) {
        claims.held.insert(slot);
    } else if !claims.held.contains(&slot) && is_due(action, status, snapshot.now) {
        let limit = action
            .concurrency
            .as_ref()
            .and_then(|it| it.limit.try_into().ok())
            .unwrap_or(1);
        claims.wanted = Some(Want {
            slot,
            limit,
            rank: action.rank(),
        });
    }
    claims
}
