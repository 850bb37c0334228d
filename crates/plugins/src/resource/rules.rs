//! The three CEL expressions that give an object's state.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use taskaction_api::ResourceWork;

use super::expression::Scope;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub succeeded: String,
    pub failed: String,
    pub running: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleMatch {
    Waiting,
    Running,
    Succeeded,
    Failed,
}

impl Rules {
    /// The action's own expressions, over those of its kind. `None` if neither has one for success.
    pub fn of(work: &ResourceWork, built_in: Option<Self>) -> Option<Self> {
        let (succeeded, failed, running) = match built_in {
            Some(Self { succeeded, failed, running }) => (Some(succeeded), failed, running),
            None => (None, "false".to_owned(), "true".to_owned()),
        };
        Some(Self {
            succeeded: work.succeeded_when.clone().or(succeeded)?,
            failed: work.failed_when.clone().unwrap_or(failed),
            running: work.running_when.clone().unwrap_or(running),
        })
    }

    /// An error names the expression that cannot be evaluated, and why.
    pub fn evaluate(&self, object: &Value) -> Result<RuleMatch, String> {
        let rules = [
            ("failedWhen", &self.failed, RuleMatch::Failed),
            ("succeededWhen", &self.succeeded, RuleMatch::Succeeded),
            ("runningWhen", &self.running, RuleMatch::Running),
        ];
        let (scope, mut first) = (Scope::new(object)?, None);
        for (field, expression, matched) in rules {
            if scope.is_true(expression).map_err(|why| format!("spec.resource.{field}: {why}"))? {
                first.get_or_insert(matched);
            }
        }
        Ok(first.unwrap_or(RuleMatch::Waiting))
    }
}
