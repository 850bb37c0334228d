//! Bounds the number of series that are labelled with a namespace.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::time::Instant;

/// Not `namespace`, which Prometheus gives to every series as that of the operator's Pod.
pub const LABEL: &str = "action_namespace";
const MOST_NAMED: usize = 100;
/// No namespace can have this name.
const OTHERS: &str = "(others)";

/// Long after Prometheus has seen the last count.
const IDLE: Duration = Duration::from_mins(30);

pub type Series = [(&'static str, String); 3];

/// The namespaces that have series of their own. One that has had no action for a while gives its place up.
#[derive(Default)]
pub struct Namespaces(Mutex<HashMap<SmolStr, (Instant, HashSet<Series>)>>);

impl Namespaces {
    pub fn label_for(&self, namespace: &SmolStr) -> SmolStr {
        let mut named = self.0.lock();
        if named.len() >= MOST_NAMED && !named.contains_key(namespace) {
            return SmolStr::new_static(OTHERS);
        }
        named
            .entry(namespace.clone())
            .or_insert_with(|| (Instant::now(), HashSet::new()))
            .0 = Instant::now();
        namespace.clone()
    }

    /// The labels of the counter of this namespace's ends.
    pub fn series(&self, namespace: &SmolStr, status: &str, reason: &str) -> Series {
        let label = self.label_for(namespace);
        let series = [
            (LABEL, label.to_string()),
            ("status", status.to_owned()),
            ("reason", reason.to_owned()),
        ];
        if let Some((_, all)) = self.0.lock().get_mut(&label) {
            all.insert(series.clone());
        }
        series
    }

    /// Makes room if there is none, and returns the namespaces that lose their place, with their series.
    pub fn free_idle(&self) -> Vec<(SmolStr, HashSet<Series>)> {
        let mut named = self.0.lock();
        let is_full = named.len() >= MOST_NAMED;
        let idle = named.extract_if(|_, (used_at, _)| is_full && used_at.elapsed() >= IDLE);
        idle.map(|(namespace, (_, series))| (namespace, series)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_beyond_the_limit_share_a_label_and_the_first_keep_theirs() {
        let namespaces = Namespaces::default();
        let label = |number: usize| namespaces.label_for(&format!("team-{number}").into());
        assert_eq!((0..1000).map(label).collect::<HashSet<_>>().len(), MOST_NAMED + 1);
        assert_eq!([label(99), label(100)], ["team-99", OTHERS]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_namespace_makes_room_and_its_series_end() {
        let namespaces = Namespaces::default();
        let series = |number: usize| namespaces.series(&format!("team-{number}").into(), "Completed", "");
        let first: Vec<_> = (0..MOST_NAMED).map(series).collect();
        tokio::time::advance(IDLE).await;
        (1..MOST_NAMED).map(series).for_each(drop);
        assert_eq!(
            namespaces.free_idle(),
            [("team-0".into(), [first[0].clone()].into())]
        );
        assert_eq!([&series(100)[0].1, &series(101)[0].1], ["team-100", OTHERS]);
    }
}
