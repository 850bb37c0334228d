//! Edits to `status.array`, which keep its counts right and its size bounded.

use std::cmp::Reverse;

use taskaction_api::{ArrayStatus, FailedItems, text};
use taskaction_items::Indexes;

use crate::{Failure, code};

/// With the longest conditions and history, a status then stays under 256 KiB.
const SIZE_LIMIT: usize = 180 << 10;
const MESSAGE_LIMIT: usize = 256;
/// The field names of a group, its exit code and the punctuation.
const GROUP_OVERHEAD: usize = 64;

pub fn add_successes(items: &mut ArrayStatus, indexes: &Indexes) {
    items.succeeded_indexes.add(indexes);
    items.succeeded = items.succeeded_indexes.len();
}

pub fn add_failures(items: &mut ArrayStatus, new: FailedItems) {
    items.failed_indexes.add(&new.indexes);
    items.failed = items.failed_indexes.len();
    let is_alike = |group: &&mut FailedItems| (&group.code, group.exit_code) == (&new.code, new.exit_code);
    match items.failures.iter_mut().find(is_alike) {
        Some(group) => group.indexes.add(&new.indexes),
        None if new.indexes.is_empty() => {}
        None => items.failures.push(FailedItems {
            message: text::capped(&new.message, MESSAGE_LIMIT),
            ..new
        }),
    }
}

pub fn is_too_scattered(items: &ArrayStatus) -> bool {
    // JSON may need two bytes for one of a message.
    let size =
        |it: &FailedItems| it.indexes.text_length() + it.code.len() + 2 * it.message.len() + GROUP_OVERHEAD;
    let of_groups: usize = items.failures.iter().map(size).sum();
    of_groups + items.succeeded_indexes.text_length() + items.failed_indexes.text_length() > SIZE_LIMIT
}

pub fn too_scattered(items: &ArrayStatus) -> Failure {
    const WHY: &str = ", and status has no room to list any more that are so scattered";
    failure_of_the_whole(items, WHY)
        .unwrap_or_else(|| Failure::permanent(code::ITEMS_FAILED, format!("some items have failed{WHY}")))
}

/// `None` if no item has failed. `remark` follows the count.
pub fn failure_of_the_whole(items: &ArrayStatus, remark: &str) -> Option<Failure> {
    let commonest = items
        .failures
        .iter()
        .min_by_key(|group| Reverse(group.indexes.len()))?;
    let message = format!(
        "{} of {} items failed{remark}; {} succeeded; the commonest cause is {}, with {}: {}",
        items.failed,
        items.total,
        items.succeeded,
        commonest.code,
        commonest.indexes.len(),
        commonest.message
    );
    Some(Failure::permanent(code::ITEMS_FAILED, message))
}
