//! The gauges that name single actions, so that one of them can raise an alert. Their series are capped.

use std::{borrow::Cow, cmp::Reverse, collections::HashMap, sync::Arc};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use taskaction_api::{Key, Timestamp};
use taskaction_lifecycle::code;

use crate::{
    cached::CachedAction,
    metrics::{NAMESPACE_LABEL, add},
    reconcile::Reconciler,
};

const MOST_NAMED: usize = 500;
const MOST_IN_A_NAMESPACE: usize = 50;
/// The alert's threshold is a day, and its series begins before that.
const LONG_RUN_SECONDS: i64 = 12 * 3600;

type Named = Family<Vec<(&'static str, String)>, Gauge>;
type Candidate<'a> = &'a (Key, Arc<CachedAction>);

pub fn register(reconciler: &Reconciler, r: &mut Registry) {
    let actions = reconciler.actions.cache.all();
    register_failed(&actions, r);
    register_unbounded(reconciler, &actions, r);
}

fn register_failed(actions: &[(Key, Arc<CachedAction>)], r: &mut Registry) {
    let named: Named = add(
        r,
        "failed",
        "1 for each action that has failed, and has been neither retried nor deleted",
    );
    let unnamed: Gauge = add(
        r,
        "failed_unnamed",
        "Such actions that are beyond the cap on those series",
    );
    let mut retried_at = HashMap::new();
    for (key, copy) in actions {
        if let Some(original) = copy.retry_of() {
            let latest = retried_at
                .entry(Key::new(&key.namespace, original))
                .or_insert(copy.created_at);
            *latest = copy.created_at.max(*latest);
        }
    }
    let is_open = |(key, action): &Candidate<'_>| {
        action.summary.as_ref().is_some_and(|it| it.has_failed)
            && action.array().is_none()
            && !action.is_deleted()
            && retried_at.get(key) < Some(&action.created_at)
    };
    let mut failed: Vec<_> = actions.iter().filter(is_open).collect();
    failed.sort_by_key(|(key, action)| (Reverse(since(action)), key));
    unnamed.set(failed.len().try_into().unwrap_or(i64::MAX));
    for (key, action) in within_the_caps(failed) {
        let error = action
            .decode_status()
            .and_then(|status| status.error_state)
            .unwrap_or_default();
        let code = if let Cow::Borrowed(code) = code::named(&error.code) {
            code
        } else {
            "TaskError"
        };
        named
            .get_or_create(&[labels(key), vec![("code", code.to_owned())]].concat())
            .set(1);
        unnamed.dec();
    }
}

fn register_unbounded(reconciler: &Reconciler, actions: &[(Key, Arc<CachedAction>)], r: &mut Registry) {
    let named: Named = add(
        r,
        "unbounded_seconds",
        "How long an action with no timeout has run or held a slot, from 12 hours on",
    );
    let now = Timestamp::now().as_second();
    let translators = &reconciler.handlers().translators;
    let has_no_limit = |(key, cached): &Candidate<'_>| {
        let (spec, status) = (cached.decode_spec(), cached.decode_status().unwrap_or_default());
        let action = translators.configure(cached.to_action(key), &spec.fields);
        // A translated spec has its timeout in a form of its own.
        let limits = translators
            .task(action.clone(), &spec, &status, true)
            .map_or(action.limits, |task| task.action.limits);
        let has_default = status
            .attempt_history
            .last()
            .is_some_and(|record| record.default_timeout.is_some());
        limits.timeout.or(limits.deadline).is_none() && !has_default && spec.fields.sleep.is_none()
    };
    let is_long = |(_, action): &Candidate<'_>| {
        action.is_active() && since(action).is_some_and(|since| now - since >= LONG_RUN_SECONDS)
    };
    let mut long: Vec<_> = actions
        .iter()
        .filter(is_long)
        .filter(|(_, action)| !action.has_time_limit)
        .collect();
    long.sort_by_key(|(key, action)| (since(action), key));
    for (key, action) in within_the_caps(long).filter(has_no_limit) {
        named
            .get_or_create(&labels(key))
            .set(now - since(action).unwrap_or(now));
    }
}

fn since(action: &CachedAction) -> Option<i64> {
    action.summary.as_ref()?.since
}

fn labels(key: &Key) -> Vec<(&'static str, String)> {
    vec![
        (NAMESPACE_LABEL, key.namespace.to_string()),
        ("name", key.name.to_string()),
    ]
}

/// The first of each namespace come before the second of any, so that no tenant's flood hides another's action.
fn within_the_caps(actions: Vec<Candidate<'_>>) -> impl Iterator<Item = Candidate<'_>> {
    let mut counts = HashMap::new();
    let with_place = actions.into_iter().map(|action| {
        (
            *counts
                .entry(&action.0.namespace)
                .and_modify(|it| *it += 1)
                .or_insert(0),
            action,
        )
    });
    let mut placed: Vec<_> = with_place
        .filter(|(place, _)| *place < MOST_IN_A_NAMESPACE)
        .collect();
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().take(MOST_NAMED).map(|(_, action)| action)
}
