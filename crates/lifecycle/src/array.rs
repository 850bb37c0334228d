//! Decides, from an array's status and its children, what has become of its items and which children it needs next.
//!
//! The items are divided into *parts*, one for each Pod. Each part is run by a child TaskAction, whose name follows from the
//! part. A child is created only for items that status does not have as finished, and a finalizer keeps it until status has
//! all that it finished. So no item runs again, whatever is restarted or deleted.

mod ledger;

use std::ops::Range;

use taskaction_api::{Amounts, ArrayStatus, ErrorKind, FailedItems, Phase, TaskActionStatus, text};
use taskaction_items::Indexes;

pub(crate) use self::ledger::{
    add_failures, add_successes, failure_of_the_whole, is_too_scattered, too_scattered,
};
use crate::{Cause, Failure, Fault, code, name::stable_hash, transition::SUSPENDED};

/// An array whose earlier items have run gives up when this many Pods in a row have failed in the same way without running.
const HOPELESS_PODS: u32 = 10;
/// With the suffixes of a child and of its Pod, a name still fits a label.
const STEM_LIMIT: usize = 44;

/// How an array's items are divided.
pub struct Parts {
    selected: Indexes,
    items_per_pod: u32,
    /// The first index of each part.
    starts: Vec<u32>,
}

impl Parts {
    pub fn new(selected: Indexes, items_per_pod: u32) -> Self {
        Self {
            starts: selected.starts_of_groups(items_per_pod),
            selected,
            items_per_pod,
        }
    }

    pub fn selected(&self) -> &Indexes {
        &self.selected
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    /// From the first index of the part that has `index`, to that of the next.
    pub fn around(&self, index: u32) -> Range<u32> {
        let next = self.starts.partition_point(|start| *start <= index);
        let start = next.checked_sub(1).and_then(|own| self.starts.get(own));
        *start.unwrap_or(&0)..*self.starts.get(next).unwrap_or(&u32::MAX)
    }
}

/// The name of the child for the part that begins with this index. No other action's children can have it.
pub fn child_name(array: &str, array_uid: &str, start: u32) -> String {
    format!(
        "{}-{:05x}-{start}",
        text::name_stem(array, STEM_LIMIT),
        stable_hash(array_uid, 0) >> 44
    )
}

/// A child that has not ended.
pub struct ActiveChild {
    pub first_index: u32,
    pub is_running: bool,
    /// What it waits for, and its message.
    pub waiting: Option<(Cause, String)>,
}

pub enum Child {
    Active,
    Ended {
        indexes: Indexes,
        status: Box<TaskActionStatus>,
        is_deleted: bool,
    },
}

/// The editable fields.
#[derive(Clone, Copy)]
pub struct Steering {
    pub parallelism: usize,
    pub max_failures: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayReport {
    pub items: ArrayStatus,
    /// That of the children which have ended since the stored status.
    pub new_usage: Amounts,
    pub stage: ArrayStage,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArrayStage {
    UnderWay,
    /// No item runs, and this is what the first that waits is waiting for.
    Waiting(Cause, String),
    /// It has no child, and cannot create one.
    Refused(Fault),
    Ended(Option<Failure>),
}

/// A child that is to be created.
#[derive(Debug, PartialEq, Eq)]
pub struct NewChild {
    /// The first index of its part, which may have finished already.
    pub start: u32,
    pub indexes: Indexes,
}

/// `child_at` finds the child of the part that begins with an index. It is asked only about unfinished parts, so the cost
/// follows the parallelism and not the size of the array.
pub fn advance(
    parts: &Parts,
    steering: Steering,
    stored: Option<&ArrayStatus>,
    active: &[ActiveChild],
    child_at: impl Fn(u32) -> Option<Child>,
) -> (ArrayReport, Vec<NewChild>) {
    let mut items = stored.cloned().unwrap_or_default();
    items.total = parts.selected.len();
    items.running = active.iter().map(|child| u32::from(child.is_running)).sum();
    let unfinished = items.unfinished(&parts.selected);
    let last_active = active.iter().map(|child| child.first_index).max();
    let room = steering.parallelism.saturating_sub(active.len());
    let mut new_children = Vec::new();
    let mut gave_up = None;
    let mut new_usage = Amounts::default();
    let mut next = unfinished.first();
    while let Some(index) = next.filter(|_| gave_up.is_none()) {
        let part = parts.around(index);
        match child_at(part.start) {
            Some(Child::Ended {
                indexes,
                status,
                is_deleted,
            }) => {
                let open = items.unfinished(&indexes);
                gave_up = take_in(&mut items, &open, &status, is_deleted, parts.items_per_pod);
                // A deleted child is seen until it is gone, and must count only once.
                if items.unfinished(&indexes) != open {
                    new_usage = new_usage + status.usage(None);
                }
            }
            None if new_children.len() < room => {
                new_children.push(NewChild {
                    start: part.start,
                    indexes: unfinished.within(part.clone()),
                });
            }
            None if Some(index) > last_active => break,
            Some(Child::Active) | None => {}
        }
        next = unfinished.first_from(part.end);
    }
    let stage = stage(&items, steering, gave_up, active);
    if matches!(stage, ArrayStage::Ended(_)) {
        new_children.clear();
    }
    (
        ArrayReport {
            items,
            new_usage,
            stage,
        },
        new_children,
    )
}

/// Whether an array's stored status has all that this child of it has finished, so that the child may go.
pub fn has_recorded(array: &ArrayStatus, indexes: &Indexes, child: &TaskActionStatus) -> bool {
    let mut with_child = array.clone();
    add_ended_child(&mut with_child, indexes, child);
    with_child == *array
}

/// Adds the items that a child has finished. Those that it had left when it was stopped stay unfinished.
pub fn add_ended_child(array: &mut ArrayStatus, indexes: &Indexes, child: &TaskActionStatus) {
    take_in(array, &array.unfinished(indexes), child, true, 1);
}

/// Adds what a later run of some of an array's items says. Each of those counts only as that run has it.
pub fn add_rerun(whole: &mut ArrayStatus, rerun: &Indexes, later: &ArrayStatus) {
    whole.failed_indexes = whole.failed_indexes.without(rerun);
    whole.failed = whole.failed_indexes.len();
    whole.failures.retain_mut(|group| {
        group.indexes = group.indexes.without(rerun);
        !group.indexes.is_empty()
    });
    whole.running = later.running;
    add_successes(whole, &later.succeeded_indexes);
    later
        .failures
        .iter()
        .for_each(|group| add_failures(whole, group.clone()));
}

/// Adds what an ended child says of its `open` items. Returns the failure with which the array gives up, if it does.
fn take_in(
    items: &mut ArrayStatus,
    open: &Indexes,
    child: &TaskActionStatus,
    is_deleted: bool,
    items_per_pod: u32,
) -> Option<Failure> {
    let only_open = |indexes: &Indexes| indexes.without(&indexes.without(open));
    let Some(error) = &child.error_state else {
        add_successes(items, open);
        return None;
    };
    let before = items.clone();
    if let Some(batch) = &child.array {
        add_successes(items, &only_open(&batch.succeeded_indexes));
        for group in &batch.failures {
            add_failures(
                items,
                FailedItems {
                    indexes: only_open(&group.indexes),
                    ..group.clone()
                },
            );
        }
    }
    let record = child.attempt_history.last();
    let is_aborted = child.plugin_phase.as_deref() == Some(Phase::Aborted.as_str());
    // To delete a child is to lose it, as with a Pod: a new one runs what it had left.
    let rest = if is_aborted && is_deleted {
        Indexes::default()
    } else {
        items.unfinished(open)
    };
    let group = FailedItems {
        code: error.code.clone(),
        exit_code: record.and_then(|record| record.exit_code),
        indexes: rest,
        message: error.message.clone(),
    };
    let first = group.indexes.first();
    add_failures(items, group);
    if is_too_scattered(items) {
        *items = before;
        return Some(too_scattered(items));
    }
    let has_started = record.is_some_and(|record| record.started_at.is_some() || record.pods_started);
    let would_meet_all = !has_started
        && !is_aborted
        && (!has_any_run(&before) || keeps_failing(items, &error.code, items_per_pod));
    let first = first.filter(|_| would_meet_all)?;
    Some(Failure {
        kind: error.kind.unwrap_or(ErrorKind::User),
        cause: error.cause.as_deref().map(Cause::named),
        ..Failure::permanent(
            code::named(&error.code),
            format!(
                "item {first} could not run, and neither would the others: {}",
                error.message
            ),
        )
    })
}

fn has_any_run(items: &ArrayStatus) -> bool {
    items.running + items.succeeded > 0 || items.failures.iter().any(|group| group.exit_code.is_some())
}

/// Whether nothing runs, and all the latest Pods have failed with this code.
fn keeps_failing(items: &ArrayStatus, code: &str, items_per_pod: u32) -> bool {
    let since_a_success = items.succeeded_indexes.last().unwrap_or(0)..u32::MAX;
    let alike = items.failures.iter().filter(|group| group.code == code);
    let in_a_row: u32 = alike
        .map(|group| group.indexes.within(since_a_success.clone()).len())
        .sum();
    items.running == 0 && in_a_row >= HOPELESS_PODS.saturating_mul(items_per_pod)
}

fn stage(
    items: &ArrayStatus,
    steering: Steering,
    gave_up: Option<Failure>,
    active: &[ActiveChild],
) -> ArrayStage {
    if gave_up.is_some() {
        return ArrayStage::Ended(gave_up);
    }
    if items.succeeded + items.failed >= items.total {
        return ArrayStage::Ended(failure_of_the_whole(items, ""));
    }
    if let Some(limit) = steering.max_failures.filter(|limit| items.failed > *limit) {
        return ArrayStage::Ended(failure_of_the_whole(
            items,
            &format!(", which is more than maxFailures of {limit}"),
        ));
    }
    let waiting = active
        .iter()
        .filter_map(|child| Some((child.first_index, child.waiting.as_ref()?)));
    // These two waits are the array's own doing, and children show them until they have heard that it is over.
    let waiting =
        waiting.filter(|(_, (cause, message))| message != SUSPENDED && *cause != Cause::Parallelism);
    match waiting.min_by_key(|(index, _)| *index) {
        Some((index, (cause, message))) if items.running == 0 => {
            ArrayStage::Waiting(*cause, format!("item {index}: {message}"))
        }
        _ => ArrayStage::UnderWay,
    }
}
