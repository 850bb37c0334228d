//! Passes an item's output on, with its mark before each line.

use std::io::{self, Write};

pub struct MarkedLines<W> {
    output: W,
    is_in_a_line: bool,
}

impl<W: Write> MarkedLines<W> {
    pub fn new(output: W) -> Self {
        Self {
            output,
            is_in_a_line: false,
        }
    }

    /// A line that has not ended is passed on too, so its length costs no memory.
    pub fn write(&mut self, mark: &str, bytes: &[u8]) -> io::Result<()> {
        let mut marked = Vec::with_capacity(bytes.len() + mark.len());
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if !self.is_in_a_line {
                marked.extend(mark.as_bytes());
            }
            marked.extend(line);
            self.is_in_a_line = !line.ends_with(b"\n");
        }
        self.output.write_all(&marked)?;
        self.output.flush()
    }

    /// So that the next item begins a line of its own.
    pub fn end_line(&mut self) -> io::Result<()> {
        if self.is_in_a_line {
            self.write("", b"\n")
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_each_line_once_however_it_arrives() {
        let mut lines = MarkedLines::new(Vec::new());
        for piece in ["a", "b\n\nc\n", "d"] {
            lines.write("[7] ", piece.as_bytes()).unwrap();
        }
        lines.end_line().unwrap();
        lines.end_line().unwrap();
        assert_eq!(lines.output, b"[7] ab\n[7] \n[7] c\n[7] d\n");
    }
}
