//! The logs of an array's items, which are in its children's Pods.

use kube::ResourceExt;
use taskaction_api::TaskAction;
use taskaction_cluster::Key;
use taskaction_items::line_mark;
use taskaction_lifecycle::array::{Parts, child_name};

use crate::{
    Error,
    arguments::{LogPart, Logs},
    array::{self, Runs},
    follow::{Watch, follow},
    output,
    session::{Session, decode, has_ended},
};

pub async fn print(session: &Session, array: &TaskAction, options: &Logs) -> Result<(), Error> {
    let mut runs = Runs::of(session, array).await?;
    if let Some(index) = options.part.index {
        return print_child(session, &child_with(session, &runs, index).await?, options, "").await;
    }
    if options.follow {
        return Err(Error::Input(format!(
            "{} is an array: --follow needs --index",
            array.name_any()
        )));
    }
    let mut children = Vec::new();
    runs.read_children(session, |child| {
        children.extend(Some(child).filter(super::has_run));
    })
    .await?;
    children.sort_by_key(|child| {
        child
            .spec
            .array_part
            .as_ref()
            .and_then(|part| part.indexes.first())
    });
    let mut result = Ok(());
    for child in &children {
        let unmarked = child.spec.array_part.as_ref().filter(|part| !part.uses_runner);
        let mark = unmarked
            .and_then(|part| part.indexes.first())
            .map(line_mark)
            .unwrap_or_default();
        if let Err(error) = print_child(session, child, options, &mark).await {
            output::note(&format!("{}: {error}", child.name_any()));
            result = Err(Error::Cluster("some items' logs are missing".to_owned()));
        }
    }
    result
}

/// The child that ran the item last.
pub async fn child_with(session: &Session, runs: &Runs, index: u32) -> Result<TaskAction, Error> {
    let name = runs.first().name_any();
    for run in runs.all().rev() {
        let (_, selected) = array::items_of(run)?;
        if !selected.contains(index) {
            continue;
        }
        let parts = Parts::new(
            selected,
            run.spec
                .array
                .as_ref()
                .and_then(|it| it.items_per_pod)
                .unwrap_or(1),
        );
        let child = child_name(
            &run.name_any(),
            &run.uid().unwrap_or_default(),
            parts.around(index).start,
        );
        let found = session.actions.get(&Key::new(&session.namespace, child)).await?;
        let missing = || {
            Error::Input(format!(
                "item {index} of {name} has not started, or what ran it has been deleted"
            ))
        };
        return decode(&found.ok_or_else(missing)?);
    }
    Err(Error::Input(format!("{name} has no item {index}")))
}

async fn print_child(
    session: &Session,
    child: &TaskAction,
    options: &Logs,
    prefix: &str,
) -> Result<(), Error> {
    if child
        .spec
        .array_part
        .as_ref()
        .is_none_or(|part| !part.uses_runner)
    {
        return super::one(
            session,
            child,
            options,
            &LogPart {
                index: None,
                ..options.part.clone()
            },
            prefix,
        )
        .await;
    }
    if options.attempt.is_some() || (options.part.tail.is_some() && options.part.index.is_some()) {
        return Err(Error::Input(
            "its items share one log, so --attempt and --tail cannot pick out a part of an item's".to_owned(),
        ));
    }
    if options.follow && !has_ended(child) {
        let watch = Watch {
            phases: false,
            logs: Some(&options.part),
            prefix: false,
            from_attempt: 1,
            to_attempt: i32::MAX,
        };
        return super::unless_incomplete(&Box::pin(follow(session, child, watch)).await?);
    }
    // Any of its Pods may have run the item.
    let records = child.status.iter().flat_map(|status| &status.attempt_history);
    let records: Vec<_> = records.filter(|it| super::has_started(it)).collect();
    super::of_workloads(session, child, &records, "", &options.part).await
}
