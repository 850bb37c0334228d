//! Reads the problems that show only in Events, such as a volume that will not mount.
//!
//! Events are too many to watch. They are listed, with back-off, only for a workload that is slow to start,
//! and once for an end that they may explain.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use parking_lot::Mutex;
use taskaction_api::Timestamp;
use taskaction_cluster::{Collection, RawObject, describe};
use taskaction_lifecycle::{Cause, Fault};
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
    pub object_uid: String,
    /// The container that it is about, if it is about one.
    pub container: Option<String>,
    pub reason: String,
    pub message: String,
    pub at: Timestamp,
    version: Option<u128>,
}

impl EventSummary {
    /// The oldest first. A repeated Event is patched, so its resource version gives that order more
    /// exactly than its time does, which is in whole seconds and from its sender's clock.
    pub fn in_order(mut events: Vec<Self>) -> Vec<Self> {
        events.sort_by_key(|event| event.version);
        events
    }

    pub fn of(event: Event) -> Option<Self> {
        // The path reads `spec.containers{main}`.
        let path = event.involved_object.field_path.unwrap_or_default();
        // The newer of the two Event APIs counts repeats in a series.
        let repeated_at = event
            .series
            .and_then(|series| series.last_observed_time)
            .map(|time| time.0);
        Some(Self {
            object: event.involved_object.name?,
            object_uid: event.involved_object.uid.unwrap_or_default(),
            container: path.split(['{', '}']).nth(1).map(str::to_owned),
            reason: event.reason?,
            message: event.message?,
            at: repeated_at.or(event
                .last_timestamp
                .or(event.metadata.creation_timestamp)
                .map(|time| time.0))?,
            version: event.metadata.resource_version.and_then(|it| it.parse().ok()),
        })
    }
}

/// The Events that a field selector matches in one namespace.
pub struct EventQuery<'a> {
    pub client: &'a TargetClient,
    pub namespace: &'a str,
    pub selector: String,
}

impl EventQuery<'_> {
    /// The latest that are wanted. Others are dropped as they arrive, so that they cannot crowd these out.
    pub async fn list(
        &self,
        is_wanted: impl Fn(&EventSummary) -> bool,
    ) -> Result<Vec<EventSummary>, kube::Error> {
        let params = ListParams::default().fields(&self.selector);
        let mut events = VecDeque::new();
        let keep = |event: RawObject| {
            let parsed = event
                .parse::<Event>()
                .ok()
                .filter(|_| event.size() <= LARGEST_EVENT);
            events.extend(parsed.and_then(EventSummary::of).filter(&is_wanted));
            events.drain(..events.len().saturating_sub(MOST_EVENTS));
        };
        Collection::of::<Event>(self.client.client.clone())
            .for_each(self.namespace, &params, keep)
            .await?;
        Ok(EventSummary::in_order(events.into()))
    }

    /// For Events that may correct an outcome. Without the permission to list them, that stands as it is.
    pub async fn evidence(
        &self,
        is_wanted: impl Fn(&EventSummary) -> bool,
    ) -> Result<Vec<EventSummary>, Fault> {
        match self.list(is_wanted).await.map_err(|error| fault(&error)) {
            Err(refusal) if refusal.cause == Cause::RBAC => {
                tracing::warn!(error = refusal.message, "cannot list Events");
                Ok(Vec::new())
            }
            listed => listed,
        }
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
            let listed = query.list(is_wanted).await;
            let mut schedule = self.0.lock();
            let mut pause = schedule.pauses.next().unwrap_or(LONGEST_PAUSE);
            match listed {
                Ok(mut events) => schedule.latest = events.pop(),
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
