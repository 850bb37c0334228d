//! The parts of an action's metadata and spec that decisions and plugins depend on.

use std::collections::BTreeMap;

use taskaction_api::{
    ArrayPart, Concurrency, ExitCodeRule, Key, TRACEPARENT_ANNOTATION, TaskActionSpec, Timestamp,
};
use taskaction_items::Indexes;

use crate::{Fault, Limits, MemoryGrowth, NameLimit, Rank, TargetChoice, trace::Span};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub name: String,
    pub uid: String,
}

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
    /// Unless it is translated, only those that the operator reads.
    pub annotations: BTreeMap<String, String>,
    /// Another system wrote its spec, in a form of its own.
    pub is_translated: bool,
    /// The longest name that its workloads may have, if that is less than an object's.
    pub name_limit: Option<NameLimit>,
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
    /// It is an array: its children run its work.
    pub is_array: bool,
    /// Present for a child of an array.
    pub part: Option<ArrayPart>,
    /// The span of that array, which stands for its children.
    pub array_span: Option<Span>,
    /// That array.
    pub array: Option<Owner>,
    /// It only waits, so no default timeout applies.
    pub is_sleep: bool,
    /// Its array's parallelism has been lowered, and leaves no room for it now.
    pub is_beyond_parallelism: bool,
}

impl Action {
    /// Another child may take over its items, so it must not end while it could have a workload.
    pub fn is_an_aborted_child(&self) -> bool {
        self.abort && self.part.is_some()
    }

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
            // An array takes no slot: each of its children does.
            concurrency: spec.concurrency.clone().filter(|_| spec.array.is_none()),
            on_exit_codes: spec.on_exit_codes.clone(),
            ignored_field: invalid_limit.or(growth.clone().err()),
            memory_growth: growth.unwrap_or_default(),
            is_array: spec.array.is_some(),
            is_sleep: spec.sleep.is_some(),
            part: spec.array_part.clone(),
            ..self
        }
    }

    /// A child, with the editable fields that its array has now. So an edit of an array costs no write to its children.
    pub fn following(self, array: &TaskActionSpec) -> Self {
        let (abort, suspend, part) = (self.abort, self.suspend, self.part.clone());
        let followed = self.with_spec(array, &Limits::usual());
        Self {
            abort: abort || followed.abort,
            suspend: suspend || followed.suspend,
            limits: Limits {
                deadline: None,
                ttl: None,
                ..followed.limits.clone()
            },
            // The array reports it.
            ignored_field: None,
            concurrency: array.concurrency.clone(),
            is_array: false,
            part,
            ..followed
        }
    }

    /// Its items, if its Pod runs them through the runner.
    pub fn batch(&self) -> Option<&Indexes> {
        self.part
            .as_ref()
            .filter(|part| part.uses_runner)
            .map(|part| &part.indexes)
    }

    /// The span of the whole action.
    pub fn span(&self) -> Span {
        let parent = self
            .annotations
            .get(TRACEPARENT_ANNOTATION)
            .and_then(|text| Span::parse(text));
        Span::of_action(&self.uid, parent)
    }

    /// Whether the operator's default TTLs apply. Flyte deletes its own actions, and an array its children.
    pub fn takes_default_ttl(&self) -> bool {
        self.limits.ttl.is_none() && !self.is_translated && self.array.is_none()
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
