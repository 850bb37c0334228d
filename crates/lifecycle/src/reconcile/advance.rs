//! Observes, decides, launches and fails over, until the next step needs status to be stored first.

use std::{mem, time::Duration};

use taskaction_api::{TaskActionStatus, Timestamp};

use super::{Inputs, ReconcileState};
use crate::{
    Cause, CreateOutcome, Decision, Effect, Failure, Fault, Observed, Report, Run, Stage, State, after, code,
    current_run,
    decide::{Input, step},
};

/// How often an action that waits for its turn to launch asks whether its target still answers.
const TARGET_RECHECK: Duration = Duration::from_secs(2);

/// What [`advance`] needs from the outside world: a plugin in the controller, a model in the simulation.
pub trait Runner {
    fn now(&self) -> Timestamp;

    /// `None` means that the workload is known not to exist.
    fn observe(&mut self, run: &Run) -> impl Future<Output = Result<Option<Observed>, Fault>> + Send;

    /// Refuses, without a request, a target that is known not to take the workload now.
    fn precheck(&mut self, run: &Run) -> Result<(), Fault>;

    /// False if the launch must wait for its turn. The runner then sees to it that the action is woken.
    fn may_launch(&mut self, _run: &Run) -> bool {
        true
    }

    fn launch(&mut self, run: &Run) -> impl Future<Output = Result<Observed, Fault>> + Send;
}

/// Takes an action that has not ended as far as it can go without storing its status.
pub async fn advance(
    runner: &mut impl Runner,
    inputs: &Inputs<'_>,
    status: &TaskActionStatus,
    state: &mut ReconcileState,
) -> Decision {
    let (subject, is_first_create) = (inputs.subject, mem::take(&mut state.is_first_create));
    // The run and the decision use the same instant, so that both are about the same stage.
    let began = runner.now();
    let mut run = current_run(subject, status, inputs.policy, began);
    let observed = observe(runner, inputs, status, &run, is_first_create).await;
    let mut decision = step(inputs, status, observed, began);
    loop {
        let must_announce = inputs.stores_handle && decision.status.creating.is_none();
        let answer = match (decision.effect, inputs.launch_blocker) {
            (Some(Effect::DeleteAction) | None, _) => return decision,
            (_, Some(blocker)) => refused_without_create(blocker.clone()),
            (Some(Effect::Launch), None) if !must_announce && !runner.may_launch(&run) => {
                // The launches ahead of it may be stuck on a target that has gone dark.
                let can_leave = is_first_create && subject.targets.len() > 1;
                if let Some(fault) = can_leave.then(|| runner.precheck(&run).err()).flatten() {
                    refused_without_create(fault)
                } else {
                    state.is_first_create = is_first_create;
                    let wake_at = decision
                        .wake_at
                        .into_iter()
                        .chain(can_leave.then(|| after(began, TARGET_RECHECK)))
                        .min();
                    // A wait for a turn is short, and not worth a first write of status.
                    let status =
                        if decision.status.conditions.is_empty() { status.clone() } else { decision.status };
                    return Decision { status, wake_at, ..decision };
                }
            }
            (Some(Effect::Launch), None) if !must_announce => {
                launch(runner, &run, &mut decision.status, is_first_create, state).await
            }
            // Status must say what we are about to create, and where, before we do. A target that is
            // known to refuse is passed over without that write.
            (Some(_), None) => match runner.precheck(&run) {
                Ok(()) => {
                    decision.status.creating = inputs.stores_handle.then(|| run.name.clone());
                    (decision.wake_at, state.is_first_create) = (Some(began), true);
                    return decision;
                }
                Err(fault) => refused_without_create(fault),
            },
        };
        decision = step_again(decision, inputs, answer, runner.now());
        let has_next_target = decision.status.target.is_none()
            && (1..subject.targets.len()).contains(&decision.status.targets_tried.len());
        run = current_run(subject, &decision.status, inputs.policy, runner.now());
        // A launch may have found an existing workload that cannot start. That one must stop first.
        if !has_next_target || run.stage != Stage::Unlaunched {
            return decision;
        }
        decision = step_again(decision, inputs, Input::Absent, runner.now());
    }
}

/// Fails an action whose spec names no work that a plugin could observe.
pub fn fail(inputs: &Inputs<'_>, status: &TaskActionStatus, failure: Failure, now: Timestamp) -> Decision {
    step(inputs, status, Input::Fatal(failure), now)
}

async fn observe(
    runner: &mut impl Runner,
    inputs: &Inputs<'_>,
    status: &TaskActionStatus,
    run: &Run,
    is_first_create: bool,
) -> Input {
    if inputs.stores_handle && matches!(run.stage, Stage::Stopping { .. }) {
        // Cleanup cancels such a workload, and removes its handle from status once that has worked.
        let stopped = status.attempt_history.last().is_none_or(|record| record.handle.is_none());
        let state = State::Queued { cause: None, message: String::new() };
        return Input::Seen(Report { stopped, ..Report::new(state) }.into());
    }
    match runner.observe(run).await {
        Ok(Some(observed)) => Input::Seen(observed),
        Ok(None) if status.creating.is_some() && !is_first_create => {
            Input::Fatal(unconfirmed_create(run, "the answer to its create was not stored"))
        }
        Ok(None) => Input::Absent,
        Err(fault) => Input::Unreadable(fault),
    }
}

async fn launch(
    runner: &mut impl Runner,
    run: &Run,
    status: &mut TaskActionStatus,
    is_first_create: bool,
    state: &mut ReconcileState,
) -> Input {
    let answer = runner.launch(run).await;
    let is_repeatable = status.creating.take().is_none();
    match answer {
        Ok(observed) => {
            state.remember_handle(run, observed.handle.as_ref(), runner.now());
            Input::Seen(observed)
        }
        Err(fault) if !is_repeatable && fault.create_outcome == CreateOutcome::Unknown => {
            Input::Fatal(unconfirmed_create(run, &fault.message))
        }
        Err(fault) if is_first_create && fault.create_outcome == CreateOutcome::OnlyIfEarlier => {
            // Nothing was created. If this answer is not stored, the same create may be tried again.
            state.is_first_create = !is_repeatable;
            refused_without_create(fault)
        }
        Err(fault) => Input::Refused(fault),
    }
}

fn refused_without_create(fault: Fault) -> Input {
    Input::Refused(fault.with_nothing_created())
}

fn unconfirmed_create(run: &Run, why: &str) -> Failure {
    let message =
        format!("{} may have been created, so creating it again could run it twice: {why}", run.name);
    Failure::system(code::WORKLOAD_UNCONFIRMED, Cause::Unreachable, message)
}

fn step_again(earlier: Decision, inputs: &Inputs<'_>, input: Input, now: Timestamp) -> Decision {
    let mut decision = step(inputs, &earlier.status, input, now);
    decision.notes.splice(..0, earlier.notes);
    decision
}
