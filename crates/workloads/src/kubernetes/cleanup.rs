//! Stops objects, deletes them, and removes our finalizer from them.

use std::sync::Arc;

use serde_json::{Value, json};
use taskaction_cluster::{Cached, Key, RawObject};
use taskaction_lifecycle::{
    DeletionPolicy, Fault, Origin, Pod, Run, Workload,
    admission::LiveWork,
    stop::{PATIENCE, StopProgress},
};
use taskaction_plugin::fault;
use tokio::time::Instant;

use super::{
    driver::Driver,
    drivers::Drivers,
    entry::{Entry, View},
    members::Members,
};
use crate::{
    kinds,
    ownership::{Role, STOPPING_ANNOTATION, SUSPENDED_ANNOTATION},
    pod::PodView,
};

/// The objects on one target that were created for an action of this name.
pub fn workloads(drivers: &Drivers, action: &Key) -> Vec<Workload> {
    let describe = |(key, entry): (Key, Arc<Entry>)| {
        let ownership = &entry.ownership;
        let owner = ownership.owner.as_ref()?;
        let origin = match owner.role {
            Role::Workload(policy) => Origin::Launched {
                action_uid: owner.uid.clone(),
                deletion_policy: if ownership.is_deleting {
                    DeletionPolicy::Collected
                } else {
                    policy
                },
            },
            Role::Copy if !ownership.finalizers.is_empty() => Origin::Copied,
            Role::Copy | Role::Member(_) => return None,
        };
        let as_pod = |(name, uid, pod): (&str, &str, &PodView)| Pod {
            key: Key::new(&key.namespace, name),
            uid: uid.to_owned(),
            stopped: pod.stopped,
            is_ready: pod.is_ready,
            is_deleting: pod.is_deleting(),
            containers: pod.containers.clone(),
        };
        let members = entry
            .as_object()
            .map(|object| Members::cached(drivers, action, &key.name, &owner.uid).without_copies(object));
        let itself = entry
            .as_pod()
            .map(|pod| (key.name.as_str(), ownership.uid.as_str(), pod));
        let views: Vec<_> = members.iter().flat_map(Members::iter).chain(itself).collect();
        let holds_claims = !ownership.is_deleting && views.iter().any(|(.., pod)| pod.has_ephemeral_volumes);
        let pods = views.into_iter().map(as_pod).collect();
        let progress = progress(drivers, &key, &entry);
        Some(Workload {
            uid: ownership.uid.clone(),
            origin,
            run: Run {
                name: key.name.to_string(),
                target: drivers.client.target.name.clone(),
                ..ownership.run()
            },
            stopped: progress == StopProgress::Stopped,
            needs_abort: progress.needs_request(),
            abort_again_at: patience_ends(&entry).map(Instant::into_std),
            needs_finalize: !ownership.finalizers.is_empty(),
            is_suspended: entry.as_object().is_some_and(|object| object.is_suspended_by_us),
            holds_claims,
            pods,
            status_fields: entry
                .as_object()
                .map(|object| object.status_fields.to_vec())
                .unwrap_or_default(),
            key,
        })
    };
    drivers
        .all()
        .iter()
        .flat_map(|driver| driver.cache.owned_by(action))
        .filter_map(describe)
        .collect()
}

/// What can still run on one target, of the work that was launched under a concurrency key.
pub fn live_work(drivers: &Drivers, action: &Key) -> Vec<LiveWork> {
    let mut entries: Vec<_> = drivers
        .all()
        .iter()
        .flat_map(|driver| driver.cache.owned_by(action))
        .collect();
    let has_owner = entries
        .iter()
        .any(|(_, it)| matches!(&it.view, View::Object(object) if object.owns_its_pods));
    entries.retain(|(key, entry)| {
        entry.ownership.concurrency_key.is_some()
            && match entry.ownership.role() {
                // Its Pods count by themselves until they have stopped.
                Some(Role::Workload(_)) if entry.as_object().is_some_and(|it| it.is_suspended_by_us) => false,
                Some(Role::Workload(_)) => progress(drivers, key, entry) != StopProgress::Stopped,
                // Member Pods can outlast their workload.
                Some(Role::Member(_)) => {
                    entry.as_pod().is_some_and(|pod| !pod.stopped)
                        && (entry.ownership.has_owner_reference || !has_owner)
                }
                Some(Role::Copy) | None => false,
            }
    });
    let describe = |(key, entry): (Key, Arc<Entry>)| {
        Some(LiveWork {
            action_uid: entry.ownership.owner.as_ref()?.uid.clone(),
            concurrency_key: entry.ownership.concurrency_key.as_deref().map(str::to_owned),
            unseen_for: drivers
                .pods
                .cache
                .watch_error_in(&key.namespace)
                .map(|error| error.lasted),
        })
    };
    entries.into_iter().filter_map(describe).collect()
}

fn progress(drivers: &Drivers, key: &Key, entry: &Entry) -> StopProgress {
    let is_overdue = patience_ends(entry).map(|end| end <= Instant::now());
    match &entry.view {
        View::Pod(pod) if pod.stopped => StopProgress::Stopped,
        View::Pod(_) if entry.ownership.is_deleting => StopProgress::Stopping { is_overdue: false },
        View::Pod(pod) => is_overdue.map_or(
            StopProgress::Live {
                can_ask: pod.has_logs,
            },
            |is_overdue| StopProgress::Stopping { is_overdue },
        ),
        View::Object(object) => {
            let members = entry
                .owner()
                .map(|action| Members::of(drivers, action, &key.name, object))
                .unwrap_or_default();
            match is_overdue {
                _ if object.creates_no_pods() && members.all_stopped() => StopProgress::Stopped,
                // Until its rules have been evaluated, it may be a finished one that is kept for its logs.
                _ if object.is_deleted_by_us || !object.is_evaluated() => {
                    StopProgress::Stopping { is_overdue: false }
                }
                // Pods that are terminating get their whole grace period.
                Some(is_overdue) => StopProgress::Stopping {
                    is_overdue: is_overdue && !members.are_terminating(),
                },
                None => {
                    let keeps_a_log = members.iter().any(|(.., pod)| pod.stopped && pod.has_logs);
                    StopProgress::Live {
                        can_ask: object.can_stop_gently && keeps_a_log,
                    }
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

/// Takes the next step to stop a workload. If the gentle way is refused, it is deleted at once.
pub async fn stop(drivers: &Drivers, driver: &Driver, workload: &Workload) -> Result<(), Fault> {
    // The watch may be late, and a request to stop work that has just ended would make that end look like our doing.
    store(driver, workload, driver.objects.get(&workload.key).await)?;
    let current = driver.cache.get(&workload.key).map(|found| found.value);
    let Some(entry) = current.filter(|entry| entry.ownership.uid == workload.uid) else {
        return Ok(());
    };
    let progress = progress(drivers, &workload.key, &entry);
    if !progress.needs_request() {
        return Ok(());
    }
    if progress == (StopProgress::Live { can_ask: true })
        && kinds::find(&driver.resource.group, &driver.resource.kind).stops_by_deadline
    {
        let operations =
            vec![json!({"op": "add", "path": "/spec/activeDeadlineSeconds", "value": kinds::STOP_DEADLINE})];
        match driver
            .objects
            .patch(&workload.key, &workload.uid, operations)
            .await
        {
            Err(kube::Error::Api(refusal)) if !matches!(refusal.code, 429 | 502..) => {
                tracing::info!(
                    why = refusal.message,
                    "deleting the workload, because it cannot be patched to stop"
                );
            }
            answer => {
                store(driver, workload, answer)?;
                // A mutating webhook may have undone the patch.
                if driver
                    .cache
                    .get(&workload.key)
                    .is_none_or(|now| patience_ends(&now.value).is_some())
                {
                    return Ok(());
                }
            }
        }
    }
    delete(driver, workload).await?;
    if entry.as_pod().is_some() {
        return Ok(());
    }
    patch(driver, workload, vec![annotation(STOPPING_ANNOTATION, "true")]).await
}

pub async fn set_suspended(driver: &Driver, workload: &Workload, is_suspended: bool) -> Result<(), Fault> {
    let path = kinds::find(&driver.resource.group, &driver.resource.kind).suspend;
    let field = json!({"op": "add", "path": path, "value": is_suspended});
    patch(
        driver,
        workload,
        vec![field, annotation(SUSPENDED_ANNOTATION, &is_suspended.to_string())],
    )
    .await
}

fn annotation(key: &str, value: &str) -> Value {
    json!({"op": "add", "path": format!("/metadata/annotations/{}", key.replace('/', "~1")), "value": value})
}

async fn patch(driver: &Driver, workload: &Workload, operations: Vec<Value>) -> Result<(), Fault> {
    store(
        driver,
        workload,
        driver
            .objects
            .patch(&workload.key, &workload.uid, operations)
            .await,
    )
}

/// An object other than a Pod is deleted in the foreground, so that it stays until its Pods are gone.
pub async fn delete(driver: &Driver, workload: &Workload) -> Result<(), Fault> {
    let is_pod = driver
        .cache
        .get(&workload.key)
        .is_some_and(|found| found.value.as_pod().is_some());
    let propagation = if is_pod { "Background" } else { "Foreground" };
    store(
        driver,
        workload,
        driver
            .objects
            .delete(&workload.key, &workload.uid, propagation)
            .await,
    )
}

/// Removes our finalizers, and leaves those of others. A Pod of ours that has stopped also loses its
/// `managedFields`, unless someone may still need them.
pub async fn release(driver: &Driver, workload: &Workload) -> Result<(), Fault> {
    let is_released = |entry: &Entry| entry.ownership.finalizers.is_empty();
    let Some(found) = driver
        .cache
        .get(&workload.key)
        .filter(|found| !is_released(&found.value))
    else {
        return Ok(());
    };
    let ownership = &found.value.ownership;
    let Workload { key, uid, .. } = workload;
    let names: Vec<_> = ownership.finalizers.iter().map(|(_, name)| *name).collect();
    let is_ours_alone = matches!(ownership.role(), Some(Role::Workload(_))) && !ownership.is_shared;
    let answer = match found.value.as_pod() {
        Some(pod) if pod.stopped && is_ours_alone => {
            driver
                .objects
                .remove_finalizers_and_managed_fields(key, uid, &names)
                .await
        }
        Some(_) => driver.objects.remove_finalizers(key, uid, &names).await,
        None => {
            driver
                .objects
                .remove_finalizers_at(key, uid, &ownership.finalizers)
                .await
        }
    };
    let released = store(driver, workload, answer);
    // The patch may have failed only because our copy was stale.
    if released.is_err()
        && driver
            .read(&workload.key)
            .await?
            .is_none_or(|live| is_released(&live))
    {
        return Ok(());
    }
    released
}

/// Puts the response to a request into the cache.
fn store(
    driver: &Driver,
    workload: &Workload,
    answer: Result<Option<RawObject>, kube::Error>,
) -> Result<(), Fault> {
    match answer.map_err(|error| fault(&error))? {
        Some(object) => drop(driver.cache.update(&object)),
        None => driver.cache.forget(&workload.key, &workload.uid),
    }
    Ok(())
}
