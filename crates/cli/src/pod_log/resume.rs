//! Remembers how much of a log has been printed, so that a new stream neither loses nor repeats a line.
//!
//! The kubelet puts a timestamp before each line, and can start a stream only at a whole second. A new
//! stream therefore overlaps the last, and the timestamps tell which of its lines are known.

use std::collections::BTreeMap;

use taskaction_api::Timestamp;

/// Lines of standard output and standard error may be stored slightly out of order.
const OVERLAP_SECONDS: i64 = 1;

#[derive(Default)]
pub struct Printed {
    /// For each recent timestamp: how many bytes have been printed, and how many this stream has brought.
    lines: BTreeMap<Timestamp, (usize, usize)>,
    /// The timestamp of the line that this stream is in the middle of.
    open_line: Option<Timestamp>,
    unwanted_before: Option<Timestamp>,
    is_mid_line: bool,
    total: usize,
    first: Option<Timestamp>,
    /// The latest line that an earlier stream brought, until this one has brought its first.
    resumed_after: Option<Timestamp>,
    /// A stream began after the lines that we had, because the kubelet had rotated those away.
    pub has_gap: bool,
}

impl Printed {
    pub fn is_in_a_line(&self) -> bool {
        self.open_line.is_some()
    }

    pub fn total(&self) -> usize {
        self.total
    }

    /// Prepares for a new stream, and returns the time from which it must start. If only the log's
    /// tail was asked for, the lines before those that we have seen stay unwanted.
    pub fn resume(&mut self, is_tail: bool) -> Option<Timestamp> {
        self.unwanted_before = self.lines.keys().next().copied().filter(|_| is_tail);
        self.lines.values_mut().for_each(|(_, brought)| *brought = 0);
        self.open_line = None;
        self.resumed_after = self.lines.keys().next_back().copied();
        self.horizon()
    }

    /// The stream is that of a restarted container, whose log does not overlap the last one's.
    pub fn begin_next_container(&mut self) {
        self.resumed_after = None;
    }

    /// Takes a line, or a piece of one. Returns whether it starts an output line, and the part that is new.
    pub fn add<'a>(&mut self, piece: &'a [u8]) -> (bool, &'a [u8]) {
        let (time, text) = match (self.open_line, split(piece)) {
            (Some(time), _) => (time, piece),
            (None, Some(line)) => line,
            // The stream ended within a timestamp.
            (None, None) => return (false, &[]),
        };
        self.open_line = (!text.ends_with(b"\n")).then_some(time);
        self.first.get_or_insert(time);
        self.has_gap |= self.resumed_after.take().is_some_and(|latest| time > latest);
        if Some(time) < self.unwanted_before {
            return (false, &[]);
        }
        let (printed, brought) = self.lines.entry(time).or_default();
        let new = text.get(printed.saturating_sub(*brought)..).unwrap_or_default();
        *printed += new.len();
        *brought += text.len();
        self.total += new.len();
        let horizon = self.horizon().unwrap_or_default();
        while self
            .lines
            .first_key_value()
            .is_some_and(|(time, _)| *time < horizon)
        {
            self.lines.pop_first();
        }
        let starts_line = !self.is_mid_line;
        self.is_mid_line = new.last().map_or(self.is_mid_line, |last| *last != b'\n');
        (starts_line, new)
    }

    /// Whether the log's last line, of which this is the start, has been printed.
    pub fn has_reached(&self, last_line: &[u8]) -> bool {
        // The kubelet splits a very long line, and gives the time of its last part here.
        split(last_line).is_none_or(|(time, _)| {
            self.lines.contains_key(&time) || self.lines.values().any(|(printed, _)| *printed > 16_000)
        })
    }

    /// Whether the kubelet's file, of which this is the start, begins later than what we have printed.
    pub fn was_rotated(&self, first_line: &[u8]) -> bool {
        self.first
            .is_some_and(|first| split(first_line).is_none_or(|(time, _)| time > first))
    }

    fn horizon(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.lines.last_key_value()?.0.as_second() - OVERLAP_SECONDS).ok()
    }
}

/// The kubelet has sent its status 200 before it meets an error, so it writes the error where the log would go on.
/// Returns the log before that, and the error.
pub fn split_off_error(piece: &[u8], is_mid_line: bool) -> (&[u8], Option<String>) {
    const OPENINGS: [&str; 6] = [
        "unable to retrieve container logs for ",
        "failed to try resolving symlinks in path ",
        "failed to open log file ",
        "failed to read log file ",
        "failed to create fsnotify watcher: ",
        "failed to watch file ",
    ];
    let lacks_timestamp = !is_mid_line && piece.first().is_some_and(|first| !first.is_ascii_digit());
    // A task may print the same words, but the kubelet's own end the stream with no newline.
    let start_of = |words: &&str| {
        piece
            .windows(words.len())
            .rposition(|window| window == words.as_bytes())
    };
    let start = if lacks_timestamp {
        Some(0)
    } else if piece.ends_with(b"\n") {
        None
    } else {
        OPENINGS.iter().find_map(start_of)
    };
    let (log, error) = piece.split_at(start.unwrap_or(piece.len()));
    (
        log,
        start.map(|_| String::from_utf8_lossy(error).trim().to_owned()),
    )
}

fn split(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (time, text) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
    Some((str::from_utf8(time).ok()?.parse().ok()?, text.get(1..)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_is_cut_anywhere_resumes_with_no_byte_lost_or_repeated() {
        let lines = [
            ("00.1", "one\n"),
            ("05.3", "same\n"),
            ("05.3", "same\n"),
            ("05.2", "late\n"),
            ("09.0", "no newline"),
        ];
        let stream = |since: Option<Timestamp>| {
            let stamped = lines
                .iter()
                .map(|(second, text)| (format!("2030-01-01T00:00:{second}Z"), text));
            stamped
                .filter(|(time, _)| time.parse().ok() >= since)
                .map(|(time, text)| format!("{time} {text}"))
                .collect::<Vec<_>>()
                .concat()
        };
        for cut in 0..stream(None).len() {
            let mut printed = Printed::default();
            let mut output = Vec::new();
            for length in [cut, usize::MAX] {
                let bytes: Vec<_> = stream(printed.resume(false)).bytes().take(length).collect();
                bytes
                    .split_inclusive(|byte| *byte == b'\n')
                    .for_each(|piece| output.extend(printed.add(piece).1));
            }
            assert_eq!(
                String::from_utf8_lossy(&output),
                "one\nsame\nsame\nlate\nno newline",
                "cut at {cut}"
            );
            assert!(
                printed.has_reached(b"2030-01-01T00:00:09Z no")
                    && !printed.has_reached(b"2030-01-01T00:00:09.5Z more")
            );
        }
    }

    #[test]
    fn a_rotation_shows_as_a_stream_that_does_not_overlap_the_last() {
        for (resumed_at, has_gap) in [("04.5", false), ("05.0", false), ("05.1", true)] {
            let line = |second| format!("2030-01-01T00:00:{second}Z text\n");
            let mut printed = Printed::default();
            printed.add(line("05.0").as_bytes());
            printed.resume(false);
            printed.add(line(resumed_at).as_bytes());
            printed.add(line("09.0").as_bytes());
            assert_eq!(printed.has_gap, has_gap, "{resumed_at}");
            assert_eq!(
                printed.was_rotated(line(resumed_at).as_bytes()),
                has_gap,
                "{resumed_at}"
            );
            assert!(printed.was_rotated(b""));
        }
    }

    #[test]
    fn the_kubelets_errors_are_told_from_the_tasks_output() {
        let error = "failed to create fsnotify watcher: too many open files";
        let stamped = |text: &str| format!("2030-01-01T00:00:00Z {text}");
        for (log, error, is_mid_line) in [
            (String::new(), Some(error), false),
            (String::new(), Some("words of a newer kubelet"), false),
            (stamped("no newline"), Some(error), false),
            (stamped(&format!("{error}\n")), None, false),
            ("the rest of a long line\n".to_owned(), None, true),
            ("2030-01".to_owned(), None, false),
        ] {
            let piece = log.clone() + error.unwrap_or_default();
            assert_eq!(
                split_off_error(piece.as_bytes(), is_mid_line),
                (log.as_bytes(), error.map(str::to_owned))
            );
        }
    }
}
