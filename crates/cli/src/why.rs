//! What an action is doing, or what ended it.

mod account;
mod advice;
mod groups;

use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use taskaction_api::{TaskAction, Timestamp};

use self::account::Account;
pub use self::groups::many;
use crate::{Error, output, pod_log::pod_of, session::Session};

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
