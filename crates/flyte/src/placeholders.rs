//! `{{ .name }}`, as Flyte writes it in command lines and log links.

use std::sync::LazyLock;

use regex::Regex;

static PLACEHOLDER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\{\{\s*[.$]([^{}\s]+)\s*\}\}").ok());

/// Replaces each placeholder for which `value_of` has a value, and leaves the others as written.
pub fn fill<E>(text: &str, mut value_of: impl FnMut(&str) -> Result<Option<String>, E>) -> Result<String, E> {
    let mut filled = String::new();
    let mut copied = 0;
    for found in PLACEHOLDER.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        if let Some(value) = value_of(&found[1])? {
            filled.extend([&text[copied..found.get_match().start()], &value]);
            copied = found.get_match().end();
        }
    }
    Ok(filled + &text[copied..])
}
