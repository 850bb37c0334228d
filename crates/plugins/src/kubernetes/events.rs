//! Reads the problems that show only in Events, such as a volume that will not mount.
//!
//! Events are too many to watch. They are listed, with back-off, only for a workload that is slow to start.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use parking_lot::Mutex;
use taskaction_api::Timestamp;
use taskaction_cluster::{Collection, describe};
use tokio::time::Instant;

use crate::{TargetClient, kind::EventSource};

const FIRST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);

/// When to list an object's Events next, and what they last said.
#[derive(Clone)]
pub struct EventProbe(Arc<Mutex<Schedule>>);

struct Schedule {
    due: Instant,
    pauses: ExponentialBackoff,
    latest: Option<(Timestamp, String)>,
}

impl Default for EventProbe {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE * 2)
            .with_max_delay(LONGEST_PAUSE)
            .without_max_times()
            .build();
        Self(Arc::new(Mutex::new(Schedule { due: Instant::now() + FIRST_PAUSE, pauses, latest: None })))
    }
}

impl EventProbe {
    /// The time and the message of the latest matching Event about the object with this UID.
    pub async fn latest(
        &self,
        client: &TargetClient,
        namespace: &str,
        uid: &str,
        source: &EventSource,
    ) -> Option<(Timestamp, String)> {
        if self.next_in().is_zero() {
            let selector = match &source.children {
                Some((kind, _)) => format!("involvedObject.kind={kind},reason={}", source.reason),
                None => format!("involvedObject.uid={uid},reason={}", source.reason),
            };
            let listed = Collection::of::<Event>(client.client.clone())
                .list(namespace, &ListParams::default().fields(&selector))
                .await;
            let mut schedule = self.0.lock();
            match listed {
                Ok(events) => {
                    let events = events.iter().filter_map(|event| event.parse::<Event>().ok());
                    schedule.latest = events.filter(|event| is_from(source, event)).filter_map(dated).max();
                }
                Err(error) => tracing::warn!(error = describe(&error), "cannot list Events"),
            }
            schedule.due = Instant::now() + schedule.pauses.next().unwrap_or(LONGEST_PAUSE);
        }
        self.0.lock().latest.clone()
    }

    /// How long until [`Self::latest`] lists again.
    pub fn next_in(&self) -> Duration {
        self.0.lock().due - Instant::now()
    }
}

fn is_from(source: &EventSource, event: &Event) -> bool {
    let name = event.involved_object.name.as_deref().unwrap_or_default();
    source
        .children
        .as_ref()
        .is_none_or(|(_, prefixes)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

fn dated(event: Event) -> Option<(Timestamp, String)> {
    Some((event.last_timestamp.or(event.metadata.creation_timestamp)?.0, event.message?))
}
