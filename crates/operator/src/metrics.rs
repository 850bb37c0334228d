//! Prometheus metrics. Labels are fixed words or the names of targets, never of objects.

use std::collections::BTreeMap;

use prometheus_client::{
    encoding::text::{encode_eof, encode_registry},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use taskaction_api::{Phase, Timestamp, condition};
use taskaction_cluster::{RequestMetrics, Trouble};
use taskaction_lifecycle::{Cause, Policy};

use crate::action::Action;

const PREFIX: &str = "taskaction";

type By<const LABELS: usize, M> = Family<[(&'static str, &'static str); LABELS], M>;

pub struct Metrics {
    registry: Registry,
    pub finished: By<2, Counter>,
    pub denials: By<1, Counter>,
    pub system_failures: By<2, Counter>,
    pub failovers: Family<[(&'static str, String); 2], Counter>,
    pub counter_resets: Counter,
    pub retries: By<1, Counter>,
    pub cleanup_failures: By<1, Counter>,
    pub start_seconds: Histogram,
    pub reconcile_seconds: Histogram,
    pub reconcile_errors: Counter,
    pub events_dropped: Counter,
    pub requests: RequestMetrics,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let r = &mut registry;
        let seconds = |first, count| Histogram::new(exponential_buckets(first, 4.0, count));
        let metrics = Self {
            finished: add(r, "finished", "Actions that ended"),
            denials: add(r, "admission_denials", "Actions that ended in a denial, by gate"),
            system_failures: add(r, "system_failures", "System failures counted against actions"),
            failovers: add(r, "failovers", "Times that a target gave way to the next"),
            counter_resets: add(r, "system_failure_resets", "Streaks of system failures that ended well"),
            retries: add(r, "retries", "Attempts that failed and were retried"),
            cleanup_failures: add(r, "cleanup_failures", "Failed tries to stop or release a workload"),
            start_seconds: register(r, "start_seconds", "Time from queued to running", seconds(0.25, 10)),
            reconcile_seconds: register(r, "reconcile_seconds", "Time of one reconcile", seconds(0.001, 9)),
            reconcile_errors: add(r, "reconcile_errors", "Reconciles that failed and will be repeated"),
            events_dropped: add(r, "events_dropped", "Kubernetes Events that were not recorded"),
            requests: add(r, "api_requests", "Requests to API servers"),
            registry,
        };
        // Prometheus sees no increase in a series that first appears with its count.
        for gate in Cause::GATES {
            drop(metrics.denials.get_or_create(&[("cause", gate.0)]));
        }
        for (plugin, fault) in ["pod", "flyte", "resource"]
            .into_iter()
            .flat_map(|plugin| Cause::FAULTS.map(|fault| (plugin, fault)))
        {
            drop(metrics.system_failures.get_or_create(&[("plugin", plugin), ("cause", fault.0)]));
        }
        drop(metrics.finished.get_or_create(&[("outcome", "succeeded"), ("code", "")]));
        metrics
    }

    /// Only the leader has a census, so that replicas do not count an action twice.
    pub fn encode(&self, census: Option<&Census>) -> String {
        let mut gauges = Registry::with_prefix(PREFIX);
        add::<Gauge>(&mut gauges, "leader", "Whether this replica does the work")
            .set(census.is_some().into());
        if let Some(census) = census {
            census.register(&mut gauges);
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode_registry(&mut text, &self.registry)
            .and(encode_registry(&mut text, &gauges))
            .and(encode_eof(&mut text));
        text
    }
}

/// The state of all actions at one scrape.
#[derive(Default)]
pub struct Census {
    active: BTreeMap<&'static str, i64>,
    /// By cause: how many wait, and the longest wait in seconds.
    waiting: BTreeMap<&'static str, (i64, i64)>,
    /// Each target's name, and the kind of its trouble or nothing.
    targets: Vec<(String, String)>,
    near_limit: i64,
    degraded: i64,
    undecodable: i64,
    queue_depth: i64,
}

impl Census {
    pub fn take<'a>(actions: impl Iterator<Item = &'a Action>, policy: &Policy, queue_depth: usize) -> Self {
        let mut census = Self {
            active: Phase::ACTIVE.map(|phase| (phase.as_str(), 0)).into(),
            waiting: Cause::WAITS.map(|cause| (cause.0, (0, 0))).into(),
            queue_depth: queue_depth.try_into().unwrap_or(i64::MAX),
            ..Self::default()
        };
        let now = Timestamp::now();
        for action in actions {
            let Ok(status) = &action.status else {
                census.undecodable += 1;
                continue;
            };
            let Some(phase) = status.active_phase() else { continue };
            *census.active.entry(phase.as_str()).or_default() += 1;
            census.near_limit += i64::from(status.system_failures >= policy.max_system_failures.max(1));
            census.degraded += i64::from(status.holds(condition::DEGRADED).is_some());
            if let Some(waiting) = &status.waiting {
                let (count, longest) = census.waiting.entry(Cause::named(&waiting.cause).0).or_default();
                *count += 1;
                *longest = now.duration_since(waiting.since.0).as_secs().max(*longest);
            }
        }
        census
    }

    pub fn note_target(&mut self, name: &str, trouble: Option<&Trouble>) {
        self.targets.push((name.to_owned(), trouble.map(|it| format!("{:?}", it.kind)).unwrap_or_default()));
    }

    fn register(&self, r: &mut Registry) {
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
        for (cause, (count, longest)) in &self.waiting {
            waiting.get_or_create(&[("cause", cause)]).set(*count);
            oldest.get_or_create(&[("cause", cause)]).set(*longest);
        }
        add::<Gauge>(r, "near_failure_limit", "Actions one system failure from the limit")
            .set(self.near_limit);
        add::<Gauge>(r, "degraded", "Actions whose work is out of sight").set(self.degraded);
        add::<Gauge>(r, "undecodable", "Actions whose status cannot be decoded").set(self.undecodable);
        add::<Gauge>(r, "queue_depth", "Actions that wait for a reconcile").set(self.queue_depth);
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    register(registry, name, help, M::default())
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
