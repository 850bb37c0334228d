//! Gives each refusal by an API server its verdict.

mod forbidden;
mod quota;
mod rule;

use std::time::Duration;

pub use quota::QuotaRefusal;
pub use rule::Rule;

use crate::{
    Cause, Fault,
    Verdict::{self, Denied, System, Wait},
};

/// The parts of a Kubernetes `Status` that a verdict depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApiError {
    pub code: u16,
    pub reason: String,
    pub message: String,
    /// `details.name`. Admission sets it, while authorization refuses a create before the name is read.
    pub object_name: String,
    /// The reason and message of each of `details.causes`.
    pub causes: Vec<(String, String)>,
    pub retry_after: Option<Duration>,
}

impl ApiError {
    /// A refusal of which only the message is left, as in another controller's Event.
    pub fn from_message(text: &str) -> Self {
        let message = servers_words(text);
        let code = match explanation(message) {
            _ if message.starts_with("admission webhook \"") => 400,
            _ if message.starts_with("Operation cannot be fulfilled") => 409,
            _ if message.starts_with("Internal error") => 500,
            why if why.len() < message.len() => 403,
            _ if message.contains("\" is invalid: ") => 422,
            _ => 500,
        };
        let causes = vec![(String::new(), explanation(message).to_owned())];
        Self {
            code,
            message: message.to_owned(),
            object_name: "its Pod".to_owned(),
            causes,
            ..Self::default()
        }
    }
}

/// The API server's message, without what each controller writes around it in its Event.
fn servers_words(event: &str) -> &str {
    let of_kuberay = || {
        let of_a_worker = || event.split_once("Failed to create worker Pod ");
        event
            .split_once("Failed to create head Pod ")
            .or_else(of_a_worker)?
            .1
            .split_once(", ")
    };
    let of_spark = || {
        event
            .split_once("Failure executing: ")?
            .1
            .split_once(". Message: ")
    };
    match event
        .split_once("Error creating: ")
        .or_else(of_kuberay)
        .or_else(of_spark)
    {
        Some((_, message)) => message
            .split_once(". Received status: ")
            .map_or(message, |(message, _)| message),
        None => event,
    }
}

/// The verdict on a refused create: the first of the administrator's rules that matches, else ours.
///
/// On [`Cause::NameTaken`] the caller must check whether the existing object is its own.
pub fn classify(error: &ApiError, rules: &[Rule]) -> Fault {
    let (built_in, cause) = built_in_verdict(error);
    let (verdict, cause) = match rules.iter().find_map(|rule| rule.verdict_on(error)) {
        Some(verdict) if verdict != built_in => (verdict, Cause::Rule),
        _ => (built_in, cause),
    };
    let message = match error.message.as_str() {
        "" => &format!("the server answered {} without a message", error.code),
        message => message,
    };
    Fault {
        retry_after: error.retry_after,
        ..Fault::new(verdict, cause, message)
    }
}

fn built_in_verdict(error: &ApiError) -> (Verdict, Cause) {
    // A webhook chooses its own code, reason and message, so its denial can look like any other. The
    // API server adds this prefix, which is the only part that can be relied on.
    let from_webhook = error.message.starts_with("admission webhook \"");
    let mut causes = error.causes.iter().map(|(_, message)| message.as_str());
    let from_policy = causes.find(|message| {
        ["ValidatingAdmissionPolicy '", "policy '"]
            .iter()
            .any(|opening| message.starts_with(opening))
    });
    match error.code {
        429 => (Wait, Cause::Throttled),
        500.. if from_webhook => (System, Cause::WebhookUnavailable),
        _ if from_webhook => (Denied, Cause::Webhook),
        400..500 if let Some(message) = from_policy => policy_verdict(message),
        400 | 422 => (Denied, Cause::Invalid),
        401 => (System, Cause::Unauthorized),
        403 => forbidden::verdict(error),
        404 => (System, Cause::NotFound),
        409 if error.reason == "AlreadyExists" => (System, Cause::NameTaken),
        409 if error.message.contains("resourcequotas") => (Wait, Cause::Quota),
        413 => (Denied, Cause::TooLarge),
        500.. => server_error(&error.message),
        _ => (System, Cause::Unknown),
    }
}

impl Fault {
    /// The name of the webhook that the API server could not call, if that is what this fault is.
    pub fn unavailable_webhook(&self) -> Option<&str> {
        let (_, rest) = self.message.split_once("failed calling webhook \"")?;
        rest.split('"')
            .next()
            .filter(|_| self.cause == Cause::WebhookUnavailable)
    }
}

/// A policy also refuses when it cannot be evaluated at all, as when the CRD of its parameter is not
/// served yet. That passes, and says nothing about the Pod.
fn policy_verdict(message: &str) -> (Verdict, Cause) {
    let why = message.split_once(" denied request: ").map_or("", |(_, why)| why);
    if why.starts_with("failed to configure policy") || why.starts_with("failed to configure binding") {
        (System, Cause::PolicyUnavailable)
    } else {
        (Denied, Cause::AdmissionPolicy)
    }
}

fn server_error(message: &str) -> (Verdict, Cause) {
    if message.contains("failed calling webhook") {
        (System, Cause::WebhookUnavailable)
    } else if message.contains("request is too large") || message.contains("message larger than max") {
        (Denied, Cause::TooLarge)
    } else {
        (System, Cause::ServerError)
    }
}

/// What follows `pods "name" is forbidden: `.
fn explanation(message: &str) -> &str {
    message
        .split_once(" is forbidden: ")
        .map_or(message, |(_, why)| why)
}
