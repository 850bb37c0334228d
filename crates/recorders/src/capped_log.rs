//! Keeps the start and the end of a log of any length, as it arrives.

use std::{collections::VecDeque, time::Duration};

use taskaction_api::Timestamp;
use taskaction_lifecycle::after;
use taskaction_record::LogState;

/// The kubelet writes a timestamp and a space before each line.
const LONGEST_STAMP: usize = 40;
/// A first line this soon after the container's start is taken for the real first.
const PROMPT: Duration = Duration::from_secs(2);

pub struct CappedLog {
    half: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: u64,
    /// Present while a line's timestamp is arriving.
    stamp: Option<Vec<u8>>,
    first_line_at: Option<Timestamp>,
    /// A line had no timestamp, so it was an error of the kubelet's.
    is_broken: bool,
}

impl CappedLog {
    pub fn new(limit: usize) -> Self {
        Self {
            half: limit / 2,
            start: Vec::new(),
            end: VecDeque::new(),
            left_out: 0,
            stamp: Some(Vec::new()),
            first_line_at: None,
            is_broken: false,
        }
    }

    /// Takes the next bytes of a log with timestamps.
    pub fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.is_broken {
            let delimiter = if self.stamp.is_some() { b' ' } else { b'\n' };
            let end = bytes.iter().position(|byte| *byte == delimiter);
            let piece;
            (piece, bytes) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
            if let Some(stamp) = &mut self.stamp {
                stamp.extend(piece.iter().take(LONGEST_STAMP + 1));
                self.is_broken =
                    stamp.len() > LONGEST_STAMP || stamp.first().is_some_and(|it| !it.is_ascii_digit());
                if let Some(stamp) = self
                    .stamp
                    .take_if(|_| end.is_some())
                    .filter(|_| self.first_line_at.is_none())
                {
                    self.first_line_at = String::from_utf8_lossy(&stamp).trim_end().parse().ok();
                }
            } else {
                self.keep(piece);
                self.stamp = end.map(|_| Vec::with_capacity(LONGEST_STAMP));
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.half - self.start.len()));
        self.start.extend(first);
        let kept = &rest[rest.len().saturating_sub(self.half)..];
        let dropped = (self.end.len() + kept.len()).saturating_sub(self.half);
        self.end.drain(..dropped);
        self.end.extend(kept);
        self.left_out += (dropped + rest.len() - kept.len()) as u64;
    }

    /// `has_ended` says that the stream ended as it should.
    pub fn finish(mut self, has_ended: bool, started_at: Timestamp) -> (LogState, Vec<u8>) {
        let state = match (has_ended && !self.is_broken, self.first_line_at) {
            (false, None) => LogState::Lost,
            (false, Some(_)) => LogState::Partial,
            _ if self.left_out > 0 => LogState::Cut,
            (true, Some(time)) if time > after(started_at, PROMPT) => LogState::WholeUnlessRotated,
            (true, _) => LogState::Whole,
        };
        if self.left_out > 0 {
            self.start
                .extend(format!("\n[... {} bytes are left out here ...]\n", self.left_out).bytes());
        }
        self.start.extend(self.end);
        (state, self.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_start_and_the_end_however_the_bytes_arrive() {
        let stamped = |second: u8, text: &str| -> String {
            text.split_inclusive('\n')
                .flat_map(|line| [format!("1970-01-01T00:00:0{second}.5Z "), line.to_owned()])
                .collect()
        };
        for (stream, has_ended, state, content) in [
            (stamped(0, "a b\n\nc"), true, LogState::Whole, "a b\n\nc"),
            (String::new(), true, LogState::Whole, ""),
            (stamped(5, "a\n"), true, LogState::WholeUnlessRotated, "a\n"),
            (
                stamped(0, "123\n456789\nabc\n"),
                true,
                LogState::Cut,
                "123\n\n[... 7 bytes are left out here ...]\nabc\n",
            ),
            (stamped(0, "a\n"), false, LogState::Partial, "a\n"),
            (
                stamped(0, "a\n") + "failed to read the log",
                true,
                LogState::Partial,
                "a\n",
            ),
            (
                "unable to retrieve container logs".to_owned(),
                true,
                LogState::Lost,
                "",
            ),
        ] {
            for size in [1, 7, 1000] {
                let mut log = CappedLog::new(8);
                stream.as_bytes().chunks(size).for_each(|chunk| log.add(chunk));
                assert_eq!(
                    log.finish(has_ended, Timestamp::UNIX_EPOCH),
                    (state, content.into()),
                    "{stream}"
                );
            }
        }
    }
}
