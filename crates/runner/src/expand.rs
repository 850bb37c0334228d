//! Expands `$(NAME)` by the kubelet's rules.

use std::ffi::{OsStr, OsString};

/// `$$` becomes `$`. A reference to an unknown variable stays as it is, and a value is not expanded again.
pub fn expand<'a>(text: &str, value_of: impl Fn(&str) -> Option<&'a OsStr>) -> OsString {
    let mut expanded = OsString::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push(before);
        if let Some((name, after)) = after.strip_prefix('(').and_then(|it| it.split_once(')')) {
            match value_of(name) {
                Some(value) => expanded.push(value),
                None => expanded.push(format!("$({name})")),
            }
            rest = after;
        } else {
            expanded.push("$");
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded.push(rest);
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_kubelet() {
        for (text, expected) in [
            ("--lr=$(A)/$(A)", "--lr=$(B)/$(B)"),
            ("$$(A) $$$(A) $$", "$(A) $$(B) $"),
            ("$(date) $A $ $(A", "$(date) $A $ $(A"),
        ] {
            assert_eq!(
                expand(text, |name| (name == "A").then_some(OsStr::new("$(B)"))),
                expected
            );
        }
    }
}
