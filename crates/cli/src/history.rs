//! `history`: lists the archive's records, or adds them up.

use std::{
    collections::{BTreeMap, HashSet},
    future::ready,
    pin::pin,
};

use futures::{StreamExt, TryStreamExt};
use kube::core::SelectorExt;
use serde::Serialize;
use serde_json::json;
use taskaction_api::Timestamp;
use taskaction_record::{Outcome, Record, Usage};

use crate::{Error, archived, arguments::History, output, session::Session, why::span};

const USUAL_LIMIT: usize = 50;
const READS_AT_ONCE: usize = 25;
const NONE: &str = "<none>";

#[derive(Default, Serialize)]
struct Total {
    actions: usize,
    failed: usize,
    requested: Usage,
}

pub async fn history(session: &Session, options: &History) -> Result<(), Error> {
    let Some(by) = &options.by else {
        let mut records = Vec::new();
        for_each(session, options, |record| records.push(record)).await?;
        print_records(session, &records);
        return Ok(());
    };
    let mut totals = BTreeMap::<_, Total>::new();
    let add = |mut record: Record| {
        let group = if by == "creator" {
            record.creator
        } else {
            record.labels.remove(by)
        };
        let total = totals.entry(group.unwrap_or(NONE.to_owned())).or_default();
        total.actions += 1;
        total.failed += usize::from(record.outcome == Outcome::Failed);
        total.requested.cpu_seconds += record.requested.cpu_seconds;
        total.requested.memory_gib_seconds += record.requested.memory_gib_seconds;
        total.requested.gpu_seconds += record.requested.gpu_seconds;
    };
    for_each(session, options, add).await?;
    print_totals(session, by, &totals);
    Ok(())
}

async fn for_each(session: &Session, options: &History, mut take: impl FnMut(Record)) -> Result<(), Error> {
    let unknown =
        || Error::Input("no archive is known: give --archive URL, or set TASKACTION_ARCHIVE".to_owned());
    let archive = archived::open(session).await?.ok_or_else(unknown)?;
    let start = options
        .since
        .and_then(|since| Timestamp::now().checked_sub(since).ok());
    let is_unlimited = options.since.is_some() || options.by.is_some();
    let limit = options
        .limit
        .unwrap_or(if is_unlimited { usize::MAX } else { USUAL_LIMIT });
    let mut entries = pin!(archive.history(&session.namespace).peekable());
    archived::in_time(async { Ok(entries.as_mut().peek().await.is_some()) }).await?;
    let records = entries
        .try_take_while(|entry| ready(Ok(Some(entry.finished_at) >= start)))
        .try_filter(|entry| ready(!options.failed || entry.outcome == Outcome::Failed))
        .map(async |entry| archive.read(&entry?.key).await)
        .buffered(READS_AT_ONCE);
    let mut records = pin!(records);
    // An action that is deleted as it ends can have two records, of which the later stands.
    let mut seen = HashSet::new();
    while seen.len() < limit
        && let Some(read) = records.next().await
    {
        let is_wanted = |record: &Record| {
            options
                .selector
                .as_ref()
                .is_none_or(|it| it.matches(&record.labels))
                && seen.insert(record.uid.clone())
        };
        archived::unless_unreadable(session, read)?
            .filter(is_wanted)
            .into_iter()
            .for_each(&mut take);
    }
    if seen.is_empty() {
        output::note(&format!("no record of namespace {} matches", session.namespace));
    }
    Ok(())
}

fn print_records(session: &Session, records: &[Record]) {
    if let Some(format) = session.format {
        return output::data(format, &json!({"records": records}));
    }
    let row = |record: &Record| {
        [
            record.name.clone(),
            record.outcome.name().to_owned(),
            record
                .error
                .as_ref()
                .map(|error| error.code.clone())
                .unwrap_or_default(),
            format!("{:.0}", record.finished_at),
            span(record.created_at, record.finished_at),
            record.creator.clone().unwrap_or(NONE.to_owned()),
        ]
    };
    output::table(
        ["NAME", "OUTCOME", "REASON", "ENDED", "DURATION", "CREATOR"],
        records.iter().map(row),
    );
}

fn print_totals(session: &Session, by: &str, totals: &BTreeMap<String, Total>) {
    if let Some(format) = session.format {
        return output::data(format, &json!({"totals": totals}));
    }
    let hours = |seconds: f64| format!("{:.2}", seconds / 3600.0);
    let row = |(
        group,
        Total {
            actions,
            failed,
            requested,
        },
    ): (&String, &Total)| {
        [
            group.clone(),
            actions.to_string(),
            failed.to_string(),
            hours(requested.cpu_seconds),
            hours(requested.memory_gib_seconds),
            hours(requested.gpu_seconds),
        ]
    };
    output::table(
        [
            &by.to_uppercase(),
            "ACTIONS",
            "FAILED",
            "CPU-HOURS",
            "GIB-HOURS",
            "GPU-HOURS",
        ],
        totals.iter().map(row),
    );
}
