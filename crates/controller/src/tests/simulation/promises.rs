//! The promises, checked from what the API server saw.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use taskaction_api::TaskActionStatus;
use taskaction_items::Indexes;
use taskaction_testbed::fake_api::{Change, FakeApi};
use taskaction_workloads::ownership::ACTION_UID_LABEL;

use super::{
    LIMITS, PARALLELISM, Trouble,
    world::{JOBS, can_run},
};

/// How many creates of one namespace a replica with a concurrency of 4 sends at once.
const TURNS: usize = 3;

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

fn action_of(work: &Value) -> &str {
    work["metadata"]["labels"][ACTION_UID_LABEL]
        .as_str()
        .unwrap_or_default()
}

fn key_of(pod: &Value) -> &str {
    text(pod, "/metadata/annotations/taskaction.flyte.org~1concurrency")
}

fn end_of(action: &Value) -> Option<String> {
    let status: TaskActionStatus = serde_json::from_value(action["status"].clone()).ok()?;
    status.is_final().then(|| status.reason().to_owned())
}

/// Hides that Pods run whose late create no leader could foresee. Of those, the only promise is that they end.
///
/// Such a Pod repeats one that has come and gone, or its action had let go of it before the present leader could have
/// seen that action.
pub fn without_unforeseeable_pods(mut history: Vec<Change>) -> Vec<Change> {
    let (mut actions, mut at_the_takeover) = (BTreeMap::new(), BTreeMap::new());
    let (mut created, mut unforeseeable) = (BTreeSet::new(), BTreeSet::new());
    for change in &mut history {
        let Some(object) = change.object() else {
            continue;
        };
        let uid = text(object, "/metadata/uid").to_owned();
        let holder = |lease: &Value| lease["spec"]["holderIdentity"].clone();
        match (change.resource.as_str(), change.before.as_deref()) {
            ("taskactions", _) => drop(actions.insert(uid, change.after.clone())),
            ("leases", Some(before)) if holder(before) != holder(object) => at_the_takeover = actions.clone(),
            ("pods", before) => {
                let wants_it = |action: &Option<Arc<Value>>| {
                    action.as_deref().is_some_and(|action| {
                        end_of(action).is_none() && text(action, "/status/admittedUnder") == key_of(object)
                    })
                };
                let action = action_of(object);
                let name = (action.to_owned(), text(object, "/metadata/name").to_owned());
                let is_a_repeat = before.is_none() && !created.insert(name);
                let was_let_go = (at_the_takeover.get(action))
                    .is_some_and(|then| !wants_it(then) || actions[action].is_none());
                if is_a_repeat || (before.is_none() && was_let_go && !wants_it(&actions[action])) {
                    unforeseeable.insert(uid.clone());
                }
                if unforeseeable.contains(&uid) && can_run(object) {
                    (change.before, change.after) = (None, None);
                }
            }
            _ => {}
        }
    }
    history
}

/// Each change, with its resource version and its object.
fn versions(history: &[Change]) -> impl Iterator<Item = (usize, &Change, &Value)> {
    (1..)
        .zip(history)
        .filter_map(|(version, change)| Some((version, change, change.object()?)))
}

pub fn held_throughout(history: &[Change], trouble: Trouble) -> Result<(), String> {
    let mut running: BTreeMap<&str, &Value> = BTreeMap::new();
    let mut have_succeeded = BTreeSet::new();
    let mut have_a_job = BTreeSet::new();
    for (version, change, object) in versions(history) {
        let (name, uid) = (text(object, "/metadata/name"), text(object, "/metadata/uid"));
        let broken = |promise: &str| Err(format!("at version {version}, {name} {promise}"));
        if change.resource == "taskactions" {
            let end = end_of(object);
            if change
                .before
                .as_deref()
                .and_then(end_of)
                .is_some_and(|earlier| Some(earlier) != end)
            {
                return broken("changed its end");
            }
            if !trouble.may_crash && object["status"]["errorState"]["code"] == "WorkloadUnconfirmed" {
                return broken("lost the answer to its create, though every stop was clean");
            }
            if !trouble.has_errors && object["status"]["waiting"]["cause"] == "SystemFailure" {
                let message = &object["status"]["conditions"][0]["message"];
                return broken(&format!("pauses, though the server only throttled: {message}"));
            }
            if end.as_deref() == Some("Completed")
                && object["spec"]["array"].is_null()
                && !have_succeeded.contains(uid)
            {
                return broken("is Completed, though none of its work succeeded");
            }
        } else if change.resource == "pods" || change.resource == JOBS {
            running.remove(uid);
            if object["status"]["phase"] == "Succeeded" {
                have_succeeded.insert(action_of(object));
            }
            if change.before.is_none() {
                if change.resource == JOBS && !have_a_job.insert(action_of(object)) {
                    return broken("is the second job of its action");
                }
                if running
                    .values()
                    .any(|other| action_of(other) == action_of(object))
                {
                    return broken("runs beside other work of its action");
                }
                let others = running.values().filter(|other| key_of(other) == key_of(object));
                let others: Vec<_> = others.map(|other| text(other, "/metadata/name")).collect();
                if LIMITS
                    .iter()
                    .any(|(key, limit)| *key == key_of(object) && others.len() >= *limit)
                {
                    return broken(&format!("exceeds its concurrency limit, beside {others:?}"));
                }
            }
            if change.after.is_some() && can_run(object) {
                running.insert(uid, object);
            }
        }
    }
    Ok(())
}

/// No item runs beside itself or after its success, no array exceeds its parallelism, and none claims a false success.
pub fn held_for_items(history: &[Change]) -> Result<(), String> {
    // By the UID of each child: that of its array, and its index.
    let mut items = BTreeMap::new();
    let mut running = BTreeMap::new();
    let mut have_succeeded = BTreeSet::new();
    for (version, change, object) in versions(history) {
        let uid = text(object, "/metadata/uid");
        let broken = |promise: &str| {
            Err(format!(
                "at version {version}, {} {promise}",
                text(object, "/metadata/name")
            ))
        };
        if let Ok(index) = text(object, "/spec/arrayPart/indexes").parse::<u32>() {
            items.insert(uid, (text(object, "/metadata/ownerReferences/0/uid"), index));
        }
        let claimed: Indexes = text(object, "/status/array/succeededIndexes").parse().unwrap();
        if claimed
            .iter()
            .any(|index| !have_succeeded.contains(&(uid, index)))
        {
            return broken("lists an item that has not succeeded");
        }
        if end_of(object).as_deref() == Some("Completed")
            && object["spec"]["array"]["count"].as_u64() > Some(claimed.len().into())
        {
            return broken("is Completed without all its items");
        }
        let Some(item) = items.get(action_of(object)).filter(|_| change.resource == "pods") else {
            continue;
        };
        running.remove(uid);
        if change.before.is_none()
            && (have_succeeded.contains(item) || running.values().any(|other| other == item))
        {
            return broken("runs an item again");
        }
        if change.before.is_none()
            && running.values().filter(|(array, _)| *array == item.0).count() >= PARALLELISM
        {
            return broken("exceeds its array's parallelism");
        }
        if object["status"]["phase"] == "Succeeded" {
            have_succeeded.insert(*item);
        } else if change.after.is_some() && can_run(object) {
            running.insert(uid, *item);
        }
    }
    Ok(())
}

/// A job's create is announced only with a turn to send it. After a crash or an error, an announcement can outlast its turn.
pub fn held_for_announcements(history: &[Change], trouble: Trouble) -> Result<(), String> {
    if trouble.may_crash || trouble.has_errors {
        return Ok(());
    }
    let (mut announced, mut sent) = (BTreeSet::new(), BTreeSet::new());
    for (version, change, object) in versions(history) {
        let uid = text(object, "/metadata/uid");
        if change.resource == JOBS {
            sent.insert(action_of(object));
        } else if change.after.is_some() && object["status"]["creating"].is_string() {
            announced.insert(uid);
        } else {
            announced.remove(uid);
        }
        if announced.difference(&sent).count() > TURNS {
            return Err(format!(
                "at version {version}, more creates are announced than have a turn"
            ));
        }
    }
    Ok(())
}

pub fn everything_has_ended(api: &FakeApi) -> Result<(), String> {
    let actions = api.list("taskactions").into_iter();
    let mut actions =
        actions.filter(|it| end_of(it).is_none() || it["metadata"]["deletionTimestamp"].is_string());
    let is_left = |work: &Value| can_run(work) || work["metadata"]["finalizers"][0].is_string();
    let left = actions.next().or_else(|| {
        [api.list("pods"), api.list(JOBS)]
            .concat()
            .into_iter()
            .find(|work| is_left(work))
    });
    left.map_or(Ok(()), |it| {
        Err(format!("this has not ended: {} {}", it["metadata"], it["status"]))
    })
}

/// One line for each change that the server saw.
pub fn timeline(api: &FakeApi) -> String {
    let line = |(version, change, object): (usize, &Change, &Value)| {
        let Change { resource, after, .. } = change;
        let facts = [
            "/metadata/name",
            "/metadata/uid",
            "/spec/concurrency/key",
            "/status/admittedUnder",
            "/status/phase",
            "/status/pluginPhase",
            "/status/waiting/cause",
        ];
        let facts = facts.map(|pointer| text(object, pointer)).join(" ");
        let gone = match after {
            None => "is gone",
            Some(it) if it["metadata"]["deletionTimestamp"].is_string() => "is being deleted",
            Some(_) => "",
        };
        format!(
            "{version} {resource} {facts} {} {} {gone}\n",
            action_of(object),
            key_of(object)
        )
    };
    // An Event's name comes from the real clock.
    versions(&api.history())
        .filter(|(_, change, _)| change.resource != "events")
        .map(line)
        .collect()
}
