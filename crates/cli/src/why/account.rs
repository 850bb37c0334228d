//! Explains one action from its status.

use std::{cmp::Reverse, time::Duration};

use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;
use taskaction_api::{
    ArrayStatus, AttemptRecord, FailedItems, TaskAction, TaskActionStatus, Timestamp, TriedTarget,
    UPDATE_REFUSED, condition, duration, reason, text,
};
use taskaction_lifecycle::{Cause, after, code};

use super::{NO_OPERATOR, SILENCE, advice::advice, lines::Place};
use crate::{
    array::{self, Runs},
    last_lines::LastLines,
    session::has_ended,
};

/// What the cluster shows about an action, besides its status.
#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<Event>,
    /// `logs` would print something.
    pub has_log: bool,
    pub last_lines: Option<LastLines>,
    /// What to do about a container that the task is waiting for.
    pub awaited: Option<String>,
    pub refused_update: Option<String>,
    pub place: Option<Place>,
    pub running: Option<Running>,
    /// Only if that Pod is the workload.
    pub pod_ended_at: Option<Timestamp>,
    /// Where its Pods are, if this user cannot see them.
    pub elsewhere: Option<String>,
}

/// The first of its Pods that runs.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Running {
    pub pod: String,
    pub node: String,
    pub since: Timestamp,
    #[serde(skip)]
    pub is_log_readable: bool,
    pub last_printed_at: Option<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub name: String,
    pub state: String,
    cause: Option<String>,
    message: String,
    place: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    running: Option<Running>,
    #[serde(skip)]
    elsewhere: Option<String>,
    result: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    array: Option<Box<ArrayStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    latest_run: Option<String>,
    attempts: Vec<AttemptRecord>,
    targets_tried: Vec<TriedTarget>,
    system_failures: i32,
    relaunches: i32,
    next_try_in: Option<String>,
    events: Vec<String>,
    log: Option<LastLines>,
    flyte_task: Option<Value>,
    advice: Option<String>,
    #[serde(skip)]
    now: Timestamp,
}

/// For an action that is not simply running or done: its state, the cause, and the message.
pub fn problem(
    action: &TaskAction,
    refused_update: Option<&str>,
    now: Timestamp,
) -> Option<(&'static str, String, String)> {
    let status = action.status.clone().unwrap_or_default();
    let message = status.message().to_owned();
    if let Some(error) = &status.error_state {
        let cause = error
            .cause
            .as_ref()
            .map_or(error.code.clone(), |cause| format!("{}/{cause}", error.code));
        Some((
            if status.reason() == reason::ABORTED {
                "aborted"
            } else {
                "failed"
            },
            cause,
            message,
        ))
    } else if let Some(refusal) = refused_update.filter(|_| !status.is_final()) {
        Some(("waiting", UPDATE_REFUSED.to_owned(), refusal.to_owned()))
    } else if is_neglected(action, &status, now) {
        Some(("waiting", "NoOperator".to_owned(), NO_OPERATOR.to_owned()))
    } else if let Some(degraded) = status
        .true_condition(condition::DEGRADED)
        .filter(|_| !status.is_final())
    {
        Some(("waiting", "Degraded".to_owned(), degraded.message.clone()))
    } else {
        status.waiting.map(|waiting| ("waiting", waiting.cause, message))
    }
}

/// Whether a step is so long overdue that a running operator would have changed the status by now.
fn is_neglected(action: &TaskAction, status: &TaskActionStatus, now: Timestamp) -> bool {
    let due = if status.conditions.is_empty() {
        action.creation_timestamp().map(|time| time.0)
    } else if action.spec.abort == Some(true) {
        action
            .managed_fields()
            .iter()
            .filter_map(|edit| Some(edit.time.as_ref()?.0))
            .max()
    } else {
        let awaits_a_stop = status
            .attempt_history
            .last()
            .is_some_and(|record| record.stopping);
        // A launch may take as long as a webhook does.
        status
            .next_attempt_at
            .as_ref()
            .filter(|_| {
                !awaits_a_stop
                    && status
                        .waiting
                        .as_ref()
                        .is_none_or(|it| !Cause::named(&it.cause).is_routine())
            })
            .map(|time| after(time.0, Duration::from_mins(1)))
    };
    !status.is_final() && due.is_some_and(|due| after(due, SILENCE) < now)
}

impl Account {
    pub fn of(action: &TaskAction, findings: &Findings, now: Timestamp) -> Self {
        let name = action.name_any();
        let status = action.status.clone().unwrap_or_default();
        let is_open = !status.is_final()
            && status
                .attempt_history
                .last()
                .is_some_and(|it| it.finished_at.is_none());
        let has_unread_end = is_open
            && findings
                .pod_ended_at
                .is_some_and(|time| after(time, SILENCE) < now);
        let (cause, message) = problem(action, findings.refused_update.as_deref(), now)
            .or(has_unread_end.then(|| {
                (
                    "waiting",
                    "NoOperator".to_owned(),
                    format!("its Pod has ended, but {NO_OPERATOR}"),
                )
            }))
            .map_or((None, status.message().to_owned()), |(_, cause, message)| {
                (Some(cause), message)
            });
        let describe = |event: &Event| {
            [&event.reason, &event.message]
                .map(|part| part.as_deref().unwrap_or_default())
                .join(": ")
        };
        Self {
            state: Some(status.reason())
                .filter(|reason| !reason.is_empty())
                .unwrap_or("not picked up yet")
                .to_owned(),
            advice: advice(
                action,
                cause.as_deref().unwrap_or(status.reason()),
                &message,
                findings.has_log,
            )
            .or(findings.awaited.clone().filter(|_| !status.is_final())),
            next_try_in: status
                .next_attempt_at
                .filter(|due| due.0 > now)
                .map(|due| span(now, due.0)),
            events: findings.warnings.iter().map(describe).collect(),
            flyte_task: action
                .spec
                .task_template
                .as_ref()
                .and_then(|_| taskaction_flyte::describe_template(&action.spec)),
            log: findings.last_lines.clone(),
            place: findings.place.clone(),
            running: findings.running.clone(),
            elsewhere: findings.elsewhere.clone(),
            result: status.result,
            array: status.array,
            latest_run: None,
            attempts: status.attempt_history,
            targets_tried: status.targets_tried,
            system_failures: status.system_failures,
            relaunches: status.relaunches,
            name,
            cause,
            message,
            now,
        }
    }

    /// Makes the account of an array's latest run that of all its runs.
    pub fn for_the_whole(mut self, runs: &Runs) -> Self {
        let whole = runs.whole();
        let name = runs.first().name_any();
        let command = |words: &str| {
            format!(
                "`kubectl taskaction {words} -n {}`",
                runs.latest.namespace().unwrap_or_default()
            )
        };
        let has_ended = has_ended(&runs.latest);
        if let Some(index) = whole
            .failed_indexes
            .first()
            .filter(|_| self.cause.as_deref().is_none_or(|it| it == code::ITEMS_FAILED))
        {
            let retry = format!(
                " {} runs what has not succeeded, and takes -e and --image.",
                command(&format!("retry {name}"))
            );
            self.advice = Some(format!(
                "Read {}.{}",
                command(&format!("logs {name} --index {index}")),
                if has_ended { &retry } else { "" }
            ));
        }
        self.latest_run = Some(std::mem::replace(&mut self.name, name)).filter(|latest| *latest != self.name);
        self.array = (whole.total > 0).then(|| Box::new(whole));
        self
    }

    /// All that follows the headline.
    pub fn lines(&self) -> Vec<String> {
        let mut rows = Vec::from_iter(self.cause.clone().map(|cause| ("Cause", cause)));
        rows.extend(
            self.latest_run
                .iter()
                .map(|name| ("Retried", format!("as {name}"))),
        );
        rows.push(("Message", shortened(&self.message)));
        rows.extend(
            self.running
                .as_ref()
                .map(|it| ("Running", self.describe_running(it))),
        );
        rows.extend(self.elsewhere.clone().map(|place| ("Where", place)));
        if let Some(items) = &self.array {
            rows.push(("Items", array::counts(items)));
            let mut groups: Vec<_> = items.failures.iter().collect();
            groups.sort_by_key(|group| Reverse(group.indexes.len()));
            for FailedItems {
                code,
                indexes,
                message,
                ..
            } in groups
            {
                let which = text::capped(&indexes.to_string(), 60);
                rows.push((
                    "Failed",
                    format!("{} with {code} ({which}): {}", indexes.len(), brief(message)),
                ));
            }
        }
        rows.extend(self.place.as_ref().map(|place| ("Place", place.to_string())));
        rows.extend(self.result.clone().map(|result| ("Result", result)));
        rows.extend(
            self.flyte_task
                .as_ref()
                .map(|task| ("Flyte", flyte_summary(task))),
        );
        rows.extend(self.targets_tried.iter().map(|it| {
            (
                "Tried",
                format!("{} ({}): {}", it.target, it.cause, brief(&it.message)),
            )
        }));
        rows.extend(
            self.attempts
                .iter()
                .map(|record| ("Attempt", self.attempt(record))),
        );
        if self.system_failures > 0 || self.relaunches > 0 {
            rows.push((
                "Faults",
                format!(
                    "system failures in a row: {}, relaunches: {}",
                    self.system_failures, self.relaunches
                ),
            ));
        }
        rows.extend(
            self.next_try_in
                .as_ref()
                .map(|pause| ("Next try", format!("in {pause}"))),
        );
        rows.extend(self.events.iter().map(|event| ("Event", brief(event))));
        rows.extend(self.log.iter().map(|log| {
            (
                "Log",
                format!("of container {} in {}:\n{}", log.container, log.pod, log.text),
            )
        }));
        rows.extend(self.advice.clone().map(|advice| ("To do", advice)));
        labelled(rows)
    }

    fn describe_running(&self, running: &Running) -> String {
        let printed = match running.last_printed_at {
            Some(time) => format!("; it last printed {} ago", span(time, self.now)),
            None if running.is_log_readable => "; it has printed nothing".to_owned(),
            None => String::new(),
        };
        format!(
            "for {}, as {} on node {}{printed}",
            span(running.since, self.now),
            running.pod,
            running.node
        )
    }

    fn attempt(&self, record: &AttemptRecord) -> String {
        let [launched, started, finished] = [&record.launched_at, &record.started_at, &record.finished_at]
            .map(|it| it.as_ref().map(|it| it.0));
        let ran = started.map_or("not started".to_owned(), |start| {
            format!("ran {}", span(start, finished.unwrap_or(self.now)))
        });
        let end = match (&record.error, finished) {
            (Some(error), _) => format!("{}: {}", error.code, brief(&error.message)),
            (None, Some(_)) => "succeeded".to_owned(),
            (None, None) => "under way".to_owned(),
        };
        let age = span(launched.unwrap_or(self.now), self.now);
        format!(
            "{}, {} on {}, {age} ago, {ran}, {end}",
            record.attempt, record.workload, record.target
        )
    }
}

/// A message may end with much of a log, which would push the advice off the screen.
fn shortened(message: &str) -> String {
    const LAST_LINES: usize = 10;
    match message.lines().collect::<Vec<_>>().as_slice() {
        [first, rest @ ..] if rest.len() > LAST_LINES => {
            format!("{first}\n...\n{}", rest[rest.len() - LAST_LINES..].join("\n"))
        }
        _ => message.to_owned(),
    }
}

/// Leaves out the rows that have no text.
pub fn labelled(rows: Vec<(&str, String)>) -> Vec<String> {
    let rows = rows.into_iter().filter(|(_, text)| !text.is_empty());
    rows.map(|(label, text)| format!("  {label:<9}{}", text.replace('\n', "\n           ")))
        .collect()
}

fn flyte_summary(task: &Value) -> String {
    let word = |pointer| task.pointer(pointer).and_then(Value::as_str).unwrap_or("?");
    let retries = task
        .pointer("/metadata/retries/retries")
        .and_then(Value::as_u64)
        .unwrap_or(0);
    format!(
        "{} task {} version {}, image {}, {retries} retries",
        word("/type"),
        word("/id/name"),
        word("/id/version"),
        word("/container/image")
    )
}

pub fn brief(message: &str) -> String {
    text::capped(message.lines().next().unwrap_or_default(), 160)
}

pub fn span(from: Timestamp, to: Timestamp) -> String {
    duration::format(Duration::from_secs(
        to.duration_since(from).as_secs().try_into().unwrap_or(0),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(status: &Value, second: i64) -> String {
        let metadata = json!({"name": "train", "creationTimestamp": "1970-01-01T00:00:00Z"});
        let action =
            serde_json::from_value(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap();
        Account::of(
            &action,
            &Findings::default(),
            Timestamp::from_second(second).unwrap(),
        )
        .lines()
        .join("\n")
    }

    #[test]
    fn tells_the_story_and_notices_an_absent_operator() {
        let at = |second: u8| format!("1970-01-01T00:00:{second:02}Z");
        let status = json!({
            "conditions": [{"type": "Progressing", "status": "True", "reason": "Queued", "message": "evicted", "lastTransitionTime": at(0)}],
            "waiting": {"cause": "SystemFailure", "since": at(9)}, "systemFailures": 1, "relaunches": 1, "nextAttemptAt": at(19),
            "attemptHistory": [{
                "attempt": 1, "workload": "train-0", "target": "east", "launchedAt": at(1), "startedAt": at(2), "finishedAt": at(9),
                "error": {"code": "WorkloadLost", "message": "was evicted\nand more"},
            }],
        });
        let expected = "  Cause    SystemFailure\n  Message  evicted\n  Attempt  1, train-0 on east, 10s ago, ran 7s, WorkloadLost: was evicted\n  \
            Faults   system failures in a row: 1, relaunches: 1\n  Next try in 8s\n  To do";
        assert!(lines(&status, 11).starts_with(expected), "{}", lines(&status, 11));
        for (status, second, is_neglected) in [
            (&status, 60, false),
            (&status, 100, true),
            (&Value::Null, 5, false),
            (&Value::Null, 20, true),
        ] {
            assert_eq!(lines(status, second).contains(NO_OPERATOR), is_neglected);
        }
    }
}
