//! Reads the file of `--items`: CSV with a header, JSON lines, or plain lines.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    io,
    path::Path,
};

use csv::{ReaderBuilder, StringRecord};
use serde_json::value::RawValue;
use taskaction_documents::Error;
use taskaction_items::{ItemValue, Variables, is_variable_name};

/// The variable of a plain line.
const ITEM: &str = "ITEM";
const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// No value can have a NUL. If this last line is not read as a row of its own, a quote was never closed.
const END: &str = "\0";

/// The line, if one is at fault, and the problem.
type Mistake = (Option<u64>, String);

pub fn read(path: &Path) -> Result<Vec<Variables>, Error> {
    let text = if path == "-" {
        taskaction_documents::read_text(io::stdin())
    } else {
        File::open(path)
            .map_err(|error| (None, error.to_string()))
            .and_then(taskaction_documents::read_text)
    };
    let extension = path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    text.and_then(|text| parse(&text, &extension))
        .map_err(|(line, problem)| Error {
            file: path.display().to_string(),
            line,
            problem,
        })
}

fn parse(text: &str, extension: &str) -> Result<Vec<Variables>, Mistake> {
    let text = &text
        .trim_end_matches('\x1a')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let lines = || {
        (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim().is_empty())
    };
    let first = lines().next().map_or("", |(_, line)| line.trim_start());
    let looks_like_a_header = first.contains(DELIMITERS)
        && first
            .split(DELIMITERS)
            .all(|name| is_variable_name(name.trim_matches([' ', '"'])));
    let items = match extension {
        "csv" | "tsv" => table(text)?,
        "json" | "jsonl" | "ndjson" => lines().map(json_line).collect::<Result<_, _>>()?,
        "txt" => lines().map(plain_line).collect::<Result<_, _>>()?,
        _ if first.starts_with('{') => lines().map(json_line).collect::<Result<_, _>>()?,
        _ if looks_like_a_header => table(text)?,
        _ => lines().map(plain_line).collect::<Result<_, _>>()?,
    };
    if items.is_empty() {
        Err((None, "it has no items".to_owned()))
    } else {
        Ok(items)
    }
}

fn plain_line((number, line): (u64, &str)) -> Result<Variables, Mistake> {
    if line.ends_with([' ', '\t']) {
        return Err((
            Some(number),
            "this line ends in a space; remove that, or use JSON lines if it is meant".to_owned(),
        ));
    }
    Ok([(ITEM.to_owned(), ItemValue::Text(line.to_owned()))].into())
}

fn json_line((number, line): (u64, &str)) -> Result<Variables, Mistake> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(line).map_err(|error| {
        (
            Some(number),
            format!("each line must be one JSON object: {error}"),
        )
    })?;
    let variable = |(name, value): (String, &RawValue)| {
        check_name(&name).map_err(|problem| (Some(number), problem))?;
        // A number keeps its spelling, so 3.10 does not become 3.1.
        let text = serde_json::from_str::<Option<String>>(value.get())
            .map_or(value.get().to_owned(), Option::unwrap_or_default);
        Ok((name, ItemValue::Text(text)))
    };
    fields.into_iter().map(variable).collect()
}

fn table(text: &str) -> Result<Vec<Variables>, Mistake> {
    // Excel names the delimiter in a first line of this form. No name can have one, so the header shows it too.
    let delimiter = text
        .lines()
        .find(|line| !line.trim().is_empty())
        .and_then(|line| line.matches(DELIMITERS).next());
    let mut reader = ReaderBuilder::new();
    reader
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter.unwrap_or(",").as_bytes()[0]);
    let with_end = format!("{text}\n{END}");
    let rows: Result<Vec<_>, _> = reader.from_reader(with_end.as_bytes()).into_records().collect();
    let mut rows = rows.map_err(|error| (None, error.to_string()))?;
    // The reader gives the place where it began to look for a row, which is before any empty lines.
    let line_of = |row: &StringRecord| {
        let position = row.position()?;
        let rest = with_end.get(usize::try_from(position.byte()).ok()?..)?;
        Some(position.line() + rest.bytes().take_while(|byte| *byte == b'\n').count() as u64)
    };
    if let Some(last) = rows.pop().filter(|last| *last != [END][..]) {
        return Err((line_of(&last), "a quote is never closed".to_owned()));
    }
    let mut rows = rows
        .iter()
        .filter(|row| row.iter().any(|cell| !cell.trim().is_empty()));
    let Some(header) = rows.find(|row| row.get(0) != Some("sep=")) else {
        return Ok(Vec::new());
    };
    let names = column_names(header).map_err(|problem| (line_of(header), problem))?;
    // Somebody who types `a, b` does so in the header too. Any other space is part of its value.
    let padding = if header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(' ')) {
        " "
    } else {
        ""
    };
    let value = |cell: &str| ItemValue::Text(cell.strip_prefix(padding).unwrap_or(cell).to_owned());
    let item = |row: &StringRecord| {
        if row.len() < names.len() || row.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            let problem = format!(
                "this row has {} cells, and the header has {}",
                row.len(),
                names.len()
            );
            return Err((line_of(row), problem));
        }
        if row
            .iter()
            .map(str::trim)
            .take(names.len())
            .eq(names.iter().copied())
        {
            return Err((line_of(row), "this row repeats the header".to_owned()));
        }
        Ok(names
            .iter()
            .zip(row)
            .map(|(name, cell)| ((*name).to_owned(), value(cell)))
            .collect())
    };
    rows.map(item).collect()
}

/// A spreadsheet may save empty columns after the last.
fn column_names(header: &StringRecord) -> Result<Vec<&str>, String> {
    let mut names: Vec<_> = header.iter().map(str::trim).collect();
    while names.pop_if(|name| name.is_empty()).is_some() {}
    let mut seen = HashSet::new();
    for name in &names {
        check_name(name).map_err(|problem| format!("the first row must be the header, and {problem}"))?;
        if !seen.insert(name) {
            return Err(format!("the column {name} is there twice"));
        }
    }
    Ok(names)
}

fn check_name(name: &str) -> Result<(), String> {
    if is_variable_name(name) {
        return Ok(());
    }
    Err(format!(
        "\"{name:.60}\" cannot name a variable: use letters, digits and _, and begin with neither a digit nor TASKACTION_"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_as_people_save_it_gives_the_same_items() {
        let expected = json!([{"A": "3.10", "B": "x y"}, {"A": "2", "B": ""}]);
        for (text, extension) in [
            ("A,B\n3.10,x y\n2,\n", "csv"),
            ("A,B\n3.10,x y\n2,", ""),
            ("\r\n\"A\"; B \r\n3.10;\"x y\"\r\n;\r\n\r\n2;\r\n", "csv"),
            ("sep=;\rA;B;;\r3.10;x y;;\r2;;;\r", "csv"),
            ("A, B\n3.10, x y\n2, \n", "csv"),
            ("A\tB\n3.10\tx y\n2\t\n", "tsv"),
            ("{\"A\": 3.10, \"B\": \"x y\"}\n\n{\"A\": 2, \"B\": null}", ""),
        ] {
            assert_eq!(json!(parse(text, extension).unwrap()), expected, "{text}");
        }
        assert_eq!(
            json!(parse("a,b\r\n\r\n c\r\n", "txt").unwrap()),
            json!([{"ITEM": "a,b"}, {"ITEM": " c"}])
        );
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, extension, line, words) in [
            (
                "A,B\n1,2\n\n3\n",
                "csv",
                Some(4),
                "has 1 cells, and the header has 2",
            ),
            ("A,B\n1,2,3\n", "csv", Some(2), "has 3 cells"),
            ("A,A\n1,2\n", "csv", Some(1), "there twice"),
            ("A,B\n1,2\nA,B\n", "csv", Some(3), "repeats the header"),
            ("A,B\n1,\"2\n3,4\n", "csv", Some(2), "never closed"),
            ("My sweep\nA,B\n", "csv", Some(1), "must be the header"),
            ("a\nb \n", "txt", Some(2), "ends in a space"),
            ("A,B\n", "csv", None, "no items"),
            ("{\"A\": 1}\n[1]\n", "", Some(2), "one JSON object"),
        ] {
            let (at, problem) = parse(text, extension).unwrap_err();
            assert!(at == line && problem.contains(words), "{text}: {at:?} {problem}");
        }
    }
}
