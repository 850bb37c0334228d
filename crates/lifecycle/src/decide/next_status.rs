//! Observes, launches and fails over, until the next step needs status to be stored first.
//!
//! This makes no call. It goes through the answers that the snapshot has, and asks for the first that is missing.

use std::{mem, time::Duration};

use taskaction_api::{AttemptRecord, TaskActionStatus, Timestamp};

use super::finalizers;
use crate::{
    Action, Cause, CreateOutcome, Effect, Failure, Memory, Observation, Progress, Question, Report, Run,
    Snapshot, Stage, State, after, code, current_run,
    health::refresh_health,
    is_accepted,
    transition::{Launch, Transition, transition},
};

/// How often an action that waits for its turn to launch asks whether its target still answers.
const TARGET_RECHECK: Duration = Duration::from_secs(2);

/// The next status, or the effect whose answer is needed to find it.
pub fn find(
    snapshot: &Snapshot,
    action: &Action,
    progress: &Progress,
    memory: &mut Memory,
) -> Result<Transition, Box<Effect>> {
    let missing = finalizers::missing(
        snapshot,
        action,
        snapshot.status.as_ref().is_some_and(is_accepted),
    );
    let mut next = if progress.from.is_final() {
        // An end that waits for the sinks stands, whatever happens meanwhile.
        unchanged(&progress.from)
    } else if missing.is_empty() {
        follow_answers(snapshot, action, progress, memory)?
    } else {
        return Err(Effect::AddFinalizers(missing).into());
    };
    refresh_health(&mut next.status, action.generation);
    Ok(next)
}

fn follow_answers(
    snapshot: &Snapshot,
    action: &Action,
    Progress { from, answers }: &Progress,
    memory: &mut Memory,
) -> Result<Transition, Box<Effect>> {
    let step = |earlier: Transition, answer| {
        let mut next = transition(
            action,
            &snapshot.policy,
            snapshot.has_slot,
            &earlier.status,
            answer,
        );
        next.notes.splice(..0, earlier.notes);
        next
    };
    let is_first_create = mem::take(&mut memory.is_first_create);
    let mut now = answers.first().map_or(snapshot.now, |(time, _)| *time);
    let mut run = current_run(action, from, &snapshot.policy, now);
    let mut answers = answers.iter().cloned();
    let mut ask = |question, run: &Run| {
        answers
            .next()
            .ok_or_else(|| Box::new(Effect::Ask(question, Box::new(run.clone()))))
    };

    let observation = if action.stores_handle && matches!(run.stage, Stage::Stopping { .. }) {
        being_cancelled(&run)
    } else {
        match ask(Question::Observe, &run)?.1 {
            Observation::Absent if from.creating.is_some() && !is_first_create => {
                unconfirmed_create(&run, "the answer to its create was not stored")
            }
            Observation::Absent if action.is_an_aborted_child() => memory.absence(snapshot.uptime),
            observation => observation,
        }
    };
    let mut next = step(unchanged(from), (now, observation));

    while let Some(launch) = next.launch {
        let mut answer;
        let mut may_be_a_repeat = false;
        (now, answer) = if let Some(blocker) = &action.launch_blocker {
            (now, Observation::Refused(blocker.clone().with_nothing_created()))
        } else if launch == Launch::AfterWrite || (action.stores_handle && next.status.creating.is_none()) {
            // Status must say what we are about to create, and where, before we do. A target that is
            // known to refuse is passed over without that write.
            let answer = ask(Question::Precheck, &run)?;
            if answer.1 == Observation::Absent {
                next.status.creating = action.stores_handle.then(|| run.name.clone());
                memory.is_first_create = true;
                return Ok(Transition {
                    wake_at: Some(now),
                    ..next
                });
            }
            answer
        } else if let (time, answer) = ask(Question::Launch, &run)?
            && answer != Observation::NoTurn
        {
            let is_repeatable = next.status.creating.take().is_none();
            if let Observation::Seen(Report {
                handle: handle @ Some(_),
                ..
            }) = &answer
            {
                memory.unstored_record = Some(Box::new(AttemptRecord {
                    handle: handle.clone(),
                    ..run.record(time)
                }));
            }
            memory.note_if_unanswered((action, &run), &answer, snapshot.uptime);
            may_be_a_repeat = !is_first_create;
            (
                time,
                after_create(&run, answer, is_repeatable, is_first_create, memory),
            )
        } else {
            // The launches ahead of it may be stuck on a target that has gone dark.
            let can_leave = is_first_create && action.targets.len() > 1;
            let answer = can_leave.then(|| ask(Question::Precheck, &run)).transpose()?;
            let Some(refusal) = answer.filter(|(_, answer)| *answer != Observation::Absent) else {
                memory.is_first_create = is_first_create;
                return Ok(awaiting_turn(
                    next,
                    from,
                    can_leave.then(|| after(now, TARGET_RECHECK)),
                ));
            };
            refusal
        };
        if action.targets.len() > 1 {
            answer = memory.keeping_the_target(answer, may_be_a_repeat, snapshot.uptime);
        }
        next = step(next, (now, answer));
        run = current_run(action, &next.status, &snapshot.policy, now);
        let has_next_target = next.status.target.is_none()
            && (1..action.targets.len()).contains(&next.status.targets_tried.len());
        // A launch may have found an existing workload that cannot start. That one must stop first.
        if !has_next_target || run.stage != Stage::Unlaunched {
            break;
        }
        next = step(next, (now, Observation::Absent));
    }
    Ok(next)
}

fn unchanged(status: &TaskActionStatus) -> Transition {
    Transition {
        status: status.clone(),
        ..Transition::default()
    }
}

/// Cleanup cancels a job outside Kubernetes, and removes its handle from status once that has worked.
fn being_cancelled(run: &Run) -> Observation {
    let state = State::Queued {
        cause: None,
        message: String::new(),
    };
    Observation::Seen(Report {
        stopped: run.handle.is_none(),
        ..Report::new(state)
    })
}

/// A wait for a turn is short, and not worth a first write of status.
fn awaiting_turn(next: Transition, from: &TaskActionStatus, recheck_at: Option<Timestamp>) -> Transition {
    let status = if is_accepted(&next.status) {
        next.status
    } else {
        from.clone()
    };
    Transition {
        status,
        wake_at: next.wake_at.into_iter().chain(recheck_at).min(),
        ..next
    }
}

/// The answer to a create, given what we know of earlier creates of the same workload.
fn after_create(
    run: &Run,
    answer: Observation,
    is_repeatable: bool,
    is_first_create: bool,
    memory: &mut Memory,
) -> Observation {
    match answer {
        Observation::Refused(fault) if !is_repeatable && fault.create_outcome == CreateOutcome::Unknown => {
            unconfirmed_create(run, &fault.message)
        }
        Observation::Refused(fault)
            if is_first_create && fault.create_outcome == CreateOutcome::OnlyIfEarlier =>
        {
            // Nothing was created. If this answer is not stored, the same create may be tried again.
            memory.is_first_create = !is_repeatable;
            Observation::Refused(fault.with_nothing_created())
        }
        answer => answer,
    }
}

fn unconfirmed_create(run: &Run, why: &str) -> Observation {
    let message = format!(
        "{} may have been created, so creating it again could run it twice: {why}",
        run.name
    );
    Observation::Fatal(Failure::system(
        code::WORKLOAD_UNCONFIRMED,
        Cause::Unreachable,
        message,
    ))
}
