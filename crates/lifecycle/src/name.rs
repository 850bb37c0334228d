//! The names of workloads. Later releases must find them again, so no rule here can change.

use taskaction_api::text;

use crate::{LOCAL_TARGET, Subject};

const MAX_NAME_LENGTH: usize = 253;

/// `<action>-<attempt from 0>`, as in Flyte, and a hash where that alone would not be unique.
pub(crate) fn workload_name(subject: &Subject, attempt: i32, launch: i32, target: &str) -> String {
    let (index, longest) = (attempt.saturating_sub(1), subject.name_limit.unwrap_or(MAX_NAME_LENGTH));
    let plain = format!("{}-{index}", subject.name);
    if launch == 0 && target == LOCAL_TARGET && plain.len() <= longest {
        return plain;
    }
    let suffix = format!("-{index}-{:010x}", stable_hash(&subject.uid, launch) >> 24);
    format!("{}{suffix}", text::name_stem(&subject.name, longest.saturating_sub(suffix.len())))
}

/// Whether an action of this name could have given a workload this one. It tells a workload from a
/// copy of it, which has the same labels and annotations.
pub fn is_workload_name(action: &str, workload: &str) -> bool {
    let is_index = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_hash = |text: &str| text.len() == 10 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let Some((rest, last)) = workload.rsplit_once('-') else { return false };
    let has_stem = |(stem, index): (&str, &str)| is_index(index) && action.starts_with(stem);
    (rest == action && is_index(last)) || (is_hash(last) && rest.rsplit_once('-').is_some_and(has_stem))
}

/// The name that Flyte's executor gives an object whose usual name is too long for its kind: `f`, and a
/// 32-bit FNV-1a hash in a base 32 of its own.
pub fn flytes_short_name(usual: &str) -> String {
    const DIGITS: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz123456";
    let hash =
        usual.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let digit = |place: u32| {
        char::from(DIGITS[usize::try_from((u64::from(hash) << 3 >> (5 * place)) & 31).unwrap_or(0)])
    };
    std::iter::once('f').chain((0..7).rev().map(digit)).collect()
}

/// A short digest of an action's work, by which its workload is recognized after a restore.
pub fn fingerprint(work: &str) -> u64 {
    stable_hash(work, 0)
}

/// FNV-1a. Stored names depend on it, and the standard library's hasher may change between releases.
pub(crate) fn stable_hash(text: &str, salt: i32) -> u64 {
    let bytes = salt.to_be_bytes().into_iter().chain(text.bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
