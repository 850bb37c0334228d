//! `release`: removes the operator's finalizers, once no operator is left to do it.

use kube::{
    api::{ApiResource, ListParams},
    discovery::{self, Scope, verbs},
};
use serde::Deserialize;
use serde_json::Value;
use taskaction_api::{ARRAY_FINALIZER, RECORD_FINALIZER, TaskActionStatus, WORKLOADS_FINALIZER};
use taskaction_cluster::{Collection, Key, RawObject, describe};
use taskaction_workloads::ownership::{self, ACTION_UID_LABEL};

use crate::{Error, arguments::Release, installed, output, session::Session};

const ALWAYS_SEARCHED: [&str; 2] = ["pods", "taskactions.flyte.org"];

pub async fn release(session: &Session, options: &Release) -> Result<(), Error> {
    let namespaces = match options.namespaces.as_slice() {
        _ if options.all_namespaces => vec![String::new()],
        [] => vec![session.namespace.clone()],
        named => named.to_vec(),
    };
    for namespace in namespaces.iter().filter(|_| !options.force && !options.dry_run) {
        refuse_beside_an_operator(session, namespace).await?;
    }
    let mut problems = Vec::new();
    // The chart's list of allowed kinds is gone with the chart, so by default every kind is searched.
    for kind in namespaced_kinds(session, options.resources.as_deref(), &mut problems).await? {
        for namespace in &namespaces {
            match release_kind(session, &kind, namespace, options.dry_run).await {
                Ok(0) => {}
                Ok(count) => problems.push(format!("{count} {} still have them", resource_name(&kind))),
                Err(error) if ALWAYS_SEARCHED.contains(&resource_name(&kind).as_str()) => {
                    return Err(error.into());
                }
                Err(_) => problems.push(format!("{} cannot be listed", resource_name(&kind))),
            }
        }
    }
    if problems.is_empty() {
        return Ok(());
    }
    Err(Error::Cluster(format!(
        "some finalizers may be left: {}; --resources narrows the search to the kinds that the operator ran",
        problems.join(", ")
    )))
}

async fn refuse_beside_an_operator(session: &Session, namespace: &str) -> Result<(), Error> {
    match installed::operator_serving(&session.client, namespace).await {
        Ok(None) => Ok(()),
        Ok(Some(settings)) => Err(Error::Input(format!(
            "the operator is still installed ({settings}), and needs its finalizers to record results; \
             uninstall it first, or add --force"
        ))),
        Err(why) => Err(Error::Cluster(format!(
            "cannot tell whether the operator is still installed: {why}; add --force if you know that it is not"
        ))),
    }
}

/// Returns how many objects could not be released.
async fn release_kind(
    session: &Session,
    kind: &ApiResource,
    namespace: &str,
    is_dry_run: bool,
) -> Result<usize, kube::Error> {
    let objects = Collection::new(session.client.clone(), kind.clone());
    let params = ListParams {
        label_selector: (kind.kind != "TaskAction").then(|| ACTION_UID_LABEL.to_owned()),
        ..ListParams::default()
    };
    let mut found = Vec::new();
    let keep = |object: RawObject| {
        let ours = our_finalizers(&object.parse().unwrap_or_default());
        found.extend((!ours.is_empty()).then(|| (object.key(), object.uid().to_owned(), ours)));
    };
    objects.for_each(namespace, &params, keep).await?;
    let mut failures = 0;
    for (key, uid, ours) in found {
        if is_dry_run {
            output::line(&format!("{} released (dry run)", name_of(kind, &key)));
        } else if let Err(error) = objects.remove_finalizers_at(&key, &uid, &ours).await {
            output::note(&format!("error: {}: {}", name_of(kind, &key), describe(&error)));
            failures += 1;
        } else {
            output::line(&format!("{} released", name_of(kind, &key)));
        }
    }
    Ok(failures)
}

async fn namespaced_kinds(
    session: &Session,
    wanted: Option<&[String]>,
    problems: &mut Vec<String>,
) -> Result<Vec<ApiResource>, Error> {
    let wanted: Option<Vec<_>> =
        wanted.map(|names| names.iter().map(String::as_str).chain(ALWAYS_SEARCHED).collect());
    let is_wanted_group = |group: &String| {
        wanted.as_ref().is_none_or(|names| {
            names
                .iter()
                .any(|name| name.split_once('.').is_some_and(|(_, its)| its == group))
        })
    };
    let groups = session
        .client
        .list_api_groups()
        .await?
        .groups
        .into_iter()
        .map(|group| group.name);
    let mut kinds = Vec::new();
    for name in [String::new()].into_iter().chain(groups.filter(is_wanted_group)) {
        match discovery::group(&session.client, &name).await {
            Ok(group) => {
                let usable = group.resources_by_stability().into_iter().filter(|(_, can)| {
                    can.scope == Scope::Namespaced
                        && can.supports_operation(verbs::LIST)
                        && can.supports_operation(verbs::PATCH)
                });
                kinds.extend(usable.map(|(kind, _)| kind));
            }
            // An aggregated API may be down.
            Err(_) if !name.is_empty() => problems.push(format!("the API group {name} does not answer")),
            Err(error) => return Err(error.into()),
        }
    }
    kinds.retain(|kind| {
        wanted
            .as_ref()
            .is_none_or(|names| names.contains(&resource_name(kind).as_str()))
    });
    Ok(kinds)
}

/// Each with its index among the object's finalizers. Flyte's are ours only on what we have taken over, which for a
/// workload its label has shown.
fn our_finalizers(object: &Value) -> Vec<(usize, &'static str)> {
    let is_ours = TaskActionStatus::deserialize(&object["status"]).is_ok_and(|status| status.is_ours());
    let ours = [
        ownership::FINALIZER,
        ownership::FLYTE_FINALIZER,
        WORKLOADS_FINALIZER,
        ARRAY_FINALIZER,
        RECORD_FINALIZER,
    ];
    let ours = || {
        ours.into_iter()
            .chain(is_ours.then_some(taskaction_flyte::FINALIZER))
    };
    let all = object["metadata"]["finalizers"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate();
    all.filter_map(|(index, name)| Some((index, ours().find(|ours| name == ours)?)))
        .collect()
}

/// Such as `jobs.batch`.
fn resource_name(kind: &ApiResource) -> String {
    format!("{}.{}", kind.plural, kind.group)
        .trim_end_matches('.')
        .to_owned()
}

fn name_of(kind: &ApiResource, key: &Key) -> String {
    format!("{}/{} in {}", kind.kind.to_lowercase(), key.name, key.namespace)
}
