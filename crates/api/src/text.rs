//! Makes other people's text safe to store and to print.

const CUT_MARK: &str = " [...]";
/// In a message, all that follows this is the task's own text.
pub const TASKS_WORDS: &str = "; it wrote: ";

/// A message as far as it may go into an Event or a log, which more people can read than a task's output.
pub fn without_tasks_words(message: &str) -> &str {
    message.split(TASKS_WORDS).next().unwrap_or_default()
}

/// The start of `text` in at most `limit` bytes, with control characters replaced.
pub fn capped(text: &str, limit: usize) -> String {
    let mut kept = String::with_capacity(text.len().min(limit));
    for character in text.chars().filter(|c| *c != '\r').map(printable) {
        if kept.len() + character.len_utf8() > limit {
            kept.truncate(kept.floor_char_boundary(limit.saturating_sub(CUT_MARK.len())));
            kept.push_str(if limit < CUT_MARK.len() { "" } else { CUT_MARK });
            break;
        }
        kept.push(character);
    }
    kept
}

/// The start of an object's name in at most `limit` bytes, fit to have a suffix added.
pub fn name_stem(name: &str, limit: usize) -> &str {
    name[..name.floor_char_boundary(limit)].trim_end_matches(['.', '-'])
}

/// An error and its causes on one line, leaving out a cause that its parent already quotes.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

fn printable(character: char) -> char {
    let reorders_text = matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    if reorders_text || (character.is_control() && !matches!(character, '\n' | '\t')) {
        char::REPLACEMENT_CHARACTER
    } else {
        character
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn keeps_what_fits_and_marks_a_cut() {
        for (text, limit, expected) in [
            ("whole", 5, "whole"),
            ("two\r\nlines", 20, "two\nlines"),
            ("\x1b[31mred", 20, "\u{FFFD}[31mred"),
            ("ééééééé", 11, "éé [...]"),
        ] {
            assert_eq!(capped(text, limit), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_fits_and_is_stable(text in any::<Vec<char>>(), limit in 0..64usize) {
            let once = capped(&String::from_iter(text), limit);
            prop_assert!(once.len() <= limit);
            prop_assert!(!once.contains(['\x1b', '\0', '\r']));
            prop_assert_eq!(capped(&once, limit), once);
        }
    }
}
