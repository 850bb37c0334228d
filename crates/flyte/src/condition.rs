//! Condition actions, which have no workload and only wait for a signal.

use std::time::Duration;

use async_trait::async_trait;
use prost::Message;
use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp, duration, reason};
use taskaction_lifecycle::{Action, Failure, Fault, Report, Run, State, after, code};
use taskaction_plugin::{Plugin, Task, Work};

use crate::messages::{
    brief,
    core::{Literal, Primitive, Scalar, SimpleType, literal, literal_type, primitive, scalar},
    positive,
    workflow::ConditionAction,
};

pub struct Condition {
    /// Who has signalled it, if anyone has.
    signalled_by: Option<String>,
    created_at: Timestamp,
    /// How long it waits, or what is wrong with its spec.
    timeout: Result<Option<Duration>, String>,
}

impl Condition {
    pub fn of(action: &Action, spec: &TaskActionSpec, status: &TaskActionStatus) -> Self {
        Self {
            signalled_by: status
                .signal_value
                .as_ref()
                .map(|_| status.signalled_by.clone().unwrap_or_default()),
            created_at: action.created_at,
            timeout: decode(spec).map(|condition| positive(condition.timeout)),
        }
    }

    pub fn problem(&self) -> Option<&str> {
        self.timeout.as_ref().err().map(String::as_str)
    }

    /// A signal counts even if the timeout has passed by the time that we see it.
    fn report(&self, now: Timestamp) -> Report {
        let failed = |code, reason, message| Err(Failure::permanent(code, message).with_reason(reason));
        let resolution = match (&self.signalled_by, self.timeout.clone()) {
            (Some(who), _) => Ok(format!("signalled by \"{who}\"")),
            (None, Err(problem)) => failed(code::INVALID_SPEC, code::INVALID_SPEC, problem),
            (None, Ok(Some(limit))) if now >= after(self.created_at, limit) => failed(
                "ConditionTimedOut",
                reason::TIMED_OUT,
                format!("no signal came within {}", duration::format(limit)),
            ),
            (None, Ok(limit)) => {
                let recheck_after =
                    limit.map(|limit| after(self.created_at, limit).duration_since(now).unsigned_abs());
                return Report {
                    recheck_after,
                    ..Report::new(State::Paused {
                        message: "waiting for a signal".to_owned(),
                    })
                };
            }
        };
        Report::new(State::Resolved(resolution))
    }
}

pub struct ConditionPlugin;

#[async_trait]
impl Plugin for ConditionPlugin {
    fn name(&self) -> &'static str {
        "flyte"
    }

    fn accepts(&self, work: &Work) -> bool {
        work.custom::<Condition>().is_some()
    }

    async fn launch(&self, task: &Task, _: &Run) -> Result<Report, Fault> {
        let condition = task
            .work
            .custom::<Condition>()
            .ok_or_else(|| Fault::invalid_spec("not a condition"))?;
        Ok(condition.report(Timestamp::now()))
    }

    /// There is nothing to create, so a condition exists from the start.
    async fn observe(&self, task: &Task, run: &Run) -> Result<Option<Report>, Fault> {
        self.launch(task, run).await.map(Some)
    }
}

fn decode(spec: &TaskActionSpec) -> Result<ConditionAction, String> {
    let decoded = match spec
        .condition_spec
        .as_ref()
        .ok_or("it is not a condition action")?
        .0
        .as_slice()
    {
        [] => Err("is empty".to_owned()),
        bytes => ConditionAction::decode(bytes).map_err(|error| brief(&error)),
    };
    decoded.map_err(|problem| format!("spec.conditionSpec: {problem}"))
}

/// `text` as the binary literal that answers a condition, in the type that the condition declares.
pub fn signal_value(spec: &TaskActionSpec, text: &str) -> Result<Vec<u8>, String> {
    use primitive::Value::{Boolean, FloatValue, Integer, StringValue};
    let declared = match decode(spec)?.r#type.and_then(|it| it.r#type) {
        Some(literal_type::Type::Simple(simple)) => SimpleType::try_from(simple).ok(),
        _ => None,
    };
    let (value, wanted) = match declared {
        Some(SimpleType::Boolean) => (text.to_lowercase().parse().ok().map(Boolean), "true or false"),
        Some(SimpleType::Integer) => (text.parse().ok().map(Integer), "a whole number"),
        Some(SimpleType::Float) => (text.parse().ok().map(FloatValue), "a number"),
        Some(SimpleType::String) => (Some(StringValue(text.to_owned())), "text"),
        _ => return Err("its type is not a boolean, an integer, a float or a string".to_owned()),
    };
    let primitive = Primitive {
        value: Some(value.ok_or_else(|| format!("the answer must be {wanted}, not \"{text}\""))?),
    };
    let scalar = Scalar {
        value: Some(scalar::Value::Primitive(primitive)),
    };
    Ok(Literal {
        value: Some(literal::Value::Scalar(Box::new(scalar))),
        ..Literal::default()
    }
    .encode_to_vec())
}
