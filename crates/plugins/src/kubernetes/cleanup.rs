//! Stops objects, deletes them, and removes our finalizer from them.

use std::time::Duration;

use serde_json::{Value, json};
use taskaction_cluster::{Cached, Key, RawObject};
use taskaction_lifecycle::{
    DeletionPolicy, Fault, Run, Stage,
    stop::{PATIENCE, StopProgress, StopStep},
};
use tokio::time::Instant;

use super::{
    driver::Driver,
    drivers::Drivers,
    entry::{Entry, View},
    members::Members,
};
use crate::{Workload, fault, kinds, ownership::Role, resource::STOPPING_ANNOTATION};

/// The driver's objects that were created for an action of this name.
pub fn workloads(drivers: &Drivers, driver: &Driver, action: &Key) -> Vec<Workload> {
    let describe = |(key, entry): (Key, std::sync::Arc<Entry>)| {
        let (ownership, owner) = (&entry.ownership, entry.ownership.owner.as_ref()?);
        let (action_uid, policy) = match owner.role {
            Role::Workload(policy) => (owner.uid.clone(), policy),
            // No action has an empty UID, so this makes the controller release it and do nothing else.
            Role::Copy if !ownership.finalizers.is_empty() => (String::new(), DeletionPolicy::Disowned),
            Role::Copy | Role::Member(_) => return None,
        };
        let (name, target) = (key.name.to_string(), driver.client.target.name.clone());
        let progress = progress(drivers, &key, &entry);
        Some(Workload {
            uid: ownership.uid.clone(),
            action_uid,
            run: Run {
                attempt: ownership.attempt,
                launch: ownership.launch,
                name,
                target,
                stage: Stage::Launched,
                ..Run::default()
            },
            stopped: progress == StopProgress::Stopped,
            containers: entry.as_pod().map(|pod| pod.containers.clone()).unwrap_or_default(),
            needs_abort: progress.next_step().is_some(),
            needs_finalize: !ownership.finalizers.is_empty(),
            deletion_policy: if ownership.is_deleting { DeletionPolicy::Collected } else { policy },
            key,
        })
    };
    driver.cache.owned_by(action).into_iter().filter_map(describe).collect()
}

fn progress(drivers: &Drivers, key: &Key, entry: &Entry) -> StopProgress {
    let is_overdue = patience_ends(entry).map(|end| end <= Instant::now());
    match &entry.view {
        View::Pod(pod) if pod.stopped => StopProgress::Stopped,
        View::Pod(_) if entry.ownership.is_deleting => StopProgress::Deleting,
        View::Pod(pod) => is_overdue.map_or(StopProgress::Live { can_ask: pod.has_logs }, |is_overdue| {
            StopProgress::Asked { is_overdue }
        }),
        View::Object(object) => {
            let members = entry
                .owner()
                .map(|action| Members::of(drivers, action, &key.name, object))
                .unwrap_or_default();
            match is_overdue {
                _ if object.creates_no_pods() && members.all_stopped() => StopProgress::Stopped,
                // Until its rules have been evaluated, it may be a finished one that is kept for its logs.
                _ if object.is_deleted_by_us || !object.is_evaluated() => StopProgress::Deleting,
                // Pods that are terminating get their whole grace period.
                Some(is_overdue) => {
                    StopProgress::Asked { is_overdue: is_overdue && !members.are_terminating() }
                }
                None => {
                    let keeps_a_log = members.iter().any(|(.., pod)| pod.stopped && pod.has_logs);
                    StopProgress::Live { can_ask: object.can_stop_gently && keeps_a_log }
                }
            }
        }
        View::Unused => StopProgress::Stopped,
    }
}

/// For an object that is stopping by itself: when we stop waiting and delete it.
fn patience_ends(entry: &Entry) -> Option<Instant> {
    match &entry.view {
        View::Pod(pod) => pod.stops_by,
        View::Object(object) => object.stopping_since(),
        View::Unused => None,
    }
    .map(|start| start + PATIENCE)
}

pub fn patience_left(entry: &Entry) -> Option<Duration> {
    patience_ends(entry)?.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
}

/// Takes the next step to stop a workload. If the gentle way is refused, it is deleted at once.
pub async fn stop(drivers: &Drivers, driver: &Driver, workload: &Workload) -> Result<(), Fault> {
    let Some(found) = driver.cache.get(&workload.key) else { return Ok(()) };
    let Some(step) = progress(drivers, &workload.key, &found.value).next_step() else { return Ok(()) };
    let gentle_stop = kinds::find(&driver.resource.group, &driver.resource.kind).gentle_stop();
    if let (StopStep::Ask, Some((path, value))) = (step, gentle_stop) {
        let operations = vec![json!({"op": "add", "path": path, "value": value})];
        match driver.objects.patch(&workload.key, &workload.uid, operations).await {
            Err(kube::Error::Api(refusal)) if !matches!(refusal.code, 429 | 502..) => {
                tracing::info!(
                    why = refusal.message,
                    "deleting the workload, because it cannot be patched to stop"
                );
            }
            answer => {
                store(driver, workload, answer)?;
                // A mutating webhook may have undone the patch.
                if driver.cache.get(&workload.key).is_none_or(|now| patience_ends(&now.value).is_some()) {
                    return Ok(());
                }
            }
        }
    }
    delete(driver, workload).await?;
    if found.value.as_pod().is_some() {
        return Ok(());
    }
    let path = format!("/metadata/annotations/{}", STOPPING_ANNOTATION.replace('/', "~1"));
    patch(driver, workload, vec![json!({"op": "add", "path": path, "value": "true"})]).await
}

/// An object other than a Pod is deleted in the foreground, so that it stays until its Pods are gone.
pub async fn delete(driver: &Driver, workload: &Workload) -> Result<(), Fault> {
    let is_pod = driver.cache.get(&workload.key).is_some_and(|found| found.value.as_pod().is_some());
    let propagation = if is_pod { "Background" } else { "Foreground" };
    store(driver, workload, driver.objects.delete(&workload.key, &workload.uid, propagation).await)
}

/// Removes our finalizers, and leaves those of others. A Pod of ours that has stopped also loses its
/// `managedFields`, unless someone may still need them.
pub async fn release(driver: &Driver, workload: &Workload) -> Result<(), Fault> {
    let is_released = |entry: &Entry| entry.ownership.finalizers.is_empty();
    let Some(found) = driver.cache.get(&workload.key).filter(|found| !is_released(&found.value)) else {
        return Ok(());
    };
    let (ownership, Workload { key, uid, .. }) = (&found.value.ownership, workload);
    let names: Vec<_> = ownership.finalizers.iter().map(|(_, name)| *name).collect();
    let is_ours_alone = matches!(ownership.role(), Some(Role::Workload(_))) && !ownership.is_shared;
    let answer = match found.value.as_pod() {
        Some(pod) if pod.stopped && is_ours_alone => {
            driver.objects.remove_finalizers_and_managed_fields(key, uid, &names).await
        }
        Some(_) => driver.objects.remove_finalizers(key, uid, &names).await,
        None => driver.objects.remove_finalizers_at(key, uid, &ownership.finalizers).await,
    };
    let released = store(driver, workload, answer);
    // The patch may have failed only because our copy was stale.
    if released.is_err() && driver.read(&workload.key).await?.is_none_or(|live| is_released(&live)) {
        return Ok(());
    }
    released
}

async fn patch(driver: &Driver, workload: &Workload, operations: Vec<Value>) -> Result<(), Fault> {
    store(driver, workload, driver.objects.patch(&workload.key, &workload.uid, operations).await)
}

/// Puts the response to a write into the cache.
fn store(
    driver: &Driver,
    workload: &Workload,
    answer: Result<Option<RawObject>, kube::Error>,
) -> Result<(), Fault> {
    match answer.map_err(|error| fault(&error))? {
        Some(object) => driver.cache.update(&object),
        None => driver.cache.forget(&workload.key, &workload.uid),
    }
    Ok(())
}
