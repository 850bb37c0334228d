//! The gauges, which are counted from the caches at each scrape.

use std::collections::BTreeMap;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use smol_str::SmolStr;
use taskaction_api::{Phase, Timestamp};
use taskaction_cluster::{Key, WatchError};
use taskaction_lifecycle::{Cause, CauseClass, Policy};

use super::{By, Metrics, add, namespaces};
use crate::action::Stored;

/// The state of all actions at one scrape.
#[derive(Default)]
pub struct StateMetrics {
    active: BTreeMap<&'static str, i64>,
    /// By cause.
    waiting: BTreeMap<&'static str, Waiters>,
    /// By namespace, and by what `kubectl get` shows as the status.
    active_in: BTreeMap<(SmolStr, &'static str), i64>,
    /// By namespace and cause.
    waiting_in: BTreeMap<(SmolStr, &'static str), Waiters>,
    /// Each target's name, and the kind of its watch error, which is empty if it has none.
    targets: Vec<(String, String)>,
    near_limit: i64,
    degraded: i64,
    undecodable: i64,
    queue_depth: i64,
}

#[derive(Default)]
struct Waiters {
    count: i64,
    longest_seconds: i64,
}

impl StateMetrics {
    pub fn collect<'a>(
        actions: impl Iterator<Item = (&'a Key, &'a Stored)>,
        metrics: &Metrics,
        policy: &Policy,
        queue_depth: usize,
    ) -> Self {
        let mut state = Self {
            active: Phase::ACTIVE.map(|phase| (phase.as_str(), 0)).into(),
            waiting: Cause::all_in(CauseClass::Wait)
                .map(|cause| (cause.name(), Waiters::default()))
                .collect(),
            queue_depth: queue_depth.try_into().unwrap_or(i64::MAX),
            ..Self::default()
        };
        let now = Timestamp::now();
        for (key, action) in actions {
            let Some(status) = &action.summary else {
                state.undecodable += 1;
                continue;
            };
            let Some(phase) = status.phase else { continue };
            *state.active.entry(phase.as_str()).or_default() += 1;
            let namespace = metrics.namespaces.label_for(&key.namespace);
            *state.active_in.entry((namespace.clone(), phase.reason())).or_default() += 1;
            state.near_limit += i64::from(status.system_failures >= policy.max_system_failures.max(1));
            state.degraded += i64::from(status.is_degraded);
            if let Some((cause, since)) = status.waiting {
                for waiters in [
                    state.waiting.entry(cause.name()).or_default(),
                    state.waiting_in.entry((namespace, cause.name())).or_default(),
                ] {
                    waiters.count += 1;
                    waiters.longest_seconds =
                        now.duration_since(since).as_secs().max(waiters.longest_seconds);
                }
            }
        }
        state
    }

    pub fn add_target(&mut self, name: &str, error: Option<&WatchError>) {
        self.targets.push((name.to_owned(), error.map(|it| format!("{:?}", it.kind)).unwrap_or_default()));
    }

    pub(super) fn register(&self, r: &mut Registry) {
        let up: Family<[(&str, String); 2], Gauge> =
            add(r, "target_up", "Whether a target can be watched, and if not, why");
        for (target, reason) in &self.targets {
            up.get_or_create(&[("target", target.clone()), ("reason", reason.clone())])
                .set(reason.is_empty().into());
        }
        let active: By<1, Gauge> = add(r, "active", "Actions that have not ended");
        for (phase, count) in &self.active {
            active.get_or_create(&[("phase", phase)]).set(*count);
        }
        let waiting: By<1, Gauge> = add(r, "waiting", "Actions that something keeps from running");
        let oldest: By<1, Gauge> = add(r, "oldest_wait_seconds", "The longest current wait");
        for (cause, waiters) in &self.waiting {
            waiting.get_or_create(&[("cause", cause)]).set(waiters.count);
            oldest.get_or_create(&[("cause", cause)]).set(waiters.longest_seconds);
        }
        self.register_by_namespace(r);
        add::<Gauge>(r, "near_failure_limit", "Actions one system failure from the limit")
            .set(self.near_limit);
        add::<Gauge>(r, "degraded", "Actions whose workload cannot be read").set(self.degraded);
        add::<Gauge>(r, "undecodable", "Actions whose status cannot be decoded").set(self.undecodable);
        add::<Gauge>(r, "queue_depth", "Actions that wait for a reconcile").set(self.queue_depth);
    }

    fn register_by_namespace(&self, r: &mut Registry) {
        type Gauges = Family<[(&'static str, String); 2], Gauge>;
        let labels = |namespace: &SmolStr, name, value: &str| {
            [(namespaces::LABEL, namespace.to_string()), (name, value.to_owned())]
        };
        let active: Gauges = add(r, "namespace_active", "Actions that have not ended, by namespace");
        for ((namespace, status), count) in &self.active_in {
            active.get_or_create(&labels(namespace, "status", status)).set(*count);
        }
        let waiting: Gauges = add(r, "namespace_waiting", "Actions that wait, by namespace");
        let oldest: Gauges =
            add(r, "namespace_oldest_wait_seconds", "The longest current wait, by namespace");
        for ((namespace, cause), waiters) in &self.waiting_in {
            let labels = labels(namespace, "cause", cause);
            waiting.get_or_create(&labels).set(waiters.count);
            oldest.get_or_create(&labels).set(waiters.longest_seconds);
        }
    }
}
