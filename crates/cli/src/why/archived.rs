//! Explains an action that only the archive still knows.

use taskaction_api::Timestamp;
use taskaction_record::{Attempt, Record, Usage};

use super::account::{brief, labelled, span};
use crate::output;

pub fn print(record: &Record) {
    let Record { name, namespace, .. } = record;
    output::line(&format!("{name}: {}, from the archive", record.outcome.name()));
    let mut rows = Vec::new();
    if let Some(error) = &record.error {
        let cause = error
            .cause
            .as_ref()
            .map(|cause| format!("/{cause}"))
            .unwrap_or_default();
        rows.extend([
            ("Cause", format!("{}{cause}", error.code)),
            ("Message", error.message.clone()),
        ]);
    }
    let Usage {
        cpu_seconds,
        memory_gib_seconds,
        gpu_seconds,
    } = record.requested;
    rows.extend([
        ("Result", record.result.clone().unwrap_or_default()),
        (
            "Ended",
            format!(
                "{:.0}, {} ago",
                record.finished_at,
                span(record.finished_at, Timestamp::now())
            ),
        ),
        ("Creator", record.creator.clone().unwrap_or_default()),
    ]);
    if record.requested != Usage::default() {
        rows.push(("Cost", format!("{cpu_seconds:.0} CPU-seconds, {memory_gib_seconds:.0} GiB-seconds and {gpu_seconds:.0} GPU-seconds requested")));
    }
    let mut index = String::new();
    if let Some(items) = &record.items {
        rows.push((
            "Items",
            format!("{} of {} succeeded", items.succeeded, items.total),
        ));
        rows.push(("Failed", brief(&items.failed_indexes)));
        index = format!(
            " --index {}",
            items
                .failed_indexes
                .split([',', '-'])
                .find(|it| !it.is_empty())
                .unwrap_or("0")
        );
    }
    rows.extend(
        record
            .attempts
            .iter()
            .map(|attempt| ("Attempt", describe(attempt))),
    );
    if record.items.is_some()
        || record
            .attempts
            .iter()
            .any(|it| it.logs.iter().flatten().next().is_some())
    {
        rows.push((
            "Log",
            format!("`kubectl taskaction logs {name}{index} -n {namespace}`"),
        ));
    }
    output::line(&labelled(rows).join("\n"));
}

fn describe(attempt: &Attempt) -> String {
    let parts = [
        Some(format!(
            "{}, {} on {}",
            attempt.attempt, attempt.workload, attempt.target
        )),
        attempt.node.as_ref().map(|node| format!("node {node}")),
        attempt.image.clone(),
        attempt
            .started_at
            .zip(attempt.finished_at)
            .map(|(start, end)| format!("ran {}", span(start, end))),
        attempt
            .error
            .as_ref()
            .map(|error| format!("{}: {}", error.code, brief(&error.message))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
