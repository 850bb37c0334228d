//! The decision of a whole reconcile.

mod cleanup;
mod finalizers;
mod next_status;

use std::time::Duration;

use taskaction_api::{TaskActionStatus, Timestamp};

use crate::{
    Action, Draft, Effect, Memory, Plan, Snapshot, StatusWrite, after,
    health::{has_stale_health, refresh_health},
    is_accepted,
    status::is_routine,
    transition::Transition,
};

/// How long routine progress waits for the next change, so that both share one write.
const WRITE_DELAY: Duration = Duration::from_secs(1);

/// Everything that follows from a snapshot: the next status and when to write it, launches, stops and finalizers.
pub fn decide(snapshot: &Snapshot) -> Plan {
    let mut plan = Plan::default();
    let mut written = None;
    if let Some(((action, stored), progress)) = snapshot.active().zip(snapshot.progress.as_ref()) {
        let mut memory = snapshot.memory.clone();
        match next_status::find(snapshot, action, progress, &mut memory) {
            Ok(next) => written = plan_write(snapshot, (action, stored), next, &mut memory, &mut plan),
            Err(question) => {
                return Plan {
                    effects: vec![*question],
                    ..plan
                };
            }
        }
        plan.memory = Some(memory);
    } else if let Some(effect) = refresh_final_status(snapshot) {
        plan.effects.push(effect);
    }
    // The rest follows from the stored status alone, so any replica can finish what a crash has interrupted.
    let stored = snapshot
        .action
        .as_ref()
        .zip(written.as_ref().or(snapshot.status.as_ref()));
    let status = stored.map(|(action, status)| snapshot.with_missing_record(action, status));
    let status = status.as_deref();
    if plan.effects.last() != Some(&Effect::ReadAction) {
        plan.effects.extend(cleanup::effect(snapshot, status));
    }
    let is_postponed = match plan.effects.last() {
        Some(Effect::ReadAction) => return plan,
        last => last == Some(&Effect::Postpone),
    };
    match expiry(snapshot, status) {
        Some(time) if time <= snapshot.now => plan.effects.push(Effect::DeleteAction),
        Some(time) => plan.wake_at(time, snapshot.now),
        None => {}
    }
    // Nobody will read the results of the actions that a failed one has started.
    let is_array = snapshot.action.as_ref().is_some_and(|action| action.is_array);
    if !is_array && status.is_some_and(|status| status.error_state.is_some()) {
        plan.effects.push(Effect::DeleteChildren);
    }
    // What sinks do after an end is no more urgent than releasing the finished workload, so it waits with that.
    if !is_postponed {
        finalizers::follow_up(snapshot, status, &mut plan);
    }
    plan
}

/// Writes only on change, and as seldom as is safe. Returns the status if it is to be written now.
fn plan_write(
    snapshot: &Snapshot,
    (action, stored): (&Action, &TaskActionStatus),
    Transition {
        status,
        notes,
        wake_at,
        ..
    }: Transition,
    memory: &mut Memory,
    plan: &mut Plan,
) -> Option<TaskActionStatus> {
    wake_at.inspect(|time| plan.wake_at(*time, snapshot.now));
    let earlier = snapshot.draft();
    let notes = [
        earlier.map(|draft| draft.notes.clone()).unwrap_or_default(),
        notes,
    ]
    .concat();
    let same_wait = earlier.filter(|draft| draft.status.is_final() == status.is_final());
    let since = same_wait.map_or(snapshot.uptime, |draft| draft.since);
    // A write may wait only if a new leader would learn the same from the workload's own object.
    let has_object = status
        .attempt_history
        .last()
        .is_some_and(|record| record.uid.is_some());
    let is_rederivable = if action.is_array {
        // Its children keep what they have finished.
        stored.observed_generation == status.observed_generation
            && stored.system_failures == status.system_failures
    } else {
        has_object && is_routine(stored, &status)
    };
    let patience = if status.is_final() {
        // Whoever reads the end in status may ask a sink for the rest. Meanwhile our finalizer keeps the workload.
        snapshot.policy.outage_tolerance
    } else if status != *stored && is_rederivable {
        WRITE_DELAY
    } else {
        Duration::ZERO
    };
    let delay = since.saturating_add(patience).saturating_sub(snapshot.uptime);
    memory.draft = (!delay.is_zero()).then(|| {
        let action_uid = action.uid.clone();
        Box::new(Draft {
            action_uid,
            base: stored.clone(),
            status: status.clone(),
            notes: notes.clone(),
            since,
        })
    });
    if !delay.is_zero() && !status.is_final() {
        plan.wake_after(delay);
        return None;
    }
    // A translator may have a change of its own to make.
    if status == *stored && !(action.is_translated && is_accepted(stored)) {
        return None;
    }
    // An action that ends with its first write never needs the finalizers of sinks.
    let finalizers = if status.is_final() {
        Vec::new()
    } else {
        finalizers::missing(snapshot, action, true)
    };
    let write = StatusWrite {
        status: status.clone(),
        notes,
        finalizers,
        wait_for_sinks: delay,
    };
    plan.effects.push(Effect::WriteStatus(Box::new(write)));
    Some(status)
}

/// An edit after the end, or an end that an earlier release recorded, needs one more write for kstatus. A
/// translated action needs none, since only the system that wrote it reads it.
fn refresh_final_status(snapshot: &Snapshot) -> Option<Effect> {
    let action = snapshot
        .action
        .as_ref()
        .filter(|action| action.deleted_at.is_none() && !action.is_translated)?;
    let stored = snapshot.status.as_ref().filter(|status| status.is_final())?;
    if snapshot.memory.needs_live_read || !has_stale_health(stored, action.generation) {
        return None;
    }
    // The cache keeps a final status without its messages.
    if !snapshot.is_live {
        return Some(Effect::ReadAction);
    }
    let mut status = stored.clone();
    refresh_health(&mut status, action.generation);
    Some(Effect::WriteStatus(Box::new(StatusWrite {
        status,
        ..StatusWrite::default()
    })))
}

/// When a finished action has outlived its `ttlSecondsAfterFinished`, or the operator's default.
fn expiry(snapshot: &Snapshot, status: Option<&TaskActionStatus>) -> Option<Timestamp> {
    let action = snapshot
        .action
        .as_ref()
        .filter(|it| it.deleted_at.is_none() && !snapshot.memory.needs_live_read)?;
    let default = match status?.error_state {
        Some(_) => snapshot.policy.ttl_after_failure,
        None => snapshot.policy.ttl_after_success,
    };
    let ttl = action
        .limits
        .ttl
        .or(default.filter(|_| action.takes_default_ttl()))?;
    // The end is stored in whole seconds: round up, so that the record is never kept too briefly.
    let rounding = if ttl.is_zero() {
        Duration::ZERO
    } else {
        Duration::from_secs(1)
    };
    Some(after(status?.finished_at()?, ttl.saturating_add(rounding)))
}
