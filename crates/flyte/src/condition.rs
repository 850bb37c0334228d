//! Condition actions: no workload, only a wait for a signal.

use std::time::Duration;

use prost::Message;
use taskaction_api::{TaskActionSpec, TaskActionStatus, Timestamp, condition, duration, reason};
use taskaction_lifecycle::{Decision, Failure, Note, after, code, set_condition, set_progress};

use crate::{
    FlyteAction,
    messages::{
        brief,
        core::{Literal, Primitive, Scalar, SimpleType, literal, literal_type, primitive, scalar},
        positive,
        workflow::ConditionAction,
    },
};

pub struct Condition {
    created_at: Timestamp,
    /// How long it waits, or what is wrong with its spec.
    timeout: Result<Option<Duration>, String>,
}

impl Condition {
    pub(crate) fn of(action: &FlyteAction<'_>) -> Self {
        let timeout = decode(action.spec).map(|condition| positive(condition.timeout));
        Self { created_at: action.subject.created_at, timeout }
    }

    pub fn problem(&self) -> Option<&str> {
        self.timeout.as_ref().err().map(String::as_str)
    }

    /// The next step of a condition that has not ended. A signal beats a deadline that has passed.
    pub fn decide(&self, status: &TaskActionStatus, now: Timestamp) -> Decision {
        let mut decision = Decision::keeping(status.clone());
        let failure = |code, reason, message| Failure::permanent(code, message).with_reason(reason);
        let ending = match self.timeout.clone() {
            _ if status.signal_value.is_some() => {
                Ok(format!("signalled by \"{}\"", status.signalled_by.as_deref().unwrap_or_default()))
            }
            Err(problem) => Err(failure(code::INVALID_SPEC, code::INVALID_SPEC, problem)),
            Ok(Some(limit)) if now >= after(self.created_at, limit) => Err(failure(
                "ConditionTimedOut",
                reason::TIMED_OUT,
                format!("no signal came within {}", duration::format(limit)),
            )),
            Ok(limit) => {
                set_progress(&mut decision.status, true, (reason::PAUSED, "waiting for a signal"), now);
                decision.wake_at = limit.map(|limit| after(self.created_at, limit));
                return decision;
            }
        };
        let (kind, why) = match &ending {
            Ok(message) => (condition::SUCCEEDED, ("Signaled", message.as_str())),
            Err(failure) => (condition::FAILED, (failure.reason, failure.message.as_str())),
        };
        set_progress(&mut decision.status, false, why, now);
        set_condition(&mut decision.status, kind, true, why, now);
        decision.status.error_state = ending.as_ref().err().map(Failure::to_state);
        decision.notes.push(ending.map_or_else(Note::Failed, |_| Note::Succeeded));
        decision
    }
}

fn decode(spec: &TaskActionSpec) -> Result<ConditionAction, String> {
    let decoded = match spec.condition_spec.as_ref().ok_or("it is not a condition action")?.0.as_slice() {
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
    let scalar = Scalar { value: Some(scalar::Value::Primitive(primitive)) };
    Ok(Literal { value: Some(literal::Value::Scalar(Box::new(scalar))), ..Literal::default() }
        .encode_to_vec())
}
