//! Gives every error response the body of a Kubernetes `Status`.
//!
//! kube judges a refusal by its body alone. But a gateway's body is not a `Status`, and API Priority and
//! Fairness puts `Retry-After` only in a header.

use http::{header::RETRY_AFTER, response::Parts};
use serde_json::{Value, json};
use taskaction_api::text;

/// A longer `Retry-After` is cut to this many seconds, so that a broken gateway cannot stop us for good.
const LONGEST_RETRY_AFTER: u64 = 300;
const FOREIGN_MESSAGE_LIMIT: usize = 512;

/// `hint` is added to the message.
pub fn as_status(head: &Parts, body: &[u8], hint: Option<&str>) -> Value {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let mut status = if json["kind"] == "Status" {
        json
    } else {
        let text = String::from_utf8_lossy(body);
        let words = text::capped(
            json["message"].as_str().unwrap_or(text.trim()),
            FOREIGN_MESSAGE_LIMIT,
        );
        let message = if words.is_empty() {
            head.status.to_string()
        } else {
            format!("{}: {words}", head.status)
        };
        json!({"kind": "Status", "status": "Failure", "message": message})
    };
    status["code"] = head.status.as_u16().into();
    if let Some(hint) = hint {
        status["message"] = format!("{}; {hint}", status["message"].as_str().unwrap_or_default()).into();
    }
    let header = head
        .headers
        .get(RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.trim().parse::<u64>().ok());
    if let Some(seconds) = header.max(status["details"]["retryAfterSeconds"].as_u64()) {
        if !status["details"].is_object() {
            status["details"] = json!({});
        }
        status["details"]["retryAfterSeconds"] = seconds.min(LONGEST_RETRY_AFTER).into();
    }
    status
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn the_http_status_and_headers_count_whatever_the_body() {
        for (code, retry_after, body, message, reason, seconds) in [
            (
                504,
                "",
                r#"{"message": "upstream timed out"}"#,
                "504 Gateway Timeout: upstream timed out",
                "",
                0,
            ),
            (
                429,
                "32",
                "Too many requests.\n",
                "429 Too Many Requests: Too many requests.",
                "",
                32,
            ),
            (
                404,
                "",
                r#"{"reason": "NotFound", "code": 200}"#,
                r#"404 Not Found: {"reason": "NotFound", "code": 200}"#,
                "",
                0,
            ),
            (503, "99999", "", "503 Service Unavailable", "", 300),
            (502, "soon", "[1]", "502 Bad Gateway: [1]", "", 0),
            (
                429,
                "2",
                r#"{"kind": "Status", "message": "slow", "reason": "Timeout", "details": 7}"#,
                "slow",
                "Timeout",
                2,
            ),
        ] {
            let (head, ()) = http::Response::builder()
                .status(code)
                .header(RETRY_AFTER, retry_after)
                .body(())
                .unwrap()
                .into_parts();
            let status: Status = serde_json::from_value(as_status(&head, body.as_bytes(), None)).unwrap();
            let retry_after = status.details.map_or(0, |details| details.retry_after_seconds);
            assert_eq!(
                (
                    status.code,
                    status.message.as_str(),
                    status.reason.as_str(),
                    retry_after
                ),
                (code, message, reason, seconds)
            );
        }
    }
}
