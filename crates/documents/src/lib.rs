//! Reads YAML and JSON files as people really save them, with errors that name file, line and field.
//!
//! A file holds any number of [`Document`]s. Each is a tree of JSON values in which every value knows
//! its line, so that a mistake found much later, such as by a schema, can still be pointed at. The size
//! of a file, its depth and the expansion of its aliases are limited.

mod node;

use std::{fs::File, io::Read, path::Path, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::node::Node;

pub const MAX_BYTES: usize = 8 << 20;
pub const MAX_DEPTH: usize = 64;
/// Nodes that aliases may expand to, in all.
pub const MAX_ALIAS_EXPANSION: usize = 100_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}{}: {problem}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    pub file: String,
    pub line: Option<u64>,
    pub problem: String,
}

/// One document of a file, which remembers the line of each of its values.
#[derive(Clone, Debug)]
pub struct Document {
    file: Arc<str>,
    root: Node,
}

pub fn read_file(path: &Path) -> Result<Vec<Document>, Error> {
    let name = path.display().to_string();
    match File::open(path) {
        Ok(file) => read(&name, file),
        Err(error) => Err(Error {
            file: name,
            line: None,
            problem: error.to_string(),
        }),
    }
}

/// The text in `input`, which is UTF-8 unless a byte order mark says otherwise. An error has the line, if
/// one is at fault.
pub fn read_text(input: impl Read) -> Result<String, (Option<u64>, String)> {
    let mut bytes = Vec::new();
    input
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| (None, cause.to_string()))?;
    if bytes.len() > MAX_BYTES {
        return Err((
            None,
            format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20),
        ));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let line = text.lines().take_while(|line| !line.contains('\u{FFFD}')).count() as u64 + 1;
        return Err((
            Some(line),
            "not UTF-8 text, or UTF-16 with a byte order mark".to_owned(),
        ));
    }
    Ok(text.into_owned())
}

/// The documents in `input`, without the empty ones.
pub fn read(name: &str, input: impl Read) -> Result<Vec<Document>, Error> {
    let error = |line, problem: String| Error {
        file: name.to_owned(),
        line,
        problem,
    };
    let text = read_text(input).map_err(|(line, problem)| error(line, problem))?;
    let mut roots: Vec<Node> =
        serde_saphyr::from_multiple_with_options(&text, options()).map_err(|cause| {
            let line = cause.location().map(|at| at.line());
            error(
                line,
                syntax_problem(&cause) + &no_break_space_hint(&text, line).unwrap_or_default(),
            )
        })?;
    for root in &mut roots {
        root.restore_text(&text);
    }
    let file = Arc::<str>::from(name);
    Ok(roots
        .into_iter()
        .filter(|root| !root.is_null())
        .map(|root| Document {
            file: file.clone(),
            root,
        })
        .collect())
}

impl Document {
    pub fn value(&self) -> Value {
        self.root.to_value()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_path_to_error::deserialize(self.value()).map_err(|error| {
            let steps = error.path().iter().map(|segment| match segment {
                Segment::Seq { index } => index.to_string(),
                Segment::Map { key } | Segment::Enum { variant: key } => key.clone(),
                Segment::Unknown => String::new(),
            });
            let problem = match error.path().iter().next() {
                Some(_) => error.to_string(),
                None => error.inner().to_string(),
            };
            self.error_in(steps, problem)
        })
    }

    /// An error on the line of `field` (`spec.targets[0]`), or of its nearest parent that is there.
    pub fn error_at(&self, field: &str, problem: impl Into<String>) -> Error {
        self.error_in(
            field.split(['.', '[', ']']).filter(|step| !step.is_empty()),
            problem.into(),
        )
    }

    /// The elements of the list under `key`, each as a document.
    pub fn into_items(self, key: &str) -> Vec<Self> {
        self.root
            .into_elements_of(key)
            .into_iter()
            .map(|root| Self {
                file: self.file.clone(),
                root,
            })
            .collect()
    }

    /// The text under a key at the top of the document.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.root.child(key)?.as_str()
    }

    fn error_in(&self, steps: impl Iterator<Item = impl AsRef<str>>, problem: String) -> Error {
        let path = steps.scan(&self.root, |node, step| {
            *node = node.child(step.as_ref())?;
            Some(*node)
        });
        Error {
            file: self.file.to_string(),
            line: Some(path.last().unwrap_or(&self.root).line),
            problem,
        }
    }
}

fn options() -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_documents = 100_000;
    budget.max_nodes = 1_000_000;
    budget.max_events = 4_000_000;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EXPANSION;
    // As kubectl reads `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = serde_saphyr::options::NonFiniteFloatPolicy::PassThrough;
    // A snippet could quote a credential from a neighbouring line.
    options.with_snippet = false;
    options
}

fn syntax_problem(error: &serde_saphyr::Error) -> String {
    let text = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    text.split(" at line ").next().unwrap_or(&text).to_owned()
}

/// Text from a web page may have no-break spaces. Nobody can see them, and the parser stumbles only later.
fn no_break_space_hint(text: &str, error_line: Option<u64>) -> Option<String> {
    let is_misplaced =
        |line: &str| line.contains(":\u{A0}") || line.trim_start_matches([' ', '-']).starts_with('\u{A0}');
    let (number, _) = (1..=error_line?)
        .zip(text.lines())
        .filter(|(_, line)| is_misplaced(line))
        .last()?;
    Some(format!(
        "; line {number} has a no-break space (U+00A0) where YAML needs a plain space"
    ))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    fn values(bytes: &[u8]) -> Result<Vec<Value>, String> {
        Ok(read("f", bytes)
            .map_err(|error| error.to_string())?
            .iter()
            .map(Document::value)
            .collect())
    }

    #[test]
    fn every_way_of_saving_gives_the_same_result() {
        let clean = "a: é\nb: [1, {c: 420}]\n";
        let utf16 =
            |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
        for saved in [
            clean.as_bytes().to_vec(),
            format!("\u{FEFF}{clean}").into_bytes(),
            clean.replace('\n', "\r\n").into_bytes(),
            utf16(&format!("\u{FEFF}{clean}"), u16::to_le_bytes),
            utf16(&format!("\u{FEFF}{clean}"), u16::to_be_bytes),
            format!("---\n# nothing\n---\n{clean}---\n").into_bytes(),
            b"{\n\t\"a\": \"\\u00e9\",\n\t\"b\": [1, {\"c\": 420}]\n}".to_vec(),
            "<<: &base {a: é}\nb: [1, {c: 0644}]".into(),
        ] {
            assert_eq!(
                values(&saved),
                Ok(vec![json!({"a": "é", "b": [1, {"c": 420}]})]),
                "{saved:?}"
            );
        }
    }

    #[test]
    fn a_short_git_hash_is_text() {
        let read = values("\u{FEFF}é: 1.5\r\n---\r\na: &hash 123e456 # why\r\nb: [*hash, 9e999]".as_bytes());
        assert_eq!(
            read,
            Ok(vec![
                json!({"é": 1.5}),
                json!({"a": "123e456", "b": ["123e456", "9e999"]})
            ])
        );
    }

    #[test]
    fn errors_name_file_line_and_field() {
        let documents = read("f", &b"a: [1]\n---\nb:\n  - 1\n  - two\n"[..]).unwrap();
        let error = documents[1]
            .parse::<BTreeMap<String, Vec<u8>>>()
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("f:5: b[1]: invalid type"), "{error}");
        assert_eq!(documents[1].error_at("b[0].absent", "no").to_string(), "f:4: no");
        for (bad, start) in [
            (&b"a: 1\na: 2"[..], "f:2: "),
            (b"a: 1\nb: \xe9", "f:2: not UTF-8"),
            (b"a: [", "f:"),
        ] {
            assert!(values(bad).unwrap_err().starts_with(start), "{:?}", values(bad));
        }
    }

    #[test]
    fn a_syntax_error_points_at_a_no_break_space_unless_it_is_inside_a_value() {
        for (bad, line) in [
            ("a:\u{A0}1\nb: 2", Some(1)),
            ("a: 1\nb:\u{A0}2\nc: 3", Some(2)),
            ("a:\n  -\u{A0}b\n  c: 3", Some(2)),
            ("a: 10\u{A0}km\nb: [", None),
        ] {
            let error = values(bad.as_bytes()).unwrap_err();
            let named = (1..=3).find(|line| error.contains(&format!("line {line} has a no-break space")));
            assert_eq!(named, line, "{error}");
        }
    }

    #[test]
    fn input_beyond_a_limit_is_refused() {
        let levels = (0..9).map(|n| format!("l{}: &l{} [{}]", n + 1, n + 1, format!("*l{n},").repeat(9)));
        let bomb = format!("l0: &l0 x\n{}", levels.collect::<Vec<_>>().join("\n"));
        for input in [bomb, "[".repeat(100_000), "#".repeat(MAX_BYTES + 1)] {
            assert!(values(input.as_bytes()).is_err());
        }
    }
}
