//! What an action is doing, or what ended it.

mod account;
mod advice;
mod groups;
mod refusals;

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use taskaction_api::{TaskAction, Timestamp};

use self::account::{Account, Findings};
pub use self::{groups::many, refusals::Refusals};
use crate::{Error, output, pod_log, pods, session::Session};

/// A running operator acts on a change within this time.
pub const SILENCE: Duration = Duration::from_secs(15);
pub const NO_OPERATOR: &str = "no operator seems to be running, or it does not serve this namespace";

const EVENTS_SHOWN: usize = 5;
const PODS_ASKED_ABOUT: usize = 3;

pub async fn one(session: &Session, name: &str) -> Result<(), Error> {
    let action = session.action(name).await?;
    let refused_update = Refusals::list(session, &session.namespace).await.of(&action).map(str::to_owned);
    let findings = Findings { refused_update, ..about_the_workload(session, &action).await };
    let account = Account::of(&action, &findings, Timestamp::now());
    if let Some(format) = session.format {
        output::data(format, &json!(account));
    } else {
        output::headline(&format!("{}: ", account.name), &account.state);
        account.lines().iter().for_each(|line| output::line(line));
    }
    Ok(())
}

/// What the latest workload's Pods and Events show. Whatever cannot be listed is left out.
async fn about_the_workload(session: &Session, action: &TaskAction) -> Findings {
    let Some(record) = action.status.as_ref().and_then(|status| status.attempt_history.last()) else {
        return Findings::default();
    };
    let pods = pods::of(session, action, record).await.unwrap_or_default();
    let namespace = pods.first().and_then(ResourceExt::namespace).or(action.namespace()).unwrap_or_default();
    let names =
        pods.iter().rev().take(PODS_ASKED_ABOUT).map(ResourceExt::name_any).chain([record.workload.clone()]);
    let (api, mut events) = (Api::<Event>::namespaced(session.client.clone(), &namespace), Vec::new());
    for name in names.collect::<BTreeSet<_>>() {
        let params = ListParams::default().fields(&format!("involvedObject.name={name},type=Warning"));
        events.extend(api.list(&params).await.into_iter().flatten());
    }
    events.retain(|event| event.creation_timestamp() >= action.creation_timestamp());
    events.sort_by_key(ResourceExt::creation_timestamp);
    let warnings = events.split_off(events.len().saturating_sub(EVENTS_SHOWN));
    Findings { warnings, has_log: pods.iter().any(pod_log::has_log), refused_update: None }
}
