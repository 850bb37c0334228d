//! `retry`: runs a finished action again as a new one.

use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use taskaction_api::{TaskAction, text};
use taskaction_flyte::is_flytes;

use crate::{
    Error, output,
    session::{Session, decode, has_ended},
};

const RETRY_OF: &str = "taskaction.flyte.org/retry-of";

pub async fn retry(session: &Session, name: Option<String>, selector: Option<String>) -> Result<(), Error> {
    let originals = if let Some(name) = &name {
        vec![Ok(session.action(name).await?)]
    } else {
        let params = ListParams::default().labels(&selector.unwrap_or_default());
        session.actions.list(&session.namespace, &params).await?.iter().map(decode).collect()
    };
    let mut copies = Vec::new();
    for original in originals {
        let created = match original.and_then(|original| copy_of(&original).map_err(Error::Input)) {
            Ok(copy) => session.actions.create(&session.namespace, &json!(copy)).await,
            Err(why) if name.is_some() => return Err(why),
            Err(why) => {
                output::note(&format!("skipping: {why}"));
                continue;
            }
        };
        copies.push(decode(&created.inspect_err(|_| session.confirm(&copies, "created"))?)?);
    }
    if copies.is_empty() {
        output::note("no finished action matches");
    }
    session.confirm(&copies, "created");
    Ok(())
}

fn copy_of(original: &TaskAction) -> Result<TaskAction, String> {
    let name = original.name_any();
    if is_flytes(&original.spec) {
        return Err(format!(
            "{name} is Flyte's, which would not know of a copy: start the run again in Flyte"
        ));
    }
    if !has_ended(original) {
        return Err(format!("{name} has not ended: abort it first"));
    }
    let mut copy = TaskAction::new("", original.spec.clone());
    let stem = text::name_stem(name.split("-retry-").next().unwrap_or(&name), 50);
    (copy.metadata.name, copy.metadata.generate_name) = (None, Some(format!("{stem}-retry-")));
    copy.spec.abort = None;
    copy.labels_mut().clone_from(original.labels());
    copy.annotations_mut().clone_from(original.annotations());
    copy.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
    copy.annotations_mut().insert(RETRY_OF.to_owned(), name);
    Ok(copy)
}
