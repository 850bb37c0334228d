//! Some trouble shows only in Events, so they are listed, with back-off, for an object that is slow.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use parking_lot::Mutex;
use taskaction_api::Timestamp;
use taskaction_cluster::{Collection, describe};
use taskaction_lifecycle::Report;
use tokio::time::Instant;

use super::Sighting;
use crate::Site;

const FIRST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);

/// When to list an object's Events next, and what they last said.
#[derive(Clone)]
pub struct EventProbe(Arc<Mutex<Schedule>>);

struct Schedule {
    due: Instant,
    pause: Duration,
    latest: Option<(Timestamp, String)>,
}

impl Default for EventProbe {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Schedule {
            due: Instant::now() + FIRST_PAUSE,
            pause: FIRST_PAUSE,
            latest: None,
        })))
    }
}

impl EventProbe {
    /// The time and message of the latest Event with this reason. `report` learns when to ask again.
    pub async fn latest<V>(
        &self,
        site: &Site,
        about: &Sighting<V>,
        reason: &str,
        report: &mut Report,
    ) -> Option<(Timestamp, String)> {
        if self.0.lock().due <= Instant::now() {
            let selector = format!("involvedObject.uid={},reason={reason}", about.object.marks.uid);
            let listed = Collection::of::<Event>(site.client.clone())
                .list(&about.key.namespace, &ListParams::default().fields(&selector))
                .await;
            let mut schedule = self.0.lock();
            match listed {
                Ok(events) => {
                    schedule.latest = events.iter().filter_map(|event| dated(event.parse().ok()?)).max();
                }
                Err(error) => tracing::warn!(error = describe(&error), "cannot list Events"),
            }
            schedule.pause = LONGEST_PAUSE.min(schedule.pause * 2);
            schedule.due = Instant::now() + schedule.pause;
        }
        let schedule = self.0.lock();
        report.recheck_after = report.recheck_after.into_iter().chain([schedule.due - Instant::now()]).min();
        schedule.latest.clone()
    }
}

fn dated(event: Event) -> Option<(Timestamp, String)> {
    Some((event.last_timestamp.or(event.metadata.creation_timestamp)?.0, event.message?))
}
