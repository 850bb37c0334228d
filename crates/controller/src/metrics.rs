//! Prometheus metrics. Labels are fixed words or the names of targets, never of objects.

mod state;

use prometheus_client::{
    encoding::{prometheus_text, text},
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

pub use self::state::StateMetrics;
use crate::Controller;

const PREFIX: &str = "taskaction";

type By<const LABELS: usize, M> = Family<[(&'static str, &'static str); LABELS], M>;

/// The two text formats that Prometheus reads.
#[derive(Clone, Copy)]
pub enum Format {
    OpenMetrics,
    Classic,
}

/// The counters of the whole process. They outlive each controller.
pub struct Metrics {
    registry: Registry,
    pub(crate) finished: By<2, Counter>,
    pub(crate) denials: By<1, Counter>,
    pub(crate) system_failures: By<2, Counter>,
    pub(crate) failovers: Family<[(&'static str, String); 2], Counter>,
    pub(crate) counter_resets: Counter,
    pub(crate) retries: By<1, Counter>,
    pub(crate) cleanup_failures: By<1, Counter>,
    pub(crate) start_seconds: Histogram,
    pub(crate) reconcile_seconds: Histogram,
    pub(crate) reconcile_errors: Counter,
    pub(crate) events_dropped: Counter,
    pub requests: RequestMetrics,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let r = &mut registry;
        let seconds = |first, count| Histogram::new(exponential_buckets(first, 4.0, count));
        let metrics = Self {
            finished: add(r, "finished", "Actions that ended"),
            denials: add(r, "admission_denials", "Actions that ended in a denial, by admission check"),
            system_failures: add(r, "system_failures", "System failures counted against actions"),
            failovers: add(r, "failovers", "Times that an action failed over to its next target"),
            counter_resets: add(
                r,
                "system_failure_resets",
                "Times that a success reset a count of system failures",
            ),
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
        for check in Cause::ADMISSION_CHECKS {
            drop(metrics.denials.get_or_create(&[("cause", check.0)]));
        }
        drop(metrics.finished.get_or_create(&[("outcome", "succeeded"), ("code", "")]));
        metrics
    }
}

impl Metrics {
    /// Starts a plugin's series at zero, so that its first failure shows as an increase.
    pub(crate) fn expect_plugin(&self, name: &'static str) {
        for fault in Cause::SYSTEM_FAULTS {
            drop(self.system_failures.get_or_create(&[("plugin", name), ("cause", fault.0)]));
        }
    }

    /// Only the leader has a controller and reports its gauges, so that no action is counted twice.
    pub fn encode(&self, controller: Option<&Controller>, format: Format) -> String {
        let mut gauges = Registry::with_prefix(PREFIX);
        add::<Gauge>(&mut gauges, "leader", "Whether this replica does the work")
            .set(controller.is_some().into());
        if let Some(controller) = controller {
            controller.state_metrics().register(&mut gauges);
        }
        let (mut page, mut registries) = (String::new(), [&self.registry, &gauges].into_iter());
        // Writing to a string cannot fail.
        let _ = match format {
            Format::OpenMetrics => registries
                .try_for_each(|registry| text::encode_registry(&mut page, registry))
                .and(text::encode_eof(&mut page)),
            Format::Classic => {
                registries.try_for_each(|registry| prometheus_text::encode(&mut page, registry))
            }
        };
        page
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    register(registry, name, help, M::default())
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
