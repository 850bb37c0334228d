use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{ApiError, Cause, Rule, Verdict, classify};

fn captured(case: &Value) -> ApiError {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let body = &case["body"];
    let causes = body["details"]["causes"].as_array().into_iter().flatten();
    ApiError {
        code: u16::try_from(case["http"].as_u64().unwrap()).unwrap(),
        reason: text(&body["reason"]),
        message: text(body.get("message").unwrap_or(body)),
        object_name: text(&body["details"]["name"]),
        causes: causes
            .map(|cause| (text(&cause["reason"]), text(&cause["message"])))
            .collect(),
        retry_after: None,
    }
}

fn refusal(code: u16, message: &str) -> ApiError {
    ApiError {
        code,
        message: message.to_owned(),
        object_name: "task-0".to_owned(),
        ..ApiError::default()
    }
}

#[test]
fn every_captured_refusal_gets_its_verdict() {
    let table: Value = serde_json::from_str(include_str!("refusals.json")).unwrap();
    let cases = table["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 34);
    for case in cases {
        let error = captured(case);
        let fault = classify(&error, &[]);
        let verdict = match fault.cause {
            Cause::NameTaken => "adopt-if-ours".to_owned(),
            _ => format!("{:?}", fault.verdict).to_lowercase(),
        };
        assert_eq!(verdict, case["verdict"], "{}", case["case"]);
        assert_ne!(fault.cause, Cause::Unknown, "{}", case["case"]);
        assert_eq!(fault.message, error.message);
    }
}

#[test]
fn words_alone_give_the_same_verdict_unless_only_the_code_told() {
    let table: Value = serde_json::from_str(include_str!("refusals.json")).unwrap();
    let differs = |case: &&Value| {
        let error = captured(case);
        let worded = format!("Error creating: {}", captured(case).message);
        classify(&ApiError::from_message(&worded), &[]).verdict != classify(&error, &[]).verdict
    };
    let names: Vec<_> = table["cases"]
        .as_array()
        .unwrap()
        .iter()
        .filter(differs)
        .map(|case| &case["case"])
        .collect();
    assert_eq!(
        names,
        [
            "webhook-own-backend-500",
            "webhook-429",
            "bad-quantity",
            "request-too-large",
            "namespace-terminating"
        ]
    );
}

#[test]
fn the_servers_words_are_found_in_each_controllers_report() {
    let words = "admission webhook \"policy\" denied the request: no, not today";
    for report in [
        format!("(combined from similar events): Error creating: {words}"),
        format!("(combined from similar events): Failed to create head Pod flyte/, {words}"),
        format!(
            "failed to run spark-submit: Failure executing: POST at: https://host/pods. Message: {words}. Received status: Status(code=400)\n\tat"
        ),
    ] {
        let fault = classify(&ApiError::from_message(&report), &[]);
        assert_eq!((fault.verdict, fault.message.as_str()), (Verdict::Denied, words));
    }
}

#[test]
fn refusals_that_were_not_captured() {
    let forbidden = |why: &str| refusal(403, &format!("pods \"task-0\" is forbidden: {why}"));
    let quota = |figures: &str| forbidden(&format!("exceeded quota: team, requested: {figures}"));
    for (error, verdict, cause) in [
        (
            forbidden("status unknown for quota: team, resources: pods"),
            Verdict::Wait,
            Cause::Quota,
        ),
        (
            forbidden("not yet ready to handle request"),
            Verdict::System,
            Cause::ServerError,
        ),
        (
            forbidden("[minimum cpu usage per Pod is 1, but request is 0]"),
            Verdict::Denied,
            Cause::LimitRange,
        ),
        (
            forbidden("unable to validate against any security context constraint: [provider restricted-v2]"),
            Verdict::Denied,
            Cause::PodSecurity,
        ),
        (
            forbidden("pod node label selector conflicts with its namespace node label selector"),
            Verdict::Denied,
            Cause::Admission,
        ),
        (
            forbidden("image policy webhook backend denied one or more images: old"),
            Verdict::Denied,
            Cause::Admission,
        ),
        (
            forbidden("insufficient quota to consume: requests.storage"),
            Verdict::Denied,
            Cause::Quota,
        ),
        (
            forbidden("unable to CREATE pods at this time because there was an error enforcing limit ranges"),
            Verdict::System,
            Cause::ServerError,
        ),
        (
            forbidden("cannot set blockOwnerDeletion if an ownerReference refers to a resource"),
            Verdict::System,
            Cause::RBAC,
        ),
        (
            forbidden("a check that we have never met"),
            Verdict::System,
            Cause::Unknown,
        ),
        (
            quota("memory=1Gi,pods=1, used: memory=0,pods=2, limited: memory=1G,pods=2"),
            Verdict::Denied,
            Cause::Quota,
        ),
        (
            quota("memory=1G, used: memory=1Mi, limited: memory=1000M"),
            Verdict::Wait,
            Cause::Quota,
        ),
        (
            refusal(409, "Operation cannot be fulfilled on resourcequotas \"team\""),
            Verdict::Wait,
            Cause::Quota,
        ),
        (refusal(504, "Timeout"), Verdict::System, Cause::ServerError),
        (refusal(418, ""), Verdict::System, Cause::Unknown),
    ] {
        let fault = classify(&error, &[]);
        assert_eq!(
            (fault.verdict, fault.cause),
            (verdict, cause),
            "{}",
            error.message
        );
    }
}

#[test]
fn the_first_matching_rule_comes_before_ours() {
    let rules: Vec<Rule> = serde_json::from_value(json!([
        {"code": 403, "message": "licen[cs]es", "verdict": "wait"},
        {"message": "licences", "verdict": "system"},
    ]))
    .unwrap();
    let verdict = |code, why: &str| {
        classify(&refusal(code, &format!("admission webhook \"x\": {why}")), &rules).verdict
    };
    assert_eq!(verdict(403, "no licences"), Verdict::Wait);
    assert_eq!(verdict(400, "no licences"), Verdict::System);
    assert_eq!(verdict(403, "no"), Verdict::Denied);
}

#[test]
fn a_rule_that_cannot_work_is_refused() {
    for (rule, complaint) in [
        (json!({"verdict": "wait"}), "needs a code"),
        (json!({"code": 200, "verdict": "wait"}), "code 200"),
        (json!({"message": "(", "verdict": "wait"}), "unclosed group"),
        (json!({"code": 403, "verdict": "retry"}), "unknown variant"),
    ] {
        let error = serde_json::from_value::<Rule>(rule).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_webhook_cannot_pose_as_another_admission_check(
        code in (400..500u16).prop_filter("throttling is a wait", |code| *code != 429),
        words in "(.{0,9} is forbidden: )?(exceeded quota: |User \"|failed calling webhook)?.{0,30}",
    ) {
        let fault = classify(&refusal(code, &format!("admission webhook \"x\" denied the request: {words}")), &[]);
        prop_assert_eq!((fault.verdict, fault.cause), (Verdict::Denied, Cause::Webhook));
    }
}
