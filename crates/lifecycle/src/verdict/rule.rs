use regex::Regex;
use serde::Deserialize;

use crate::{ApiError, Verdict};

/// An administrator's verdict on refusals with a status code, a message, or both.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "RuleText")]
pub struct Rule {
    code: Option<u16>,
    message: Option<Regex>,
    verdict: RuleVerdict,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RuleVerdict {
    Denied,
    Wait,
    System,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleText {
    code: Option<u16>,
    message: Option<String>,
    verdict: RuleVerdict,
}

impl TryFrom<RuleText> for Rule {
    type Error = String;

    fn try_from(
        RuleText {
            code,
            message,
            verdict,
        }: RuleText,
    ) -> Result<Self, String> {
        if code.is_none() && message.is_none() {
            return Err("a rule needs a code, a message or both".to_owned());
        }
        if let Some(code) = code.filter(|code| !(400..600).contains(code)) {
            return Err(format!("code {code} is not an HTTP error status"));
        }
        let message = message
            .as_deref()
            .map(Regex::new)
            .transpose()
            .map_err(|error| format!("message: {error}"))?;
        Ok(Self {
            code,
            message,
            verdict,
        })
    }
}

impl Rule {
    pub(super) fn verdict_on(&self, error: &ApiError) -> Option<Verdict> {
        let matches = self.code.is_none_or(|code| code == error.code)
            && self
                .message
                .as_ref()
                .is_none_or(|pattern| pattern.is_match(&error.message));
        matches.then_some(match self.verdict {
            RuleVerdict::Denied => Verdict::Denied,
            RuleVerdict::Wait => Verdict::Wait,
            RuleVerdict::System => Verdict::System,
        })
    }
}
