//! The ids of an action's spans. They follow from its UID, so a task can be told its span before that has been sent.

use std::fmt;

use crate::name::stable_hash;

/// A span's place in a trace, which is written as the W3C's `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub trace_id: u128,
    pub id: u64,
    pub is_sampled: bool,
}

impl Span {
    /// `None` unless the text is valid. The standard then asks for a new trace.
    pub fn parse(traceparent: &str) -> Option<Self> {
        let hex = |text: &str, digits| {
            let is_hex = text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
            u128::from_str_radix(text, 16).ok().filter(|_| is_hex)
        };
        let [version, trace_id, id, flags, ..] = traceparent.trim().splitn(5, '-').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        hex(version, 2).filter(|version| *version != 0xff)?;
        let span = Self {
            trace_id: hex(trace_id, 32)?,
            id: hex(id, 16)?.try_into().ok()?,
            is_sampled: hex(flags, 2)? & 1 == 1,
        };
        (span.trace_id != 0 && span.id != 0).then_some(span)
    }

    /// The span of the whole action. Without a `parent`, the trace's id is the action's UID.
    pub fn of_action(uid: &str, parent: Option<Self>) -> Self {
        let own_trace =
            || u128::from_str_radix(&uid.replace('-', ""), 16).unwrap_or(stable_hash(uid, 1).into());
        Self {
            trace_id: parent.map_or_else(own_trace, |parent| parent.trace_id),
            id: stable_hash(uid, 2),
            is_sampled: parent.is_none_or(|parent| parent.is_sampled),
        }
    }

    /// An attempt's span is named after its workload.
    pub fn child(self, name: &str) -> Self {
        Self {
            id: stable_hash(&format!("{:x}/{name}", self.id), 2),
            ..self
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "00-{:032x}-{:016x}-{:02x}",
            self.trace_id,
            self.id,
            u8::from(self.is_sampled)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_joined() {
        let valid = format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8));
        assert_eq!(Span::parse(&valid).unwrap().to_string(), valid);
        for (from, to) in [
            ("00-", "ff-"),
            ("ab", "00"),
            ("cd", "00"),
            ("-01", "-+1"),
            ("-01", ""),
            ("-ab", "-"),
        ] {
            assert_eq!(Span::parse(&valid.replace(from, to)), None, "{to}");
        }
    }
}
