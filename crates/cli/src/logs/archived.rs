//! Prints logs from the archive.

use kube::ResourceExt;
use taskaction_api::TaskAction;
use taskaction_archive::{Archive, StoredLog, layout::LogFolder};
use taskaction_items::line_mark;
use taskaction_record::{LogState, Record};
use taskaction_workloads::RUNNER_CONTAINER;

use crate::{
    Error,
    archived::{in_time, open},
    arguments::{LogPart, Logs},
    output,
    session::Session,
};

/// Those of one workload of an action that still exists, except for the Pods that are `printed`. `None` if there are none.
pub async fn of_workload(
    session: &Session,
    action: &TaskAction,
    workload: &str,
    printed: &[String],
    part: &LogPart,
    prefix: &str,
) -> Option<Result<(), Error>> {
    let array_uid = action.owner_references().first().map(|array| &*array.uid);
    let folder = LogFolder::of(
        &action.namespace()?,
        &action.uid()?,
        array_uid,
        action.spec.array_part.as_ref(),
    );
    let report = |error: &Error| output::note(&format!("warning: {error}"));
    let archive = open(session).await.inspect_err(report).ok()??;
    let mut logs = in_time(archive.logs(&folder)).await.inspect_err(report).ok()?;
    logs.retain(|stored| stored.workload == workload && !printed.contains(&stored.log.pod));
    if logs.is_empty() {
        None
    } else {
        Some(print(archive, logs, part, prefix).await)
    }
}

/// Those of an action that is gone.
pub async fn of_record(
    session: &Session,
    record: &Record,
    options: &Logs,
    prefix: &str,
) -> Result<(), Error> {
    let name = &record.name;
    let archive = open(session)
        .await?
        .ok_or_else(|| Error::Input(session.absence_of(name)))?;
    let folder = LogFolder::of_action(&record.namespace, &record.uid);
    let (mut logs, mut gone) = (Vec::new(), Vec::new());
    match (&record.items, options.part.index) {
        (None, Some(_)) => {
            return Err(Error::not_an_array(name));
        }
        (Some(_), None) => {
            return Err(Error::Input(format!(
                "{name} is an array in the archive: name an item with --index"
            )));
        }
        (Some(_), Some(_)) if options.attempt.is_some() => {
            return Err(Error::Input(
                "the archive has the attempts of an item together: leave out --attempt".to_owned(),
            ));
        }
        (Some(_), Some(index)) => {
            for folder in archive.folders_with_item(&folder, index).await? {
                logs.extend(archive.logs(&folder).await?);
            }
        }
        (None, None) => {
            let wanted = options.attempt.or(record.attempts.last().map(|it| it.attempt));
            let all = archive.logs(&folder).await?;
            for attempt in record.attempts.iter().filter(|it| Some(it.attempt) == wanted) {
                let before = logs.len();
                logs.extend(
                    all.iter()
                        .filter(|stored| stored.workload == attempt.workload)
                        .cloned(),
                );
                if logs.len() == before && attempt.started_at.is_some() {
                    gone.push(attempt.workload.as_str());
                }
            }
        }
    }
    if logs.is_empty() {
        return Err(Error::Cluster(format!("the archive has no such log of {name}")));
    }
    print(archive, logs, &options.part, prefix).await?;
    super::unless_gone(&gone)
}

/// The archive does not know which container was the primary one, so all are printed unless one is named.
async fn print(
    archive: &Archive,
    mut logs: Vec<StoredLog>,
    part: &LogPart,
    prefix: &str,
) -> Result<(), Error> {
    let has_marks = logs.iter().any(|stored| stored.log.container == RUNNER_CONTAINER);
    let mark = part
        .index
        .filter(|_| has_marks)
        .map(line_mark)
        .unwrap_or_default();
    logs.retain(|it| {
        part.container
            .as_ref()
            .map_or(it.log.container != RUNNER_CONTAINER, |name| {
                *name == it.log.container
            })
    });
    let first = logs
        .first()
        .ok_or_else(|| Error::Input("the archive has no log of that container".to_owned()))?;
    let has_several_containers = logs.iter().any(|it| it.log.container != first.log.container);
    let has_several_pods = logs
        .iter()
        .any(|it| it.workload == first.workload && it.log.pod != first.log.pod);
    let mut problems = Vec::new();
    for StoredLog { log, key, .. } in &logs {
        let prefix = match (has_several_pods, has_several_containers) {
            (_, true) => format!("[{}/{}] ", log.pod, log.container),
            (true, false) => format!("[{}] ", log.pod),
            (false, false) => prefix.to_owned(),
        };
        if log.state != LogState::Lost {
            let content = archive.read_log(key).await?;
            let lines: Vec<_> = content
                .split_inclusive(|byte| *byte == b'\n')
                .filter_map(|line| line.strip_prefix(mark.as_bytes()))
                .collect();
            let skipped = part
                .tail
                .map_or(0, |tail| lines.len().saturating_sub(tail as usize));
            lines[skipped..]
                .iter()
                .for_each(|line| output::log(&[prefix.as_bytes(), line].concat()));
        }
        let problem = match log.state {
            LogState::Cut if part.tail.is_none() => "was too long, and its middle is left out",
            LogState::Partial => "lacks its end",
            LogState::Lost => "was gone before it could be archived",
            _ => continue,
        };
        problems.push(format!("the log of {} {problem}", log.pod));
    }
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Error::Cluster(problems.join("; ")))
    }
}
