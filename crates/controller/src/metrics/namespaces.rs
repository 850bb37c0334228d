//! Bounds the number of series that are labelled with a namespace.

use std::collections::HashSet;

use parking_lot::Mutex;
use smol_str::SmolStr;

/// Not `namespace`, which Prometheus gives to every series as that of the operator's Pod.
pub const LABEL: &str = "action_namespace";
const MOST_NAMED: usize = 100;
/// No namespace can have this name.
const OTHERS: &str = "(others)";

/// The namespaces that have series of their own: the first that this process has met.
#[derive(Default)]
pub struct Namespaces(Mutex<HashSet<SmolStr>>);

impl Namespaces {
    pub fn label_for(&self, namespace: &SmolStr) -> SmolStr {
        let mut named = self.0.lock();
        if named.len() < MOST_NAMED {
            named.insert(namespace.clone());
        }
        named
            .get(namespace)
            .cloned()
            .unwrap_or(SmolStr::new_static(OTHERS))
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
}
