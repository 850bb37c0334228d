//! Everything that is printed passes here, so no control character of anyone's reaches a terminal.

use std::{
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicI32, AtomicUsize, Ordering},
};

use serde_json::{Value, json};
use taskaction_api::{reason, text};

use crate::arguments::Format;

/// A longer cell pushes the rest of its row aside.
const WIDEST_COLUMN: usize = 80;

/// The exit code when the reader has gone, as after `| head`.
static BROKEN_PIPE_CODE: AtomicI32 = AtomicI32::new(0);
static LOG_BYTES: AtomicUsize = AtomicUsize::new(0);

/// For a command whose exit code is a verdict: it must not exit 0 without one. A shell reports 141 for
/// any program that a broken pipe has ended.
pub fn fail_on_broken_pipe() {
    BROKEN_PIPE_CODE.store(141, Ordering::Relaxed);
}

/// A reader that has gone ends the program quietly.
pub fn write(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        let is_quiet = error.kind() == io::ErrorKind::BrokenPipe;
        if !is_quiet {
            note(&format!("error: cannot write the output: {error}"));
        }
        std::process::exit(if is_quiet {
            BROKEN_PIPE_CODE.load(Ordering::Relaxed)
        } else {
            2
        });
    }
}

pub fn line(text: &str) {
    write(format!("{}\n", clean(text)).as_bytes());
}

/// On standard error.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", clean(text));
}

/// Replaces the line of standard error that the cursor is in. That must be a terminal.
pub fn redraw(text: &str) {
    let _ = write!(io::stderr(), "\r\x1b[K{}", clean(text));
}

/// A task's own output stays as it is for a pipe or a file.
pub fn log(bytes: &[u8]) {
    LOG_BYTES.fetch_add(bytes.len(), Ordering::Relaxed);
    if io::stdout().is_terminal() {
        write(clean(&String::from_utf8_lossy(bytes)).as_bytes());
    } else {
        write(bytes);
    }
}

/// How much [`log`] has printed.
pub fn log_bytes() -> usize {
    LOG_BYTES.load(Ordering::Relaxed)
}

/// `before`, then an action's state, in colour on a terminal.
pub fn headline(before: &str, state: &str) {
    let colour = match state {
        reason::COMPLETED => 32,
        reason::PERMANENT_FAILURE | reason::TIMED_OUT | reason::ABORTED => 31,
        _ => 33,
    };
    if io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) {
        write(format!("{}\x1b[1;{colour}m{}\x1b[0m\n", clean(before), clean(state)).as_bytes());
    } else {
        line(&format!("{before}{state}"));
    }
}

/// With no rows it prints nothing, as kubectl does.
pub fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; COLUMNS] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
            .min(WIDEST_COLUMN)
    });
    for row in rows.iter().filter(|_| rows.len() > 1) {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{:width$}", cell.replace('\n', " ")))
            .collect();
        line(cells.join("   ").trim_end());
    }
}

pub fn data(format: Format, value: &Value) {
    let text = match format {
        Format::Json | Format::Csv => format!("{value:#}\n"),
        Format::Yaml => serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n")),
    };
    write(clean(&text).as_bytes());
}

/// In a form that `kubectl apply` reads.
pub fn manifests(format: Option<Format>, values: &[Value]) {
    match (format, values) {
        (Some(Format::Json), [only]) => data(Format::Json, only),
        (Some(Format::Json), _) => data(Format::Json, &list(json!(values))),
        _ => documents(values),
    }
}

/// As a YAML stream.
pub fn documents(values: &[Value]) {
    for value in values {
        line("---");
        data(Format::Yaml, value);
    }
}

fn clean(text: &str) -> String {
    text::capped(text, usize::MAX)
}

pub fn list(items: Value) -> Value {
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = items;
    list
}
