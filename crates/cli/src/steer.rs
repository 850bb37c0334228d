//! `retry`, `abort` and `signal`.

use k8s_openapi::{
    ByteString, api::authentication::v1::SelfSubjectReview, apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use taskaction_api::{TaskAction, TaskActionStatus, Timestamp, text};
use taskaction_cluster::{Collection, Key};
use taskaction_flyte::is_flytes;

use crate::{Error, output, session::Session};

const RETRY_OF: &str = "taskaction.flyte.org/retry-of";

fn has_ended(action: &TaskAction) -> bool {
    action.status.as_ref().is_some_and(TaskActionStatus::is_final)
}

pub async fn retry(session: &Session, name: Option<String>, selector: Option<String>) -> Result<(), Error> {
    let actions = session.actions(&session.namespace);
    let originals = match &name {
        Some(name) => vec![session.action(name).await?],
        None => actions.list(&ListParams::default().labels(&selector.unwrap_or_default())).await?.items,
    };
    let mut copies = Vec::new();
    for original in originals {
        let created = match copy_of(&original) {
            Ok(copy) => actions.create(&PostParams::default(), &copy).await,
            Err(why) if name.is_some() => return Err(Error::Input(why)),
            Err(why) => {
                output::note(&format!("skipping: {why}"));
                continue;
            }
        };
        copies.push(created.inspect_err(|_| session.confirm(&copies, "created"))?);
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

pub async fn abort(session: &Session, name: &str) -> Result<(), Error> {
    let action = session.action(name).await?;
    let (actions, key) = (
        Collection::of::<TaskAction>(session.client.clone()),
        Key::new(&session.namespace, action.name_any()),
    );
    let uid = action.uid().unwrap_or_default();
    let (changed, what_happened) = if has_ended(&action) {
        (None, "had already ended")
    } else if is_flytes(&action.spec) {
        // That is how Flyte tells an abort from a failure.
        (actions.delete(&key, &uid, "Background").await?, "deleted")
    } else {
        (
            actions
                .patch(&key, &uid, vec![json!({"op": "add", "path": "/spec/abort", "value": true})])
                .await?,
            "aborted",
        )
    };
    session.confirm(&[changed.and_then(|object| object.parse().ok()).unwrap_or(action)], what_happened);
    Ok(())
}

pub async fn signal(session: &Session, name: &str, value: &str) -> Result<(), Error> {
    let review =
        Api::all(session.client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await;
    let caller = review.ok().and_then(|review| review.status?.user_info?.username);
    let mut tries_left = 3;
    loop {
        let action = session.action(name).await?;
        let literal = taskaction_flyte::signal_value(&action.spec, value)
            .map_err(|why| Error::Input(format!("{name}: {why}")))?;
        match action.status.as_ref().and_then(|status| status.signal_value.as_ref()) {
            Some(earlier) if earlier.0 == literal => {
                session.confirm(&[action], "had that answer already");
                return Ok(());
            }
            Some(_) => return Err(Error::Input(format!("{name} already has another answer"))),
            None if has_ended(&action) => return Err(Error::Input(format!("{name} has already ended"))),
            None => {}
        }
        let status = json!({"signalValue": ByteString(literal), "signalledBy": caller, "signalledAt": Time(Timestamp::now())});
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": action.resource_version()}, "status": status}),
        );
        match session
            .actions(&session.namespace)
            .patch_status(&action.name_any(), &PatchParams::default(), &patch)
            .await
        {
            Err(kube::Error::Api(refusal)) if refusal.is_conflict() && tries_left > 0 => tries_left -= 1,
            answer => {
                session.confirm(&[answer?], "signalled");
                return Ok(());
            }
        }
    }
}
