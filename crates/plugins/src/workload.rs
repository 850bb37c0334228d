//! What a plugin has made, and what is left to do about it.

use std::sync::Arc;

use taskaction_api::Timestamp;
use taskaction_cluster::Key;
use taskaction_lifecycle::{Cleanup, Run};

/// Something that a plugin made for an action.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub key: Key,
    pub uid: String,
    pub action_uid: String,
    /// The run that it was made for.
    pub run: Run,
    /// Nothing of it runs, or will.
    pub stopped: bool,
    /// Those of a Pod, for finding their logs.
    pub containers: Arc<[Container]>,
    /// It runs, or could, and nobody has asked it to stop.
    pub needs_abort: bool,
    /// It cannot disappear until it is finalized.
    pub needs_finalize: bool,
    /// What becomes of it when its action is deleted.
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    /// The runtime's, once it has been created.
    pub id: String,
    pub is_init: bool,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Kubernetes' garbage collector deletes it, or it is being deleted already.
    Collected,
    /// It stays until we remove it.
    Ours,
    /// It is meant to stay, as after `kubectl delete --cascade=orphan`.
    Disowned,
}

impl Workload {
    /// What is owed once its action is gone or going. `orphaning` is `--cascade=orphan` under way.
    pub fn owed_without_action(&self, orphaning: bool) -> Cleanup {
        Cleanup { stop: !orphaning && self.fate != Fate::Disowned, release: true, remove: true }
    }

    /// The part of `owed` that is ours to do and has not been done.
    pub fn outstanding(&self, owed: Cleanup) -> Cleanup {
        let remove = owed.remove && self.fate == Fate::Ours;
        Cleanup {
            stop: owed.stop && self.needs_abort && !remove,
            release: owed.release && self.needs_finalize,
            remove,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_outlives_its_action_only_if_it_is_meant_to() {
        for (fate, is_live, orphaning, [stop, release, remove]) in [
            (Fate::Collected, true, false, [true, true, false]),
            (Fate::Collected, true, true, [false, true, false]),
            (Fate::Collected, false, false, [false, false, false]),
            (Fate::Disowned, true, false, [false, true, false]),
            (Fate::Ours, true, false, [false, true, true]),
            (Fate::Ours, false, false, [false, false, true]),
        ] {
            let workload = Workload {
                key: Key::new("ml", "a-0"),
                uid: String::new(),
                action_uid: String::new(),
                run: Run::default(),
                stopped: !is_live,
                containers: Arc::default(),
                needs_abort: is_live,
                needs_finalize: is_live,
                fate,
            };
            let left = workload.outstanding(workload.owed_without_action(orphaning));
            assert_eq!(left, Cleanup { stop, release, remove }, "{fate:?} {is_live} {orphaning}");
        }
    }
}
