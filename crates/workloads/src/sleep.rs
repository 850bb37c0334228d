//! The plugin for `spec.sleep`, which only waits. Its start time is in status, so it survives a restart.

use taskaction_lifecycle::after;
use taskaction_plugin::{
    Fault, Outcome, Plugin, Report, Run, Stage, State, Task, Timestamp, Work, async_trait,
};

pub struct SleepPlugin;

#[async_trait]
impl Plugin for SleepPlugin {
    fn name(&self) -> &'static str {
        "sleep"
    }

    fn accepts(&self, work: &Work) -> bool {
        matches!(work, Work::Sleep(_))
    }

    async fn launch(&self, task: &Task, _: &Run) -> Result<Report, Fault> {
        report(task, Timestamp::now())
    }

    async fn observe(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        run.started_at
            .filter(|_| run.stage == Stage::Launched)
            .map(|since| report(task, since))
            .transpose()
    }
}

fn report(task: &Task, since: Timestamp) -> Result<Report, Fault> {
    let Work::Sleep(length) = task.work else {
        return Err(Fault::invalid_spec("not a sleep"));
    };
    let at = after(since, length);
    Ok(match at.duration_since(Timestamp::now()).try_into() {
        Ok(left) => Report {
            recheck_after: Some(left),
            ..Report::new(State::Running { since })
        },
        Err(_) => Report::new(State::Ended {
            started_at: Some(since),
            at,
            exit_code: None,
            outcome: Outcome::Succeeded,
        }),
    })
}
