//! Observes, decides and launches, until the next step needs a status to be stored first.

use taskaction_api::TaskActionStatus;
use taskaction_lifecycle::{Decision, Effect, Fault, Observation, Policy, Residue, current_run, decide};
use taskaction_plugins::{Plugin, Task};

use super::now;

/// `untouched_target` vouches that nothing has ever been sent to the target that `status` names.
pub async fn drive(
    plugin: &dyn Plugin,
    task: &Task,
    status: &TaskActionStatus,
    policy: &Policy,
    untouched_target: bool,
) -> Decision {
    let subject = &task.subject;
    // One instant for both, so that the decision is about the run that was observed.
    let began = now();
    let mut run = current_run(subject, status, policy, began);
    let observation = match plugin.handle(task, &run).await {
        Ok(report) => report.map_or(Observation::Absent, Observation::Seen),
        Err(fault) => Observation::Unreadable(fault),
    };
    let mut decision = decide(subject, status, observation, policy, began);
    loop {
        let answer = match decision.effect {
            Some(Effect::Launch) => match plugin.launch(task, &run).await {
                Ok(report) => Observation::Seen(report),
                Err(fault) if untouched_target && fault.residue == Residue::OnlyEarlier => {
                    refused_cleanly(fault)
                }
                Err(fault) => Observation::Refused(fault),
            },
            // A target that is known to be of no use is passed over without a write.
            Some(Effect::ChooseTarget) => match plugin.precheck(task, &run) {
                Ok(()) => return decision,
                Err(fault) => refused_cleanly(fault),
            },
            Some(Effect::DeleteAction) | None => return decision,
        };
        decision = decide_again(decision, task, answer, policy);
        let has_moved_on = decision.status.target.is_none()
            && (1..subject.targets.len()).contains(&decision.status.targets_tried.len());
        if !has_moved_on {
            return decision;
        }
        run = current_run(subject, &decision.status, policy, now());
        decision = decide_again(decision, task, Observation::Absent, policy);
    }
}

fn refused_cleanly(fault: Fault) -> Observation {
    Observation::Refused(Fault { residue: Residue::None, ..fault })
}

fn decide_again(earlier: Decision, task: &Task, observation: Observation, policy: &Policy) -> Decision {
    let mut decision = decide(&task.subject, &earlier.status, observation, policy, now());
    decision.notes.splice(..0, earlier.notes);
    decision
}
