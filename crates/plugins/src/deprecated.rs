//! Names from earlier releases, kept so that code written against them still compiles.
#![allow(deprecated)]

use taskaction_cluster::WatchError;
// Enums are re-exported, because their variants cannot be imported through a type alias.
#[deprecated(note = "renamed to `taskaction_lifecycle::DeletionPolicy`")]
pub use taskaction_lifecycle::DeletionPolicy as Fate;
use taskaction_lifecycle::{Cleanup, Fault, Rule};

use crate::{LaunchContext, Registry, Shared, TargetClient, Workload};

#[deprecated(note = "renamed to `TargetClient`")]
pub type Site = TargetClient;
#[deprecated(note = "renamed to `LaunchContext`")]
pub type Place = LaunchContext;
#[deprecated(note = "renamed to `Shared`")]
pub type Common = Shared;

#[deprecated(note = "renamed to `classify_refusal`")]
pub fn judge_refusal(error: &kube::Error, rules: &[Rule]) -> Fault {
    crate::classify_refusal(error, rules)
}

impl Registry {
    #[deprecated(note = "renamed to `is_synced`")]
    pub fn is_settled(&self, target: &str) -> bool {
        self.is_synced(target)
    }

    #[deprecated(note = "renamed to `watch_error`")]
    pub fn trouble(&self, target: &str) -> Option<WatchError> {
        self.watch_error(target)
    }
}

impl Workload {
    #[deprecated(note = "the controller decides on cleanup")]
    pub fn owed_without_action(&self, orphaning: bool) -> Cleanup {
        Cleanup::without_action(self.fate, orphaning)
    }

    #[deprecated(note = "the controller decides on cleanup")]
    pub fn outstanding(&self, owed: Cleanup) -> Cleanup {
        owed.outstanding(self.fate, self.needs_abort, self.needs_finalize)
    }
}

#[deprecated(note = "renamed to `ownership`")]
pub mod marks {
    use taskaction_cluster::Key;
    use taskaction_lifecycle::{DeletionPolicy, Subject};

    pub use crate::ownership::{
        ACTION_ANNOTATION, ACTION_UID_LABEL, FINALIZER, MANAGED_LABEL, set_owner as stamp,
    };

    #[derive(Debug, Default)]
    pub struct Marks {
        pub uid: String,
        pub owner: Option<Owner>,
        pub attempt: i32,
        pub launch: i32,
        pub deleting: bool,
        pub held_by: Box<[(usize, &'static str)]>,
    }

    #[derive(Debug)]
    pub struct Owner {
        pub action: Key,
        pub uid: String,
        pub fate: DeletionPolicy,
    }

    impl Marks {
        pub fn belongs_to(&self, action: &Subject) -> bool {
            self.owner.as_ref().is_some_and(|owner| owner.uid == action.uid)
        }
    }
}
