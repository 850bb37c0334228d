//! Action events. They follow from status, so after a restart they can be sent again; the
//! service drops those that it has.

mod links;
mod log_context;
pub mod outbox;

use k8s_openapi::jiff::SignedDuration;
use taskaction_api::{
    AttemptRecord, ErrorKind, ErrorState, Phase, TaskActionStatus, Timestamp, condition, reason,
};
use taskaction_lifecycle::code;
use taskaction_plugin::Workload;

use crate::{
    action::Names,
    connector::Connectors,
    messages::{
        common::{ActionIdentifier, ActionPhase, RunIdentifier},
        core::task_log::LinkType,
        task::OutputReferences,
        timestamp,
        workflow::{ActionEvent, ClusterEvent, ErrorInfo, error_info},
    },
    runner::RoutedTask,
};

/// Flyte shows at most 500 events of an action, so we limit those of each phase to leave room for the last.
const VERSIONS_PER_LAUNCH: i32 = 5;

pub struct Source<'a> {
    pub names: Names,
    pub cluster: &'a str,
    /// Absent for an action whose spec is invalid.
    pub task: Option<&'a RoutedTask>,
    pub status: &'a TaskActionStatus,
    pub workloads: &'a [Workload],
    pub connectors: Option<&'a Connectors>,
    pub now: Timestamp,
}

impl Source<'_> {
    /// The end of each earlier attempt, then where the current one stands.
    pub fn events(&self, deleted: bool) -> Vec<ActionEvent> {
        let status = self.status;
        let attempt = self.status.attempts.max(1);
        let by_attempt = status
            .attempt_history
            .chunk_by(|one, next| one.attempt == next.attempt)
            .filter_map(<[_]>::last);
        let (current, earlier): (Vec<_>, Vec<_>) = by_attempt.partition(|record| record.attempt == attempt);
        let ended = |record: &AttemptRecord| {
            let at = record.finished_at.as_ref().map_or(self.now, |time| time.0);
            ActionEvent {
                error_info: record.error.as_ref().map(error),
                ..self.event(record.attempt, ActionPhase::Failed, at, Some(record))
            }
        };
        let mut events: Vec<_> = earlier
            .into_iter()
            .flat_map(|record| self.began(record).into_iter().chain([ended(record)]))
            .collect();

        let record = current.first().copied();
        let (phase, message, at) = match status.finished_at() {
            None if deleted => (ActionPhase::Aborted, "aborted", self.now),
            None if status.conditions.is_empty() => return events,
            _ => (
                phase(status),
                status.message(),
                status
                    .phase_history
                    .last()
                    .map_or(self.now, |last| last.occurred_at.0),
            ),
        };
        let mut latest = self.event(attempt, phase, at, record);
        latest.error_info = status.error_state.as_ref().map(error);
        latest.cluster_events.push(ClusterEvent {
            occurred_at: Some(timestamp(at)),
            message: message.to_owned(),
        });
        if status.is_final() || deleted {
            events.extend(record.and_then(|record| self.began(record)));
        } else {
            // A relaunch goes through the same phases again. It needs new versions, or Flyte drops its events.
            let launches = record.map_or(0, |record| {
                record.launch.saturating_add(record.finished_at.is_some().into())
            });
            latest.version = version(launches, self.step_of(&latest));
        }
        events.push(latest);
        events
    }

    /// Flyte keeps only the first event of each version, so an event with more to show needs a later one.
    fn step_of(&self, event: &ActionEvent) -> i32 {
        let last = VERSIONS_PER_LAUNCH - 1;
        let phase_version = self.status.plugin_phase_version;
        let has_link = |kind| {
            event
                .log_info
                .iter()
                .any(|link| link.link_type() == kind && link.ready)
        };
        if has_link(LinkType::Ide) {
            return last;
        }
        let members = || {
            self.workloads
                .iter()
                .flat_map(|it| it.pods.iter().filter(|pod| pod.uid != it.uid))
        };
        if members().next().is_none() {
            return phase_version.min(last - 1);
        }
        // An engine's Pods and its dashboard appear one by one, within one phase.
        let with_logs = event.log_context.as_ref().map_or(0, |context| context.pods.len());
        let live = members()
            .filter(|pod| !pod.stopped)
            .count()
            .min(log_context::MOST_PODS);
        let additions = [
            with_logs > 1,
            with_logs > 1 && with_logs >= live,
            has_link(LinkType::Dashboard),
        ];
        phase_version.min(1) + additions.into_iter().map(i32::from).sum::<i32>()
    }

    /// The start of a workload that has ended. One that ends within a second is never stored as running,
    /// but Flyte needs this event for its duration. The service drops it if it has it already.
    fn began(&self, record: &AttemptRecord) -> Option<ActionEvent> {
        let mut event = self.event(
            record.attempt,
            ActionPhase::Running,
            record.started_at.as_ref()?.0,
            Some(record),
        );
        // Flyte orders an attempt's events by this time.
        event.reported_time = Some(timestamp(
            self.now.checked_sub(SignedDuration::from_millis(1)).ok()?,
        ));
        Some(ActionEvent {
            version: version(record.launch, 0),
            ..event
        })
    }

    fn event(
        &self,
        attempt: i32,
        phase: ActionPhase,
        at: Timestamp,
        record: Option<&AttemptRecord>,
    ) -> ActionEvent {
        let Names {
            project,
            domain,
            run,
            action,
        } = self.names.clone();
        let mut event = ActionEvent {
            id: Some(ActionIdentifier {
                run: Some(RunIdentifier {
                    project,
                    domain,
                    name: run,
                }),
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
        if let Some(routed @ RoutedTask { task, .. }) = self.task {
            let [output_uri, report_uri] =
                ["outputs.pb", "report.html"].map(|file| task.directory(attempt).join(file).to_string());
            event.outputs = Some(OutputReferences {
                output_uri,
                report_uri,
            });
            if let Some(pod) =
                record.and_then(|record| log_context::TaskPod::of(routed, record, self.workloads))
            {
                event.log_info = pod.links(self.now);
                event.log_context = pod.context();
            } else if let Some((connectors, record)) = self.connectors.zip(record) {
                event.log_info = connectors.links(&task.action.key(), record);
            }
        }
        event
    }
}

fn version(launch: i32, step: i32) -> u32 {
    launch
        .saturating_mul(VERSIONS_PER_LAUNCH)
        .saturating_add(step)
        .try_into()
        .unwrap_or(0)
}

/// The code by which the SDK chooses the exception for one of our errors.
pub fn sdk_code(ours: &str) -> &str {
    match ours {
        code::TIMEOUT => "MAX_RUNTIME_EXCEEDED",
        code::QUEUE_TIMEOUT => "QUEUED_TIMEOUT_EXCEEDED",
        code::DEADLINE_EXCEEDED => "DEADLINE_EXCEEDED",
        other => other,
    }
}

fn phase(status: &TaskActionStatus) -> ActionPhase {
    match status.reason() {
        _ if status.true_condition(condition::SUCCEEDED).is_some() => ActionPhase::Succeeded,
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
    ErrorInfo {
        message: error.message.clone(),
        kind: kind.into(),
        code: sdk_code(&error.code).to_owned(),
    }
}
