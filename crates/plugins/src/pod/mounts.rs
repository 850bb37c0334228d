//! A volume that will not mount shows only in Events, so they are listed for a Pod that is slow.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use parking_lot::Mutex;
use taskaction_cluster::{Collection, describe};
use taskaction_lifecycle::{Cause, Report, State};
use tokio::time::Instant;

use super::{StartGrace, view::PodView};
use crate::{Site, driver::Sighting};

const FIRST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);

/// When to list a Pod's Events next, and what they last said.
#[derive(Clone)]
pub struct MountProbe(Arc<Mutex<Schedule>>);

struct Schedule {
    due: Instant,
    pause: Duration,
    failure: Option<String>,
}

impl Default for MountProbe {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Schedule {
            due: Instant::now() + FIRST_PAUSE,
            pause: FIRST_PAUSE,
            failure: None,
        })))
    }
}

/// Puts a failed mount, if there is one, in place of a report that the Pod is starting.
pub async fn explain(site: &Site, pod: &Sighting<PodView>, grace: StartGrace, report: &mut Report) {
    let Some(MountProbe(schedule)) = &pod.object.view.mounts else { return };
    if schedule.lock().due <= Instant::now() {
        let listed = last_failure(site, pod).await;
        let mut schedule = schedule.lock();
        match listed {
            Ok(failure) => schedule.failure = failure,
            Err(error) => tracing::warn!(error = describe(&error), "cannot list the Pod's Events"),
        }
        schedule.pause = LONGEST_PAUSE.min(schedule.pause * 2);
        schedule.due = Instant::now() + schedule.pause;
    }
    let schedule = schedule.lock();
    report.recheck_after = report.recheck_after.into_iter().chain([schedule.due - Instant::now()]).min();
    if let Some(message) = schedule.failure.clone() {
        // Any other volume, such as a disk that is still attaching, has until queueTimeout.
        let is_missing =
            [": secret \"", ": configmap \"", "non-existent "].iter().any(|sign| message.contains(sign));
        let grace = if is_missing { grace.missing_config } else { Duration::MAX };
        report.state = State::Blocked { cause: Cause::FAILED_MOUNT, message, grace, retryable: false };
    }
}

async fn last_failure(site: &Site, pod: &Sighting<PodView>) -> Result<Option<String>, kube::Error> {
    let selector = format!("involvedObject.uid={},reason=FailedMount", pod.object.marks.uid);
    let events = Collection::of::<Event>(site.client.clone());
    let events = events.list(&pod.key.namespace, &ListParams::default().fields(&selector)).await?;
    let events = events.iter().filter_map(|event| event.parse::<Event>().ok());
    Ok(events.max_by_key(|event| event.last_timestamp.clone()).and_then(|event| event.message))
}
