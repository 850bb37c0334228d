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

/// FNV-1a. Stored names depend on it, so it can never change, as the standard hasher may.
pub(crate) fn stable_hash(uid: &str, salt: i32) -> u64 {
    let bytes = salt.to_be_bytes().into_iter().chain(uid.bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
