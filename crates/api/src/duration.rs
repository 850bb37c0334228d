//! Durations as Kubernetes writes them: `90s`, `1h30m`, `500ms`.

use std::{fmt::Write, time::Duration};

use k8s_openapi::jiff::SignedDuration;

/// What the CRD accepts.
pub const PATTERN: &str = r"^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration: write it like 90s, 10m or 1h30m")]
pub struct InvalidDuration(String);

/// Reads a duration as Go does, with its units in any order and each as often as wanted. It also reads
/// spellings that the CRD does not allow but flags do, such as `7d`, `2 hours` and `PT2H`.
pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    let exact = |part: &str| Duration::try_from(part.parse::<SignedDuration>().ok()?).ok();
    let read =
        |part: &str| exact(part).or_else(|| exact(&format!("{}h", part.strip_suffix('d')?))?.checked_mul(24));
    let is_same_term = |left: &u8, right: &u8| !left.is_ascii_alphabetic() || right.is_ascii_alphabetic();
    let sum_of_terms = || {
        let mut terms = text
            .as_bytes()
            .chunk_by(is_same_term)
            .map(|term| read(str::from_utf8(term).ok()?));
        let first = terms.next()??;
        terms.try_fold(first, |sum, term| sum.checked_add(term?))
    };
    read(text)
        .or_else(sum_of_terms)
        .ok_or_else(|| InvalidDuration(text.to_owned()))
}

/// The shortest text that [`parse`] reads back, to the millisecond.
pub fn format(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [
        (seconds / 3600, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
        (duration.subsec_millis().into(), "ms"),
    ];
    let mut text = String::new();
    for (count, unit) in parts.into_iter().filter(|(count, _)| *count > 0) {
        let _ = write!(text, "{count}{unit}");
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_kubernetes_spellings() {
        for (text, millis, canonical) in [
            ("0s", 0, "0s"),
            ("500ms", 500, "500ms"),
            ("90s", 90_000, "1m30s"),
            ("1.5h", 5_400_000, "1h30m"),
            ("1d12h", 129_600_000, "36h"),
            ("30m2h", 9_000_000, "2h30m"),
            ("1.5h30m", 7_200_000, "2h"),
            ("1s1s500ms", 2_500, "2s500ms"),
            ("48h0m1s", 172_801_000, "48h1s"),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
            assert_eq!(format(Duration::from_millis(millis)), canonical);
        }
    }

    #[test]
    fn refuses_what_is_not_a_length_of_time() {
        for text in [
            "",
            "10",
            "-1s",
            "1w",
            "-1d",
            "d",
            "ten seconds",
            "99999999999999999999h",
        ] {
            assert_eq!(parse(text), Err(InvalidDuration(text.to_owned())));
        }
    }
}
