//! The names of workloads. Later releases must find them again, so no rule here can change.

use taskaction_api::text;

use crate::{Action, LOCAL_TARGET};

/// What the kind of a workload allows its name to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NameLimit {
    pub length: u8,
    /// False if it becomes part of a host name.
    pub allows_dots: bool,
}

const OF_A_POD: NameLimit = NameLimit {
    length: 253,
    allows_dots: true,
};

/// `<action>-<attempt from 0>`, and a hash where that alone would not be unique.
pub(crate) fn workload_name(action: &Action, attempt: i32, launch: i32, target: &str) -> String {
    let index = attempt.saturating_sub(1);
    let limit = action.name_limit.unwrap_or(OF_A_POD);
    let longest = usize::from(limit.length);
    let stem = action
        .name
        .split_once('.')
        .filter(|_| !limit.allows_dots)
        .map_or(&*action.name, |(stem, _)| stem);
    let plain = format!("{}-{index}", action.name);
    if launch == 0 && target == LOCAL_TARGET && plain.len() <= longest && stem == action.name {
        return plain;
    }
    let suffix = format!("-{index}-{:010x}", stable_hash(&action.uid, launch) >> 24);
    format!(
        "{}{suffix}",
        text::name_stem(stem, longest.saturating_sub(suffix.len()))
    )
}

/// Whether an action of this name could have given a workload this one. It tells a workload from a
/// copy of it, which has the same labels and annotations.
pub fn is_workload_name(action: &str, workload: &str) -> bool {
    let is_index = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_hash = |text: &str| text.len() == 10 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let Some((rest, last)) = workload.rsplit_once('-') else {
        return false;
    };
    let has_stem = |(stem, index): (&str, &str)| is_index(index) && action.starts_with(stem);
    (rest == action && is_index(last)) || (is_hash(last) && rest.rsplit_once('-').is_some_and(has_stem))
}

/// A short digest of an action's work, by which its workload is recognized after a restore.
pub fn fingerprint(work: &str) -> u64 {
    stable_hash(work, 0)
}

/// FNV-1a. Stored names depend on it, and the standard library's hasher may change between releases.
pub(crate) fn stable_hash(text: &str, salt: i32) -> u64 {
    let bytes = salt.to_be_bytes().into_iter().chain(text.bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}
