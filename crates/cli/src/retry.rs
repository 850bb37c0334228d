//! `retry`: runs finished actions again as new ones.

use kube::{ResourceExt, api::ListParams};
use serde_json::{Value, json};
use taskaction_api::{ARRAY_LABEL, CREATOR_ANNOTATION, RETRY_OF, TaskAction, text};
use taskaction_flyte::is_flytes;

use crate::{
    Error,
    arguments::Retry,
    array::{self, FIRST_RUN_LABEL, Runs},
    manifests, output, overrides, run,
    selection::{is_retry_of, without_work},
    session::{Session, decode, has_ended},
    tally::ActionState,
};

/// These labels and annotations would be untrue of a copy.
const OF_ONE_RUN: [&str; 3] = [RETRY_OF, FIRST_RUN_LABEL, CREATOR_ANNOTATION];

pub async fn retry(session: &Session, options: &Retry) -> Result<(), Error> {
    let only_failures = options.failed || (options.selection.selector.is_some() && !options.all);
    let mut originals = Vec::new();
    let mut skipped = 0;
    for action in array::latest_runs(session, options.selection.some_actions(session).await?).await? {
        match obstacle(&action) {
            None => originals.push(action),
            Some(why) if options.selection.selector.is_none() => return Err(Error::Input(why)),
            Some(_) if only_failures && ActionState::of(&action) != ActionState::Failed => {}
            Some(why) => {
                output::note(&format!("skipping: {why}"));
                skipped += usize::from(has_ended(&action));
            }
        }
    }
    if only_failures {
        let copies = earlier_copies(session).await?;
        originals.retain(|action| {
            ActionState::of(action) == ActionState::Failed
                && !copies.iter().any(|copy| is_retry_of(copy, action))
        });
    }
    if originals.is_empty() {
        output::note(if only_failures {
            "no failed action matches that has not been retried"
        } else {
            "no finished action matches"
        });
    }
    let outcome = if skipped == 0 {
        Ok(())
    } else {
        Err(Error::Failed(format!("{skipped} cannot be retried")))
    };
    if options.dry_run {
        let mut copies = Vec::new();
        for original in originals.iter().filter(|_| session.format.is_some()) {
            copies.push(prepare(session, &original.name_any(), options).await?);
        }
        match session.format {
            Some(_) => output::manifests(session.format, &copies),
            None => session.confirm(&originals, "would be retried (dry run)"),
        }
        return outcome;
    }
    let mut copies = Vec::new();
    for original in originals {
        let create = async {
            let copy = prepare(session, &original.name_any(), options).await?;
            session.submit(copy).await
        };
        let copy = create
            .await
            .inspect_err(|_| session.confirm(&copies, "created"))?;
        copies.push(if session.format.is_some() {
            copy
        } else {
            without_work(copy)
        });
    }
    session.confirm(&copies, "created");
    outcome
}

async fn prepare(session: &Session, name: &str, options: &Retry) -> Result<Value, Error> {
    let original = session.action(name).await?;
    let mut copy = copy_of(&original);
    let stem = text::name_stem(name.split("-retry-").next().unwrap_or(name), 50);
    copy.metadata.generate_name = Some(format!("{stem}-retry-"));
    copy.annotations_mut()
        .insert(RETRY_OF.to_owned(), name.to_owned());
    let of_items = run::array_flags::variables(&json!(original.spec.array));
    if original.spec.array.is_some() {
        keep_only_the_rest(session, &original, &mut copy, options).await?;
    }
    let mut copy = json!(copy);
    overrides::apply(&mut copy["spec"], &options.overrides, &of_items)?;
    Ok(copy)
}

/// Leaves the copy of an array the items that have not succeeded.
async fn keep_only_the_rest(
    session: &Session,
    original: &TaskAction,
    copy: &mut TaskAction,
    options: &Retry,
) -> Result<(), Error> {
    let mut runs = Runs::of(session, original).await?;
    let name = runs.first().name_any();
    let mut stopping = 0;
    runs.read_children(session, |child| stopping += usize::from(!has_ended(&child)))
        .await?;
    if stopping > 0 {
        return Err(Error::Input(format!(
            "{name} has ended, but {stopping} of its Pods have yet to stop: try again when they have"
        )));
    }
    let (items, selected) = array::items_of(original)?;
    let rest = selected.without(&runs.whole().succeeded_indexes);
    if rest.is_empty() {
        return Err(Error::Input(format!("every item of {name} has succeeded")));
    }
    if let Some((variable, _)) = items.values().into_iter().find(|(own, _)| {
        options
            .overrides
            .container
            .env
            .iter()
            .any(|(given, _)| given == own)
    }) {
        return Err(Error::Input(format!(
            "--env {variable}: each item has its own value of that, which would win"
        )));
    }
    copy.spec.array.get_or_insert_default().indexes = Some(rest.to_string());
    // Two people who retry at once choose the same name, so only one copy runs.
    let first_uid = array::first_uid(original);
    let number = original
        .name_any()
        .rsplit_once("-retry-")
        .filter(|_| original.uid().as_ref() != Some(&first_uid))
        .and_then(|(_, suffix)| suffix.get(4..)?.parse::<u32>().ok())
        .unwrap_or(0)
        .saturating_add(1);
    let stem = text::name_stem(name.split("-retry-").next().unwrap_or(&name), 48);
    copy.metadata.generate_name = None;
    copy.metadata.name = Some(format!("{stem}-retry-{first_uid:.4}{number}"));
    copy.labels_mut().insert(FIRST_RUN_LABEL.to_owned(), first_uid);
    Ok(())
}

/// From the whole namespace, because a copy may have lost the label that selects its original.
async fn earlier_copies(session: &Session) -> Result<Vec<TaskAction>, Error> {
    let mut copies = Vec::new();
    let keep = |object| {
        copies.extend(
            decode(&object)
                .ok()
                .filter(|it| it.annotations().contains_key(RETRY_OF))
                .map(without_work),
        );
    };
    session
        .actions
        .for_each(&session.namespace, &ListParams::default(), keep)
        .await?;
    Ok(copies)
}

fn obstacle(action: &TaskAction) -> Option<String> {
    unless_copyable(action).or_else(|| {
        (!has_ended(action)).then(|| format!("{} has not ended: abort it first", action.name_any()))
    })
}

pub fn unless_copyable(action: &TaskAction) -> Option<String> {
    let name = action.name_any();
    if is_flytes(&action.spec) {
        return Some(format!(
            "{name} is Flyte's, which would not know of a copy: start the run again in Flyte"
        ));
    }
    Some(format!(
        "{name} is a child of the array {}: name that",
        action.labels().get(ARRAY_LABEL)?
    ))
}

/// It has no name yet.
pub fn copy_of(original: &TaskAction) -> TaskAction {
    let mut copy = TaskAction::new("", original.spec.clone());
    copy.metadata.name = None;
    copy.metadata.namespace = original.namespace();
    copy.spec.abort = None;
    copy.spec.suspend = None;
    let own = |entries: &std::collections::BTreeMap<String, String>| {
        entries
            .clone()
            .into_iter()
            .filter(|(key, _)| !manifests::is_for_tracking(key) && !OF_ONE_RUN.contains(&key.as_str()))
            .collect()
    };
    copy.metadata.labels = Some(own(original.labels()));
    copy.metadata.annotations = Some(own(original.annotations()));
    copy
}
