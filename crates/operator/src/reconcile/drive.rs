//! Observes, decides and launches, until the next step needs a status to be stored first.

use taskaction_api::TaskActionStatus;
use taskaction_lifecycle::{
    Decision, Effect, Fault, Observation, Policy, Residue, Stage, current_run, decide,
};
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
        // A launch may find a workload that cannot start. That must stop before another target is tried.
        if run.stage != Stage::Unlaunched {
            return decision;
        }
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use async_trait::async_trait;
    use taskaction_lifecycle::{Cause, Report, Run, State, Subject, TargetChoice, Verdict};
    use taskaction_plugins::Work;

    use super::*;

    /// Sees nothing, as with a cache that is behind, and gives every launch one answer.
    struct Answers(Result<Report, Fault>);

    #[async_trait]
    impl Plugin for Answers {
        fn name(&self) -> &'static str {
            "answers"
        }

        fn accepts(&self, _: &Work) -> bool {
            true
        }

        async fn launch(&self, _: &Task, _: &Run) -> Result<Report, Fault> {
            self.0.clone()
        }

        async fn handle(&self, _: &Task, _: &Run) -> Result<Option<Report>, Fault> {
            Ok(None)
        }
    }

    #[tokio::test]
    async fn the_next_target_follows_at_once_only_if_the_last_has_nothing_to_stop() {
        let targets =
            ["a", "b"].map(|name| TargetChoice { name: name.to_owned(), unschedulable_after: None });
        let subject = Subject { created_at: now(), targets: targets.into(), ..Subject::default() };
        let task = Task { subject, work: Work::Sleep(Duration::ZERO), memory_growth: None };
        let mut status = TaskActionStatus::default();
        status.target = Some("a".to_owned());
        let denial = Fault::new(Verdict::Denied, Cause::WEBHOOK, "no");
        let blocked = State::Blocked {
            cause: Cause::MISSING_CONFIG,
            message: String::new(),
            grace: Duration::ZERO,
            retryable: false,
        };
        for (answer, next, stopping) in [
            (Err(denial.clone()), Some("b"), None),
            (Ok(Report::new(blocked)), None, Some(true)),
            (Ok(Report::new(State::Refused(denial))), None, Some(true)),
        ] {
            let status = drive(&Answers(answer), &task, &status, &Policy::default(), true).await.status;
            let last = status.attempt_history.last();
            assert_eq!((status.target.as_deref(), last.map(|record| record.stopping)), (next, stopping));
        }
    }
}
