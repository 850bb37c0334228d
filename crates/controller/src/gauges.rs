//! The gauges, which are counted from the caches at each scrape.

mod named;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use taskaction_api::{Phase, Timestamp};
use taskaction_lifecycle::{Cause, CauseClass};

use crate::{
    metrics::{By, NAMESPACE_LABEL, PREFIX, add},
    reconcile::Reconciler,
};

type ByTwo = Family<[(&'static str, String); 2], Gauge>;

pub fn count(reconciler: &Reconciler) -> Registry {
    let mut registry = Registry::with_prefix(PREFIX);
    let r = &mut registry;
    let up: ByTwo = add(r, "target_up", "Whether a target can be watched, and if not, why");
    let handlers = reconciler.handlers();
    for target in handlers.translators.targets.all() {
        let error = handlers.watch_error(&target.name);
        let reason = error
            .as_ref()
            .map(|error| format!("{:?}", error.kind))
            .unwrap_or_default();
        up.get_or_create(&[("target", target.name.clone()), ("reason", reason)])
            .set(error.is_none().into());
    }
    register_actions(reconciler, r);
    register_items(reconciler, r);
    named::register(reconciler, r);
    let depth = reconciler.queue.depth()
        + reconciler
            .admission
            .with(|admission, _| admission.awaiting_turn());
    add::<Gauge>(r, "queue_depth", "Actions that wait for a reconcile")
        .set(depth.try_into().unwrap_or(i64::MAX));
    registry
}

fn register_items(reconciler: &Reconciler, r: &mut Registry) {
    let items: By<1, Gauge> = add(r, "items_active", "Items of arrays that have not ended");
    let [pending, running] =
        ["pending", "running"].map(|state| items.get_or_create(&[("state", state)]).clone());
    let arrays = reconciler
        .actions
        .cache
        .all()
        .into_iter()
        .filter(|(_, it)| it.is_array && it.is_active());
    for items in arrays.filter_map(|(_, array)| array.decode_status()?.array) {
        let unfinished = items
            .total
            .saturating_sub(items.succeeded)
            .saturating_sub(items.failed);
        pending.inc_by(unfinished.saturating_sub(items.running).into());
        running.inc_by(items.running.into());
    }
}

fn register_actions(
    Reconciler {
        actions,
        metrics,
        policy,
        term,
        ..
    }: &Reconciler,
    r: &mut Registry,
) {
    let active: By<1, Gauge> = add(r, "active", "Actions that have not ended");
    let waiting: By<1, Gauge> = add(r, "waiting", "Actions that something keeps from running");
    let oldest: By<1, Gauge> = add(r, "oldest_wait_seconds", "The longest current wait");
    let active_in: ByTwo = add(r, "namespace_active", "Actions that have not ended, by namespace");
    let waiting_in: ByTwo = add(r, "namespace_waiting", "Actions that wait, by namespace");
    let oldest_in: ByTwo = add(
        r,
        "namespace_oldest_wait_seconds",
        "The longest current wait, by namespace",
    );
    let near_limit: Gauge = add(
        r,
        "near_failure_limit",
        "Actions one system failure from the limit",
    );
    let degraded: Gauge = add(r, "degraded", "Actions whose workload cannot be read");
    let undecodable: Gauge = add(r, "undecodable", "Actions whose status cannot be decoded");
    for phase in Phase::ACTIVE {
        active.get_or_create(&[("phase", phase.as_str())]).set(0);
    }
    for cause in Cause::all_in(CauseClass::Wait) {
        waiting.get_or_create(&[("cause", cause.name())]).set(0);
        oldest.get_or_create(&[("cause", cause.name())]).set(0);
    }
    let now = Timestamp::now();
    for (key, action) in actions.cache.all() {
        let Some(status) = &action.summary else {
            undecodable.inc();
            continue;
        };
        let Some(phase) = status.phase else { continue };
        if term
            .lock()
            .carried
            .get(&key)
            .is_some_and(|carried| carried.is_left_alone)
        {
            continue;
        }
        near_limit.inc_by((status.system_failures >= policy.max_system_failures.max(1)).into());
        degraded.inc_by(status.is_degraded.into());
        // Its array stands for it.
        if action.array().is_some() {
            continue;
        }
        // An array shows a wait only while none of its items runs.
        let phase = if action.is_array && status.waiting.is_some() {
            Phase::Queued
        } else {
            phase
        };
        let namespace = metrics.namespaces.label_for(&key.namespace);
        let in_namespace =
            |name, value: &str| [(NAMESPACE_LABEL, namespace.to_string()), (name, value.to_owned())];
        active.get_or_create(&[("phase", phase.as_str())]).inc();
        active_in
            .get_or_create(&in_namespace("status", phase.reason()))
            .inc();
        let Some((cause, since)) = status.waiting else {
            continue;
        };
        let raise = |longest: &Gauge| longest.set(longest.get().max(now.duration_since(since).as_secs()));
        waiting.get_or_create(&[("cause", cause.name())]).inc();
        waiting_in
            .get_or_create(&in_namespace("cause", cause.name()))
            .inc();
        raise(&oldest.get_or_create(&[("cause", cause.name())]));
        raise(&oldest_in.get_or_create(&in_namespace("cause", cause.name())));
    }
}
