//! Counters whose series all begin at zero.
//!
//! Prometheus sees no increase in a series that first appears with its count. A series that is known beforehand is
//! created at the start. Any other shows zero for its first scrapes, and only then its count.

use std::{collections::HashMap, fmt::Debug, hash::Hash, ops::AddAssign, sync::atomic::AtomicU64};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::{EncodeCounterValue, EncodeLabelSet},
    metrics::{
        counter::{Atomic, Counter},
        family::Family,
    },
    registry::Registry,
};

/// One for each Prometheus of a highly available pair.
const SCRAPES_AT_ZERO: u8 = 2;

pub struct Counters<Labels, Number = u64> {
    family: Family<Labels, Counter<Number, AtomicU64>>,
    new_series: Mutex<HashMap<Labels, NewSeries<Number>>>,
}

#[derive(Default)]
struct NewSeries<Number> {
    unreported: Number,
    scrapes: u8,
}

impl<Labels, Number> Counters<Labels, Number>
where
    Labels: Clone + Hash + Eq + EncodeLabelSet + Debug + Send + Sync + 'static,
    Number: Copy + Default + AddAssign + From<u8> + EncodeCounterValue + Debug + Send + Sync + 'static,
    AtomicU64: Atomic<Number>,
{
    pub fn register(registry: &mut Registry, name: &str, help: &str) -> Self {
        Self {
            family: super::add(registry, name, help),
            new_series: Mutex::default(),
        }
    }

    pub fn register_series(&self, labels: &Labels) {
        drop(self.family.get_or_create(labels));
    }

    pub fn count(&self, labels: Labels) {
        self.add(labels, 1.into());
    }

    pub fn add(&self, labels: Labels, amount: Number) {
        let mut new_series = self.new_series.lock();
        let is_new = new_series.contains_key(&labels) || self.family.get(&labels).is_none();
        let counter = self.family.get_or_create(&labels);
        if is_new {
            new_series.entry(labels).or_default().unreported += amount;
        } else {
            counter.inc_by(amount);
        }
    }

    pub fn remove(&self, labels: &Labels) {
        self.new_series.lock().remove(labels);
        self.family.remove(labels);
    }

    pub fn before_scrape(&self) {
        self.new_series.lock().retain(|labels, series| {
            series.scrapes += 1;
            let stays_at_zero = series.scrapes <= SCRAPES_AT_ZERO;
            if !stays_at_zero {
                self.family.get_or_create(labels).inc_by(series.unreported);
            }
            stays_at_zero
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_that_was_not_registered_shows_zero_twice_and_loses_no_count() {
        let counters = Counters::<_>::register(&mut Registry::default(), "name", "help");
        let registered = [("code", "Timeout")];
        let surprising = [("code", "OfAPlugin")];
        counters.register_series(&registered);
        let scrapes = [(); 4].map(|()| {
            counters.count(registered);
            counters.count(surprising);
            counters.before_scrape();
            [registered, surprising].map(|labels| counters.family.get_or_create(&labels).get())
        });
        assert_eq!(scrapes, [[1, 0], [2, 0], [3, 3], [4, 4]]);
    }
}
