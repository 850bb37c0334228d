//! The parts of an action's metadata and spec that decisions and plugins depend on.

use std::collections::BTreeMap;

use taskaction_api::{Concurrency, ExitCodeRule, Key, TaskActionSpec, Timestamp};

use crate::{Fault, Limits, MemoryGrowth, Rank, TargetChoice};

/// A TaskAction without its status and its work.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, not states")]
pub struct Action {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub created_at: Timestamp,
    pub deleted_at: Option<Timestamp>,
    /// Of a long list, only those that the operator acts on.
    pub finalizers: Vec<String>,
    /// Unless it is translated, only its labels for Kueue.
    pub labels: BTreeMap<String, String>,
    /// Empty unless it is translated.
    pub annotations: BTreeMap<String, String>,
    /// Another system wrote its spec, in a form of its own.
    pub is_translated: bool,
    /// The longest name that its workloads may have, if that is less than an object's.
    pub name_limit: Option<usize>,
    /// The targets to try, in order. An empty list means [`crate::LOCAL_TARGET`].
    pub targets: Vec<TargetChoice>,
    pub limits: Limits,
    pub abort: bool,
    pub suspend: bool,
    /// An autoscaler may evict its Pods.
    pub is_interruptible: bool,
    pub priority: i32,
    pub concurrency: Option<Concurrency>,
    pub on_exit_codes: Vec<ExitCodeRule>,
    pub memory_growth: Option<MemoryGrowth>,
    /// A field of the spec that cannot be used. It is reported in status, and the work goes on.
    pub ignored_field: Option<Fault>,
    /// Why no workload may be launched. One that exists already is followed to its end.
    pub launch_blocker: Option<Fault>,
    /// Its plugin's create is not safe to repeat, so status is written before and after it.
    pub stores_handle: bool,
}

impl Action {
    /// Takes over the editable fields of `spec`. The limits that it does not set are those of `defaults`.
    pub fn with_spec(self, spec: &TaskActionSpec, defaults: &Limits) -> Self {
        let (limits, invalid_limit) = defaults.overridden_by(spec);
        let growth = spec.on_out_of_memory.as_ref().map(MemoryGrowth::new).transpose();
        Self {
            limits,
            abort: spec.abort == Some(true),
            suspend: spec.suspend == Some(true),
            is_interruptible: spec.interruptible.unwrap_or(self.is_interruptible),
            priority: spec.priority.unwrap_or(0),
            concurrency: spec.concurrency.clone(),
            on_exit_codes: spec.on_exit_codes.clone(),
            ignored_field: invalid_limit.or(growth.clone().err()),
            memory_growth: growth.unwrap_or_default(),
            ..self
        }
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// Its place among the actions that wait for the same thing.
    pub fn rank(&self) -> Rank {
        Rank::new(self.priority, self.created_at)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }
}
