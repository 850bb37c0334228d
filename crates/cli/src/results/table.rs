//! Prints rows as a table, as CSV or as data. Unless they are sorted, only one is held at a time.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    io::{self, BufWriter, Write},
};

use serde_json::{Value, json};
use taskaction_api::text;

use crate::{Error, arguments::Format, output};

/// Each row has a cell in every column, so results that all have other keys would cost the square of their number.
const MOST_COLUMNS: usize = 300;
const WIDEST_CELL: usize = 60;

/// In the order in which they are printed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    Name,
    Index,
    Variable(String),
    Outcome,
    Error,
    ExitCode,
    Duration,
    Result,
    ResultKey(String),
}

pub type Row = BTreeMap<Column, Value>;

struct Heading {
    column: Column,
    title: String,
    width: usize,
}

/// `rows` is called twice.
pub fn print<R: Iterator<Item = Row>>(
    rows: impl Fn() -> R,
    sort_by: Option<&str>,
    format: Option<Format>,
) -> Result<(), Error> {
    let headings = headings(rows());
    if headings.len() > MOST_COLUMNS && !matches!(format, Some(Format::Json | Format::Yaml)) {
        let problem = format!(
            "there are {} columns, and the limit is {MOST_COLUMNS}; -o json has none",
            headings.len()
        );
        return Err(Error::Input(problem));
    }
    let rows: Box<dyn Iterator<Item = Row>> = match sort_by {
        Some(title) => Box::new(sorted(rows().collect(), &headings, title)?.into_iter()),
        None => Box::new(rows()),
    };
    let mut out = BufWriter::with_capacity(64 << 10, Stdout);
    let written = match format {
        None => write_table(&mut out, &headings, rows),
        Some(Format::Csv) => write_csv(&mut out, &headings, rows),
        Some(format) => write_data(&mut out, &headings, rows, format),
    };
    written
        .and(out.flush())
        .map_err(|error| Error::Input(format!("cannot write the output: {error}")))
}

/// A variable or a key of a result that has the title of another column gets a prefix.
fn headings(rows: impl Iterator<Item = Row>) -> Vec<Heading> {
    const FIXED: [&str; 7] = [
        "name", "index", "outcome", "error", "exitCode", "duration", "result",
    ];
    let mut widths = BTreeMap::new();
    for (column, value) in rows.flatten() {
        let width: &mut usize = widths.entry(column).or_default();
        *width = short(&value).chars().count().max(*width);
    }
    let heading = |(column, width): (&Column, &usize)| {
        let is_taken =
            |name: &str| FIXED.contains(&name) || name.starts_with("result.") || name.starts_with("env.");
        let title = match column {
            Column::Name => "name".to_owned(),
            Column::Index => "index".to_owned(),
            Column::Outcome => "outcome".to_owned(),
            Column::Error => "error".to_owned(),
            Column::ExitCode => "exitCode".to_owned(),
            Column::Duration => "duration".to_owned(),
            Column::Result => "result".to_owned(),
            Column::Variable(name) if is_taken(name) => format!("env.{name}"),
            Column::ResultKey(key)
                if is_taken(key) || widths.contains_key(&Column::Variable(key.clone())) =>
            {
                format!("result.{key}")
            }
            Column::Variable(name) | Column::ResultKey(name) => name.clone(),
        };
        Heading {
            column: column.clone(),
            width: short(&json!(title)).chars().count().max(*width),
            title,
        }
    };
    widths.iter().map(heading).collect()
}

/// Numbers come before text, and rows without the cell come last in either direction.
fn sorted(mut rows: Vec<Row>, headings: &[Heading], sort_by: &str) -> Result<Vec<Row>, Error> {
    let title = sort_by.strip_prefix('-').unwrap_or(sort_by);
    let Some(Heading { column, .. }) = headings.iter().find(|heading| heading.title == title) else {
        let titles: Vec<_> = headings.iter().map(|heading| heading.title.as_str()).collect();
        return Err(Error::Input(format!(
            "--sort-by: there is no column {title}, only {}",
            titles.join(", ")
        )));
    };
    let direct = |order: Ordering| if title == sort_by { order } else { order.reverse() };
    rows.sort_by(|left, right| {
        let [left, right] = [left, right].map(|row| row.get(column).map(cell).unwrap_or_default());
        match (number(&left), number(&right)) {
            (Some(left), Some(right)) => direct(left.total_cmp(&right)),
            (None, None) if !left.is_empty() && !right.is_empty() => direct(left.cmp(&right)),
            (first, second) => (left.is_empty(), first.is_none()).cmp(&(right.is_empty(), second.is_none())),
        }
    });
    Ok(rows)
}

fn write_table(
    out: &mut impl Write,
    headings: &[Heading],
    rows: impl Iterator<Item = Row>,
) -> io::Result<()> {
    let header = headings
        .iter()
        .map(|it| (it.column.clone(), json!(it.title)))
        .collect();
    for row in [header].into_iter().chain(rows) {
        let padded = |it: &Heading| {
            format!(
                "{:1$}",
                row.get(&it.column).map(short).unwrap_or_default(),
                it.width
            )
        };
        writeln!(
            out,
            "{}",
            headings
                .iter()
                .map(padded)
                .collect::<Vec<_>>()
                .join("  ")
                .trim_end()
        )?;
    }
    Ok(())
}

fn write_csv(out: &mut impl Write, headings: &[Heading], rows: impl Iterator<Item = Row>) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(
        headings
            .iter()
            .map(|heading| never_a_formula(heading.title.clone())),
    )?;
    for row in rows {
        writer.write_record(
            headings
                .iter()
                .map(|it| never_a_formula(row.get(&it.column).map(cell).unwrap_or_default())),
        )?;
    }
    writer.flush()
}

fn write_data(
    out: &mut impl Write,
    headings: &[Heading],
    rows: impl Iterator<Item = Row>,
    format: Format,
) -> io::Result<()> {
    let titles: BTreeMap<_, _> = headings
        .iter()
        .map(|heading| (&heading.column, &heading.title))
        .collect();
    let mut before = "[";
    for row in rows {
        let object: BTreeMap<_, _> = row
            .iter()
            .filter_map(|(column, value)| Some((*titles.get(column)?, value)))
            .collect();
        if matches!(format, Format::Yaml) {
            out.write_all(
                serde_saphyr::to_string(&[object])
                    .map_err(io::Error::other)?
                    .as_bytes(),
            )?;
        } else {
            write!(
                out,
                "{}\n  {}",
                std::mem::replace(&mut before, ","),
                json!(object)
            )?;
        }
    }
    if before == "," {
        writeln!(out, "\n]")
    } else {
        Ok(())
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A cell of the table, on one line.
fn short(value: &Value) -> String {
    text::capped(&cell(value), WIDEST_CELL).replace(['\n', '\t'], " ")
}

fn number(cell: &str) -> Option<f64> {
    cell.parse().ok().filter(|number: &f64| number.is_finite())
}

/// A spreadsheet takes a cell for text if it begins with an apostrophe. Some split cells at `;`, a tab or a line break too,
/// whatever the quotes say, so what follows those gets one as well.
fn never_a_formula(cell: String) -> String {
    if number(&cell).is_some() {
        return cell;
    }
    let guarded = cell.split_inclusive([';', '\t', '\n', '\r']).map(|piece| {
        let start = piece.trim_start_matches(|it: char| it.is_whitespace() || it == '"');
        let is_a_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_a_formula {
            format!("'{piece}")
        } else {
            piece.to_owned()
        }
    });
    guarded.collect()
}

struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        output::log(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_and_numbers_stay_numbers() {
        for (cell, expected) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-2+3", "'-2+3"),
            ("-inf", "'-inf"),
            ("a;=B1", "a;'=B1"),
            ("\t+A1", "\t'+A1"),
            ("-1.5e-3", "-1.5e-3"),
            ("a=b", "a=b"),
        ] {
            assert_eq!(never_a_formula(cell.to_owned()), expected);
        }
    }

    #[test]
    fn numbers_are_sorted_as_numbers_and_gaps_come_last() {
        let key = Column::ResultKey("index".to_owned());
        let rows =
            [json!(null), json!("10"), json!("x"), json!(9)].map(|value| Row::from([(key.clone(), value)]));
        let headings = headings(rows.iter().cloned());
        for (sort_by, expected) in [("result.index", "9 10 x "), ("-result.index", "10 9 x ")] {
            let rows = sorted(rows.to_vec(), &headings, sort_by).unwrap();
            assert_eq!(
                rows.iter()
                    .map(|row| cell(&row[&key]))
                    .collect::<Vec<_>>()
                    .join(" "),
                expected
            );
        }
    }
}
