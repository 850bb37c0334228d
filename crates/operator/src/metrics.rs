//! Prometheus metrics. Labels are fixed words or the names of targets, never of objects.

mod census;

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
use taskaction_cluster::RequestMetrics;
use taskaction_lifecycle::Cause;

pub use self::census::Census;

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
        drop(metrics.finished.get_or_create(&[("outcome", "succeeded"), ("code", "")]));
        metrics
    }

    /// Starts a plugin's series at zero, so that its first failure shows as an increase.
    pub fn expect_plugin(&self, name: &'static str) {
        for fault in Cause::FAULTS {
            drop(self.system_failures.get_or_create(&[("plugin", name), ("cause", fault.0)]));
        }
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

/// Prometheus' older format has no end mark, and describes a counter by its samples' name.
pub fn in_classic_format(open_metrics: &str) -> String {
    let counters: Vec<_> = open_metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
        .collect();
    let rename = |line: &str| match line
        .split(' ')
        .nth(2)
        .filter(|name| line.starts_with('#') && counters.contains(name))
    {
        Some(name) => line.replacen(name, &format!("{name}_total"), 1) + "\n",
        None => format!("{line}\n"),
    };
    open_metrics.lines().filter(|line| *line != "# EOF").map(rename).collect()
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    register(registry, name, help, M::default())
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
