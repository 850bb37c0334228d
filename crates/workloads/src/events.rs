//! Reads the problems that show only in Events, such as a volume that will not mount.
//!
//! Events are too many to watch. They are listed, with back-off, only for a workload that is slow to start.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use parking_lot::Mutex;
use taskaction_api::Timestamp;
use taskaction_cluster::{Collection, RawObject, describe};
use taskaction_plugin::{TargetClient, fault};
use tokio::time::Instant;

// A tenant can write Events too. These are far above what a kubelet or a controller writes for one object.
const MOST_EVENTS: usize = 200;
const LARGEST_EVENT: usize = 32 << 10;

const FIRST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);

#[derive(Clone, Debug)]
pub struct EventSummary {
    /// The name of the object that it is about.
    pub object: String,
    /// The container that it is about, if it is about one.
    pub container: Option<String>,
    pub reason: String,
    pub message: String,
    pub at: Timestamp,
}

impl EventSummary {
    /// The oldest first. A repeated Event is patched, so its resource version gives that order more
    /// exactly than its time does, which is in whole seconds and from its sender's clock.
    pub fn in_order(mut events: Vec<Event>) -> Vec<Self> {
        events.sort_by_cached_key(|event| {
            event
                .metadata
                .resource_version
                .as_ref()
                .and_then(|it| it.parse::<u128>().ok())
        });
        let summarize = |event: Event| {
            // The path reads `spec.containers{main}`.
            let path = event.involved_object.field_path.unwrap_or_default();
            Some(Self {
                object: event.involved_object.name?,
                container: path.split(['{', '}']).nth(1).map(str::to_owned),
                reason: event.reason?,
                message: event.message?,
                at: event.last_timestamp.or(event.metadata.creation_timestamp)?.0,
            })
        };
        events.into_iter().filter_map(summarize).collect()
    }
}

/// The Events that a field selector matches in one namespace.
pub struct EventQuery<'a> {
    pub client: &'a TargetClient,
    pub namespace: &'a str,
    pub selector: String,
}

impl EventQuery<'_> {
    pub async fn list(&self) -> Result<Vec<EventSummary>, kube::Error> {
        let params = ListParams::default().fields(&self.selector);
        let mut events = VecDeque::new();
        let keep = |event: RawObject| {
            events.extend(
                event
                    .parse::<Event>()
                    .ok()
                    .filter(|_| event.size() <= LARGEST_EVENT),
            );
            events.drain(..events.len().saturating_sub(MOST_EVENTS));
        };
        Collection::of::<Event>(self.client.client.clone())
            .for_each(self.namespace, &params, keep)
            .await?;
        Ok(EventSummary::in_order(events.into()))
    }
}

/// When to list an object's Events next, and what they last said.
#[derive(Clone)]
pub struct EventProbe(Arc<Mutex<Schedule>>);

struct Schedule {
    due: Instant,
    listed_at: Option<Instant>,
    pauses: ExponentialBackoff,
    latest: Option<EventSummary>,
}

impl Default for EventProbe {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE * 2)
            .with_max_delay(LONGEST_PAUSE)
            .without_max_times()
            .build();
        Self(Arc::new(Mutex::new(Schedule {
            due: Instant::now() + FIRST_PAUSE,
            listed_at: None,
            pauses,
            latest: None,
        })))
    }
}

impl EventProbe {
    /// The latest Event that `is_wanted`. The Events are listed first if that is due.
    pub async fn latest(
        &self,
        query: &EventQuery<'_>,
        is_wanted: impl Fn(&EventSummary) -> bool,
    ) -> Option<EventSummary> {
        if self.next_in().is_zero() {
            let listed = query.list().await;
            let mut schedule = self.0.lock();
            let mut pause = schedule.pauses.next().unwrap_or(LONGEST_PAUSE);
            match listed {
                Ok(events) => schedule.latest = events.into_iter().rfind(is_wanted),
                Err(error) => {
                    tracing::warn!(error = describe(&error), "cannot list Events");
                    pause = pause.max(fault(&error).retry_after.unwrap_or_default());
                }
            }
            schedule.due = Instant::now() + pause;
            schedule.listed_at = Some(Instant::now());
        }
        self.0.lock().latest.clone()
    }

    /// Makes the next list due now, unless the last one is younger than `age`.
    pub fn expire_after(&self, age: Duration) {
        let mut schedule = self.0.lock();
        if schedule.listed_at.is_none_or(|at| at.elapsed() >= age) {
            schedule.due = Instant::now();
        }
    }

    /// How long until [`Self::latest`] lists again.
    pub fn next_in(&self) -> Duration {
        self.0.lock().due - Instant::now()
    }
}
