//! What an action is doing, or what ended it.

mod account;
mod advice;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use taskaction_api::{TaskAction, Timestamp};
use taskaction_cluster::{Collection, RawObject};

use self::account::{Account, trouble};
use crate::{Error, logs::pod_of, output, session::Session};

/// An operator that is running has acted by then.
pub const SILENCE: Duration = Duration::from_secs(15);
pub const NO_OPERATOR: &str = "no operator seems to be running, or it does not serve this namespace";

pub async fn one(session: &Session, name: &str) -> Result<(), Error> {
    let action = session.action(name).await?;
    let account = Account::of(&action, &warnings(session, &action).await, Timestamp::now());
    if let Some(format) = session.format {
        output::data(format, &json!(account));
    } else {
        output::headline(&format!("{}: ", account.name), &account.state);
        account.lines().iter().for_each(|line| output::line(line));
    }
    Ok(())
}

/// About the latest workload. They are a bonus, so a refusal to list them is no error.
async fn warnings(session: &Session, action: &TaskAction) -> Vec<Event> {
    let Some(record) = action.status.as_ref().and_then(|status| status.attempt_history.last()) else {
        return Vec::new();
    };
    let pod = pod_of(session, action, record).await.ok();
    let namespace = pod.as_ref().and_then(ResourceExt::namespace).or(action.namespace()).unwrap_or_default();
    let params =
        ListParams::default().fields(&format!("involvedObject.name={},type=Warning", record.workload));
    let events = Api::<Event>::namespaced(session.client.clone(), &namespace).list(&params).await;
    let mut events = events.map(|list| list.items).unwrap_or_default();
    events.retain(|event| event.creation_timestamp() >= action.creation_timestamp());
    events.sort_by_key(ResourceExt::creation_timestamp);
    events.split_off(events.len().saturating_sub(5))
}

pub async fn many(session: &Session, all_namespaces: bool) -> Result<(), Error> {
    let scope = if all_namespaces { "" } else { &session.namespace };
    let objects =
        Collection::of::<TaskAction>(session.client.clone()).list(scope, &ListParams::default()).await?;
    let mut groups = BTreeMap::<_, (Vec<String>, String)>::new();
    for object in &objects {
        if let Some((state, cause, message)) = classify(object) {
            let key = object.key();
            let (names, _) = groups.entry((state, cause)).or_insert((Vec::new(), message));
            names.push(if all_namespaces { key.to_string() } else { key.name });
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (names, _))| std::cmp::Reverse(names.len()));
    if let Some(format) = session.format {
        let describe = |((state, cause), (names, message)): &((&str, String), (Vec<String>, String))| json!({"state": state, "cause": cause, "count": names.len(), "actions": names, "message": message});
        output::data(format, &json!({"groups": groups.iter().map(describe).collect::<Vec<_>>()}));
        return Ok(());
    }
    if groups.is_empty() {
        output::line(&format!("none of {} actions is waiting or has failed", objects.len()));
    }
    for ((state, cause), (names, message)) in groups {
        let more = if names.len() > 3 { ", ..." } else { "" };
        output::line(&format!(
            "{:>5} {state}: {cause} ({}{more})",
            names.len(),
            names[..names.len().min(3)].join(", ")
        ));
        output::line(&format!(
            "      {}",
            taskaction_api::text::capped(message.lines().next().unwrap_or_default(), 160)
        ));
    }
    Ok(())
}

fn classify(object: &RawObject) -> Option<(&'static str, String, String)> {
    match object.parse() {
        Ok(action) => trouble(&action, Timestamp::now()),
        Err(error) => Some(("failed", "Undecodable".to_owned(), error.to_string())),
    }
}
