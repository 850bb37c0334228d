//! Reads a label selector, for records that no API server can filter.

use kube::core::{Expression, Selector};

const FORMS: &str = "write it like team=vision,tier!=test,urgent,!old or 'team in (a,b)'";

pub fn parse(text: &str) -> Result<Selector, &'static str> {
    let mut is_in_a_set = false;
    let ends_a_term = |letter| {
        is_in_a_set = letter == '(' || (is_in_a_set && letter != ')');
        letter == ',' && !is_in_a_set
    };
    text.split(ends_a_term)
        .map(|text| term(text).ok_or(FORMS))
        .collect()
}

fn term(text: &str) -> Option<Expression> {
    let text = text.trim();
    Some(
        if let Some((head, values)) = text.strip_suffix(')').and_then(|it| it.split_once('(')) {
            let values = values.split(',').map(value).collect::<Option<_>>()?;
            match head.split_whitespace().collect::<Vec<_>>()[..] {
                [name, "in"] => Expression::In(key(name)?, values),
                [name, "notin"] => Expression::NotIn(key(name)?, values),
                _ => return None,
            }
        } else if let Some((name, unwanted)) = text.split_once("!=") {
            Expression::NotEqual(key(name)?, value(unwanted)?)
        } else if let Some((name, wanted)) = text.split_once("==").or(text.split_once('=')) {
            Expression::Equal(key(name)?, value(wanted)?)
        } else if let Some(name) = text.strip_prefix('!') {
            Expression::DoesNotExist(key(name)?)
        } else {
            Expression::Exists(key(text)?)
        },
    )
}

fn key(text: &str) -> Option<String> {
    value(text).filter(|key| !key.is_empty())
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    text.chars()
        .all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it))
        .then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    #[test]
    fn selects_as_kubectl_does() {
        let labels = [("team".to_owned(), "a".to_owned())].into();
        for (texts, expected) in [
            (
                &[
                    "team=a",
                    "team == a",
                    "team",
                    "!old",
                    "old!=a",
                    "team in (b, a),!old",
                ][..],
                Some(true),
            ),
            (
                &["team=b", "team!=a", "team,old", "team notin (a)", "team="],
                Some(false),
            ),
            (
                &["", "=a", "team=a,", "team in (a", "team is (a)", "team=a=b"],
                None,
            ),
        ] {
            for text in texts {
                assert_eq!(
                    super::parse(text).ok().map(|it| it.matches(&labels)),
                    expected,
                    "{text}"
                );
            }
        }
    }
}
