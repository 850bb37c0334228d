//! The three CEL expressions that give an object's state.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use taskaction_api::ResourceWork;

use super::expression::Scope;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub succeeded: Cow<'static, str>,
    pub failed: Cow<'static, str>,
    pub running: Cow<'static, str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleMatch {
    Waiting,
    Running,
    Succeeded,
    Failed,
}

impl Rules {
    pub const fn new(succeeded: &'static str, failed: &'static str, running: &'static str) -> Self {
        Self {
            succeeded: Cow::Borrowed(succeeded),
            failed: Cow::Borrowed(failed),
            running: Cow::Borrowed(running),
        }
    }

    /// The action's own expressions, over those of its kind. `None` if neither has one for success.
    pub fn of(work: &ResourceWork, built_in: Option<Self>) -> Option<Self> {
        let usual = built_in.or(work
            .succeeded_when
            .as_ref()
            .map(|_| Self::new("", "false", "true")))?;
        Some(Self {
            succeeded: work.succeeded_when.clone().map_or(usual.succeeded, Cow::Owned),
            failed: work.failed_when.clone().map_or(usual.failed, Cow::Owned),
            running: work.running_when.clone().map_or(usual.running, Cow::Owned),
        })
    }

    /// An error names the expression that cannot be evaluated, and why.
    pub fn evaluate(&self, object: &Value) -> Result<RuleMatch, String> {
        let rules = [
            ("failedWhen", &self.failed, RuleMatch::Failed),
            ("succeededWhen", &self.succeeded, RuleMatch::Succeeded),
            ("runningWhen", &self.running, RuleMatch::Running),
        ];
        let scope = Scope::new(object)?;
        let mut first = None;
        for (field, expression, matched) in rules {
            if scope
                .is_true(expression)
                .map_err(|why| format!("spec.resource.{field}: {why}"))?
            {
                first.get_or_insert(matched);
            }
        }
        Ok(first.unwrap_or(RuleMatch::Waiting))
    }
}
