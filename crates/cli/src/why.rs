//! What an action is doing, or what ended it.

mod account;
mod advice;
mod archived;
mod groups;
mod lines;
mod refusals;

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use taskaction_api::{AWAITED_ANNOTATION, TaskAction, Timestamp};

pub use self::{account::span, groups::many, refusals::Refusals};
use self::{
    account::{Account, Findings, Running},
    lines::Lines,
};
use crate::{
    Error,
    arguments::Selection,
    array::Runs,
    last_lines, output,
    pods::{self, Found},
    session::Session,
};

/// A running operator acts on a change within this time.
pub const SILENCE: Duration = Duration::from_secs(15);
pub const NO_OPERATOR: &str = "no operator seems to be running, or it does not serve this namespace";

const EVENTS_SHOWN: usize = 5;
const PODS_ASKED_ABOUT: usize = 3;

pub async fn named(session: &Session, selection: &Selection) -> Result<(), Error> {
    let (actions, records) = selection.actions_or_records(session).await?;
    let refusals = Refusals::list(session, &session.namespace).await;
    let lines = Lines::of(session, &actions).await;
    let mut accounts = Vec::new();
    for action in &actions {
        if action.spec.array.is_some() {
            let runs = Runs::of(session, action).await?;
            let refused_update = refusals.of(&runs.latest).map(str::to_owned);
            let findings = Findings {
                refused_update,
                ..Findings::default()
            };
            accounts.push(Account::of(&runs.latest, &findings, Timestamp::now()).for_the_whole(&runs));
            continue;
        }
        let refused_update = refusals.of(action).map(str::to_owned);
        let place = lines.place_of(action);
        let findings = Findings {
            refused_update,
            place,
            ..about_the_workload(session, action).await
        };
        accounts.push(Account::of(action, &findings, Timestamp::now()));
    }
    match (session.format, accounts.as_slice(), records.as_slice()) {
        (Some(format), [account], []) => output::data(format, &json!(account)),
        (Some(format), [], [record]) => output::data(format, &json!(record)),
        (Some(format), _, []) => output::data(format, &json!({"actions": accounts})),
        (Some(format), ..) => output::data(format, &json!({"actions": accounts, "records": records})),
        (None, ..) => {
            for account in accounts {
                output::headline(&format!("{}: ", account.name), &account.state);
                account.lines().iter().for_each(|line| output::line(line));
            }
            records.iter().for_each(archived::print);
        }
    }
    Ok(())
}

/// What the latest workload's Pods and Events show. Whatever cannot be listed is left out.
async fn about_the_workload(session: &Session, action: &TaskAction) -> Findings {
    let Some(record) = action
        .status
        .as_ref()
        .and_then(|status| status.attempt_history.last())
    else {
        return Findings::default();
    };
    let found = pods::of(session, action, record).await;
    let found = found.unwrap_or_else(|_| Found {
        site: session.sites.own.clone(),
        pods: Vec::new(),
    });
    let pods = &found.pods;
    let namespace = pods
        .first()
        .and_then(ResourceExt::namespace)
        .or(action.namespace())
        .unwrap_or_default();
    let names = pods
        .iter()
        .rev()
        .take(PODS_ASKED_ABOUT)
        .map(ResourceExt::name_any)
        .chain([record.workload.clone()]);
    let api = Api::<Event>::namespaced(found.site.client.clone(), &namespace);
    let mut events = Vec::new();
    for name in names.collect::<BTreeSet<_>>() {
        let params = ListParams::default().fields(&format!("involvedObject.name={name},type=Warning"));
        events.extend(api.list(&params).await.into_iter().flatten());
    }
    events.retain(|event| event.creation_timestamp() >= action.creation_timestamp());
    events.sort_by_key(ResourceExt::creation_timestamp);
    let warnings = events.split_off(events.len().saturating_sub(EVENTS_SHOWN));
    Findings {
        warnings,
        has_log: pods.iter().any(pods::has_log),
        last_lines: last_lines::of(session, action).await,
        awaited: pods.last().and_then(awaited),
        running: running(&found).await,
        pod_ended_at: pods
            .first()
            .filter(|_| !pods::has_members(action))
            .and_then(ended_at),
        elsewhere: match pods::none_found(session, action, record).await {
            Error::Cluster(where_it_is) if pods.is_empty() => Some(where_it_is),
            _ => None,
        },
        ..Findings::default()
    }
}

async fn running(found: &Found) -> Option<Running> {
    let (pod, since) = found
        .pods
        .iter()
        .find_map(|pod| Some((pod, pods::running_since(pod)?)))?;
    let printed = last_lines::last_printed_at(&found.api_for(pod), pod).await;
    Some(Running {
        pod: pod.name_any(),
        node: pod.spec.as_ref()?.node_name.clone()?,
        since,
        is_log_readable: printed.is_ok(),
        last_printed_at: printed.ok().flatten(),
    })
}

fn ended_at(pod: &Pod) -> Option<Timestamp> {
    pod.status
        .as_ref()?
        .phase
        .as_ref()
        .filter(|phase| ["Succeeded", "Failed"].contains(&phase.as_str()))?;
    pods::statuses(pod)
        .filter_map(|it| Some(it.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref()?.0))
        .max()
}

/// What to do if one of the Pod's containers has exited, and the task is waiting for others.
fn awaited(pod: &Pod) -> Option<String> {
    let names: Vec<_> = pod.annotations().get(AWAITED_ANNOTATION)?.split(',').collect();
    let has_exited = |name: &str| {
        pods::statuses(pod)
            .any(|it| it.name == name && it.state.as_ref().is_some_and(|it| it.terminated.is_some()))
    };
    let (exited, others): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| has_exited(name));
    let exited = exited.first().filter(|_| !others.is_empty())?;
    Some(format!(
        "Container {exited} has exited, and the task waits for {}. If that never exits, submit the action again \
         with spec.primaryContainer: {exited}.",
        others.join(" and ")
    ))
}
