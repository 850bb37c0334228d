//! Prometheus metrics. Labels are fixed words, or the names of targets and of a bounded number of namespaces.

mod counters;
mod namespaces;
mod series;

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
use smol_str::SmolStr;
use taskaction_api::{Amounts, ArrayStatus};
use taskaction_cluster::RequestMetrics;
use taskaction_record::Usage;

pub(crate) use self::namespaces::LABEL as NAMESPACE_LABEL;
use self::{counters::Counters, namespaces::Namespaces};

pub(crate) const PREFIX: &str = "taskaction";

pub(crate) type By<const LABELS: usize, M> = Family<[(&'static str, &'static str); LABELS], M>;
type CountersBy<const LABELS: usize, Value = &'static str> = Counters<[(&'static str, Value); LABELS]>;

/// The two text formats that Prometheus reads.
#[derive(Clone, Copy)]
pub enum Format {
    OpenMetrics,
    Classic,
}

/// The counters of the whole process. They outlive each controller.
pub struct Metrics {
    registry: Registry,
    pub(crate) finished: CountersBy<2>,
    items_finished: By<1, Counter>,
    pub(crate) namespaces: Namespaces,
    namespace_finished: CountersBy<3, String>,
    /// CPU, memory and GPUs.
    requested: [Counters<[(&'static str, String); 1], f64>; 3],
    sink_failures: CountersBy<1>,
    pub(crate) denials: CountersBy<1>,
    pub(crate) system_failures: CountersBy<2>,
    pub(crate) failovers: CountersBy<2, String>,
    pub(crate) counter_resets: Counter,
    pub(crate) retries: CountersBy<1>,
    pub(crate) cleanup_failures: CountersBy<1>,
    pub(crate) start_seconds: Histogram,
    pub(crate) run_seconds: Histogram,
    pub(crate) reconcile_seconds: Histogram,
    pub(crate) reconcile_errors: Counter,
    pub(crate) events_dropped: Counter,
    pub requests: RequestMetrics,
}

impl Metrics {
    /// `plugin_codes` are the error codes that plugins can give.
    pub fn new(plugin_codes: &[&'static str]) -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let r = &mut registry;
        let seconds = |first, factor, count| Histogram::new(exponential_buckets(first, factor, count));
        let metrics = Self {
            finished: Counters::register(r, "finished", "Actions that ended"),
            items_finished: add(r, "items_finished", "Items of arrays that ended"),
            namespaces: Namespaces::default(),
            namespace_finished: Counters::register(
                r,
                "namespace_finished",
                "Actions that ended, by namespace",
            ),
            requested: [("cpu", "CPUs"), ("memory_gib", "GiB of memory"), ("gpu", "GPUs")].map(
                |(name, what)| {
                    let help =
                        format!("{what} that finished attempts requested, times the seconds that they ran");
                    Counters::register(r, &format!("requested_{name}_seconds"), &help)
                },
            ),
            sink_failures: Counters::register(
                r,
                "sink_failures",
                "Failed tries to deliver a record or a log",
            ),
            denials: Counters::register(
                r,
                "admission_denials",
                "Actions that ended in a denial, by admission check",
            ),
            system_failures: Counters::register(
                r,
                "system_failures",
                "System failures counted against actions",
            ),
            failovers: Counters::register(
                r,
                "failovers",
                "Times that an action failed over to its next target",
            ),
            counter_resets: add(
                r,
                "system_failure_resets",
                "Times that a success reset a count of system failures",
            ),
            retries: Counters::register(r, "retries", "Attempts that failed and were retried"),
            cleanup_failures: Counters::register(
                r,
                "cleanup_failures",
                "Failed tries to stop or release a workload",
            ),
            start_seconds: register(
                r,
                "start_seconds",
                "Time from queued to running, without waits for a concurrency slot, a resume or a retry",
                seconds(0.125, 2.0, 20),
            ),
            run_seconds: register(
                r,
                "run_seconds",
                "Time that the last attempt of an action ran",
                seconds(1.0, 2.0, 20),
            ),
            reconcile_seconds: register(
                r,
                "reconcile_seconds",
                "Time of one reconcile",
                seconds(0.001, 4.0, 9),
            ),
            reconcile_errors: add(
                r,
                "reconcile_errors",
                "Reconciles that failed and will be repeated",
            ),
            events_dropped: add(r, "events_dropped", "Kubernetes Events that were not recorded"),
            requests: add(r, "api_requests", "Requests to API servers"),
            registry,
        };
        metrics.register_series(plugin_codes);
        metrics.count_items(None, None);
        metrics
    }

    /// `status` and `reason` are what `kubectl get` shows in those columns.
    pub(crate) fn count_end_in(&self, namespace: &SmolStr, status: &str, reason: &str) {
        self.namespace_finished
            .count(self.namespaces.series(namespace, status, reason));
    }

    pub(crate) fn count_usage(&self, namespace: &SmolStr, amounts: Amounts) {
        if amounts == Amounts::default() {
            return;
        }
        let usage = Usage::from(amounts);
        let label = self.namespaces.label_for(namespace);
        for (counters, amount) in
            self.requested
                .iter()
                .zip([usage.cpu_seconds, usage.memory_gib_seconds, usage.gpu_seconds])
        {
            counters.add([(NAMESPACE_LABEL, label.to_string())], amount);
        }
    }

    pub fn count_sink_failure(&self, sink: &'static str) {
        self.sink_failures.count([("sink", sink)]);
    }

    pub(crate) fn count_items(&self, old: Option<&ArrayStatus>, new: Option<&ArrayStatus>) {
        let [old, new] = [old, new].map(|items| items.map_or([0, 0], |it| [it.succeeded, it.failed]));
        for ((outcome, old), new) in ["succeeded", "failed"].into_iter().zip(old).zip(new) {
            self.items_finished
                .get_or_create(&[("outcome", outcome)])
                .inc_by(new.saturating_sub(old).into());
        }
    }

    /// Only the leader has `gauges` of the actions, so that no action is counted twice.
    pub fn encode(&self, gauges: Option<Registry>, format: Format) -> String {
        [&self.finished, &self.system_failures]
            .into_iter()
            .for_each(Counters::before_scrape);
        [
            &self.denials,
            &self.retries,
            &self.cleanup_failures,
            &self.sink_failures,
        ]
        .into_iter()
        .for_each(Counters::before_scrape);
        self.failovers.before_scrape();
        self.requested.iter().for_each(Counters::before_scrape);
        self.namespace_finished.before_scrape();
        for (namespace, all_series) in self.namespaces.free_idle() {
            for series in all_series {
                self.namespace_finished.remove(&series);
            }
            for counters in &self.requested {
                counters.remove(&[(NAMESPACE_LABEL, namespace.to_string())]);
            }
        }
        let is_leader = gauges.is_some();
        let mut gauges = gauges.unwrap_or_else(|| Registry::with_prefix(PREFIX));
        add::<Gauge>(&mut gauges, "leader", "Whether this replica does the work").set(is_leader.into());
        let mut page = String::new();
        let mut registries = [&self.registry, &gauges].into_iter();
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

pub(crate) fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    register(registry, name, help, M::default())
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}
