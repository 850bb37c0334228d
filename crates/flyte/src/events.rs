//! Action events. They follow from stored status, so after a restart they can be sent again; the
//! service drops those that it has.

mod links;
pub mod outbox;

use taskaction_api::{
    AttemptRecord, ErrorKind, ErrorState, Phase, TaskActionStatus, Timestamp, condition, reason,
};
use taskaction_plugins::Workload;

use crate::{
    action::Names,
    messages::{
        common::{ActionIdentifier, ActionPhase, RunIdentifier},
        task::OutputReferences,
        timestamp,
        workflow::{ActionEvent, ClusterEvent, ErrorInfo, error_info},
    },
    task::FlyteTask,
};

/// Flyte shows at most 500 events of an action, so we limit those of each phase to leave room for the last.
const VERSIONS_PER_LAUNCH: i32 = 5;

pub struct Source<'a> {
    pub names: Names,
    pub cluster: &'a str,
    /// Absent for an action whose spec is invalid.
    pub task: Option<&'a FlyteTask>,
    pub status: &'a TaskActionStatus,
    pub workloads: &'a [Workload],
    pub now: Timestamp,
}

impl Source<'_> {
    /// The end of each earlier attempt, then where the current one stands.
    pub fn events(&self, deleted: bool) -> Vec<ActionEvent> {
        let (status, attempt) = (self.status, self.status.attempts.max(1));
        let by_attempt =
            status.attempt_history.chunk_by(|one, next| one.attempt == next.attempt).filter_map(<[_]>::last);
        let (current, earlier): (Vec<_>, Vec<_>) = by_attempt.partition(|record| record.attempt == attempt);
        let ended = |record: &AttemptRecord| {
            let at = record.finished_at.as_ref().map_or(self.now, |time| time.0);
            ActionEvent {
                error_info: record.error.as_ref().map(error),
                ..self.event(record.attempt, ActionPhase::Failed, at, Some(record))
            }
        };
        let mut events: Vec<_> = earlier.into_iter().map(ended).collect();

        let record = current.first().copied();
        let (phase, message, at) = match status.finished_at() {
            None if deleted => (ActionPhase::Aborted, "aborted", self.now),
            None if status.conditions.is_empty() => return events,
            _ => (
                phase(status),
                status.message(),
                status.phase_history.last().map_or(self.now, |last| last.occurred_at.0),
            ),
        };
        let mut latest = self.event(attempt, phase, at, record);
        latest.error_info = status.error_state.as_ref().map(error);
        latest
            .cluster_events
            .push(ClusterEvent { occurred_at: Some(timestamp(at)), message: message.to_owned() });
        if !status.is_final() && !deleted {
            // A relaunch goes through the same phases again. It needs new versions, or Flyte drops its events.
            let launches =
                record.map_or(0, |record| record.launch.saturating_add(record.finished_at.is_some().into()));
            let version = launches
                .saturating_mul(VERSIONS_PER_LAUNCH)
                .saturating_add(status.plugin_phase_version.min(VERSIONS_PER_LAUNCH - 1));
            latest.version = version.try_into().unwrap_or(0);
        }
        events.push(latest);
        events
    }

    fn event(
        &self,
        attempt: i32,
        phase: ActionPhase,
        at: Timestamp,
        record: Option<&AttemptRecord>,
    ) -> ActionEvent {
        let Names { project, domain, run, action } = self.names.clone();
        let mut event = ActionEvent {
            id: Some(ActionIdentifier {
                run: Some(RunIdentifier { project, domain, name: run }),
                name: action,
            }),
            attempt: attempt.try_into().unwrap_or(1),
            phase: phase.into(),
            updated_time: Some(timestamp(at)),
            reported_time: Some(timestamp(self.now)),
            cluster: self.cluster.to_owned(),
            cache_status: self.status.cache_status,
            ..ActionEvent::default()
        };
        if let Some(task) = self.task {
            let [output_uri, report_uri] =
                ["outputs.pb", "report.html"].map(|file| task.directory(attempt).join(file).to_string());
            event.outputs = Some(OutputReferences { output_uri, report_uri });
            if let Some(pod) = record.and_then(|record| links::Pod::of(task, record, self.workloads)) {
                (event.log_info, event.log_context) = (pod.links(self.now), Some(pod.context()));
            }
        }
        event
    }
}

fn phase(status: &TaskActionStatus) -> ActionPhase {
    match status.reason() {
        _ if status.holds(condition::SUCCEEDED).is_some() => ActionPhase::Succeeded,
        reason::TIMED_OUT => ActionPhase::TimedOut,
        reason::ABORTED => ActionPhase::Aborted,
        _ if status.is_final() => ActionPhase::Failed,
        reason::EXECUTING => ActionPhase::Running,
        reason::INITIALIZING => ActionPhase::Initializing,
        _ if status.plugin_phase.as_deref() == Some(Phase::Queued.as_str()) => ActionPhase::Queued,
        _ => ActionPhase::WaitingForResources,
    }
}

fn error(error: &ErrorState) -> ErrorInfo {
    let kind = match error.kind {
        Some(ErrorKind::User) => error_info::Kind::User,
        Some(ErrorKind::System) => error_info::Kind::System,
        None => error_info::Kind::Unspecified,
    };
    ErrorInfo { message: error.message.clone(), kind: kind.into(), code: error.code.clone() }
}
