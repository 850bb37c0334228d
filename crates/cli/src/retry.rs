//! `retry`: runs finished actions again as new ones.

use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use taskaction_api::{TaskAction, text};
use taskaction_flyte::is_flytes;

use crate::{
    Error,
    arguments::Retry,
    manifests, output,
    selection::{RETRY_OF, is_retry_of, without_work},
    session::{Session, decode, has_ended},
    tally::ActionState,
};

pub async fn retry(session: &Session, options: &Retry) -> Result<(), Error> {
    let only_failures = options.failed || (options.selection.selector.is_some() && !options.all);
    let mut originals = Vec::new();
    let mut skipped = 0;
    for action in options.selection.some_actions(session).await? {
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
        session.confirm(&originals, "would be retried (dry run)");
        return outcome;
    }
    let mut copies = Vec::new();
    for original in originals {
        let create = async {
            let copy = copy_of(&session.action(&original.name_any()).await?);
            decode(&session.actions.create(&session.namespace, &json!(copy)).await?)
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
    let name = action.name_any();
    if is_flytes(&action.spec) {
        return Some(format!(
            "{name} is Flyte's, which would not know of a copy: start the run again in Flyte"
        ));
    }
    (!has_ended(action)).then(|| format!("{name} has not ended: abort it first"))
}

fn copy_of(original: &TaskAction) -> TaskAction {
    let name = original.name_any();
    let mut copy = TaskAction::new("", original.spec.clone());
    let stem = text::name_stem(name.split("-retry-").next().unwrap_or(&name), 50);
    copy.metadata.name = None;
    copy.metadata.generate_name = Some(format!("{stem}-retry-"));
    copy.spec.abort = None;
    copy.spec.suspend = None;
    let own = |entries: &std::collections::BTreeMap<String, String>| {
        entries
            .clone()
            .into_iter()
            .filter(|(key, _)| !manifests::is_for_tracking(key))
            .collect()
    };
    copy.metadata.labels = Some(own(original.labels()));
    copy.metadata.annotations = Some(own(original.annotations()));
    copy.annotations_mut().insert(RETRY_OF.to_owned(), name);
    copy
}
