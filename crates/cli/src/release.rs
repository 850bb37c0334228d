//! `release`: removes the operator's finalizers, once no operator is left to do it.

use kube::{
    api::{ApiResource, ListParams},
    discovery::{self, Scope, verbs},
};
use serde_json::Value;
use taskaction_cluster::{Collection, Key, describe};
use taskaction_workloads::ownership::{self, ACTION_UID_LABEL};

use crate::{Error, arguments::Release, installed, output, session::Session};

const OUR_FINALIZERS: [&str; 3] = [
    ownership::FINALIZER,
    taskaction_api::WORKLOADS_FINALIZER,
    taskaction_flyte::FINALIZER,
];

pub async fn release(session: &Session, options: &Release) -> Result<(), Error> {
    let namespace = if options.all_namespaces {
        ""
    } else {
        &session.namespace
    };
    if !options.force
        && !options.dry_run
        && let Ok([.., (settings, _)]) = installed::all_serving(&session.client, namespace, &[])
            .await
            .as_deref()
    {
        return Err(Error::Input(format!(
            "the operator is still installed ({settings}), and needs its finalizers to record results; \
             uninstall it first, or add --force"
        )));
    }
    let mut failures = 0;
    let mut unlisted = Vec::new();
    // The chart's list of allowed kinds is gone with the chart, so every kind is searched.
    for kind in namespaced_kinds(session).await? {
        let objects = Collection::new(session.client.clone(), kind.clone());
        let mut with_finalizers = Vec::new();
        let params = if kind.kind == "TaskAction" {
            ListParams::default()
        } else {
            ListParams::default().labels(ACTION_UID_LABEL)
        };
        let listed = objects.for_each(namespace, &params, |object| {
            let ours = our_finalizers(&object.parse().unwrap_or_default());
            with_finalizers.extend((!ours.is_empty()).then(|| (object.key(), object.uid().to_owned(), ours)));
        });
        match listed.await {
            Ok(()) => {}
            Err(error) if ["Pod", "TaskAction"].contains(&kind.kind.as_str()) => return Err(error.into()),
            Err(_) => unlisted.push(kind.plural.clone()),
        }
        for (key, uid, ours) in with_finalizers {
            let patched = if options.dry_run {
                Ok(None)
            } else {
                objects.remove_finalizers_at(&key, &uid, &ours).await
            };
            match patched {
                Ok(_) => output::line(&format!(
                    "{} released{}",
                    name_of(&kind, &key),
                    if options.dry_run { " (dry run)" } else { "" }
                )),
                Err(error) => {
                    output::note(&format!("error: {}: {}", name_of(&kind, &key), describe(&error)));
                    failures += 1;
                }
            }
        }
    }
    if !unlisted.is_empty() {
        output::note(&format!(
            "warning: these kinds could not be listed: {}",
            unlisted.join(", ")
        ));
    }
    if failures > 0 {
        Err(Error::Cluster(format!(
            "{failures} objects still have the operator's finalizers"
        )))
    } else {
        Ok(())
    }
}

async fn namespaced_kinds(session: &Session) -> Result<Vec<ApiResource>, Error> {
    let groups = session
        .client
        .list_api_groups()
        .await?
        .groups
        .into_iter()
        .map(|group| group.name);
    let mut kinds = Vec::new();
    for name in [String::new()].into_iter().chain(groups) {
        match discovery::group(&session.client, &name).await {
            Ok(group) => {
                let usable = group.resources_by_stability().into_iter().filter(|(_, can)| {
                    can.scope == Scope::Namespaced
                        && can.supports_operation(verbs::LIST)
                        && can.supports_operation(verbs::PATCH)
                });
                kinds.extend(usable.map(|(kind, _)| kind));
            }
            // An aggregated API, such as that for metrics, may be down.
            Err(error) if !name.is_empty() => {
                output::note(&format!(
                    "warning: skipping the API group {name}: {}",
                    describe(&error)
                ));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(kinds)
}

/// Each with its index among the object's finalizers.
fn our_finalizers(object: &Value) -> Vec<(usize, &'static str)> {
    let all = object["metadata"]["finalizers"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate();
    all.filter_map(|(index, name)| Some((index, OUR_FINALIZERS.into_iter().find(|ours| name == ours)?)))
        .collect()
}

fn name_of(kind: &ApiResource, key: &Key) -> String {
    format!("{}/{} in {}", kind.kind.to_lowercase(), key.name, key.namespace)
}
