//! A refusal that will never change ends the action at once.

use serde_json::{Value, json};
use taskaction_api::ErrorKind;
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, scripted},
    webhook::{Answer, Webhook, await_refusal},
};

use crate::{Test, blame, counters};

async fn is_denied(scenario: &Scenario, spec: Value, check: &str, words: &str) -> Test {
    let pod = json!({"metadata": {"name": "probe"}, "spec": spec["template"]["spec"]});
    await_refusal(
        &scenario.cluster,
        &scenario.namespace,
        &pod,
        words.split('"').next().unwrap_or(words),
    )
    .await?;
    let operator = scenario.operator("").await?;
    scenario.create("task", &spec.with("retries", 5)).await?;
    let status = scenario.fails("task", "AdmissionDenied", words).await?;
    assert_eq!(
        (status.reason(), status.plugin_phase.as_deref()),
        ("PermanentFailure", Some("PhasePermanentFailure"))
    );
    assert_eq!(
        (blame(&status), counters(&status)),
        (Some((ErrorKind::User, check)), [1, 0, 0])
    );
    assert!(scenario.event("AdmissionDenied").await?.contains(words));
    operator
        .shows(&format!(
            "taskaction_admission_denials_total{{cause=\"{check}\"}} 1"
        ))
        .await?;
    operator
        .shows("taskaction_finished_total{outcome=\"failed\",code=\"AdmissionDenied\"} 1")
        .await?;
    scenario.check().await?;
    assert_eq!(
        (
            scenario.proxy.count("POST pods"),
            scenario.proxy.count("PUT taskactions/status")
        ),
        (1, 1)
    );
    Ok(())
}

#[tokio::test]
async fn by_a_webhook_for_a_missing_secret() -> Test {
    let scenario = Scenario::new().await?;
    let _webhook = Webhook::for_secrets(&scenario.cluster, &scenario.namespace, |_| Answer::Allow).await?;
    let env = json!([{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "test1", "key": "token"}}}]);
    let words = r#"admission webhook "policy.example.com" denied the request: secret "test1" does not exist"#;
    is_denied(
        &scenario,
        scripted("exit 0").with("template.spec.containers.0.env", env),
        "Webhook",
        words,
    )
    .await
}

#[tokio::test]
async fn of_an_invalid_pod() -> Test {
    let resources = json!({"requests": {"cpu": 2}, "limits": {"cpu": 1}});
    let spec = scripted("exit 0").with("template.spec.containers.0.resources", resources);
    is_denied(
        &Scenario::new().await?,
        spec,
        "Invalid",
        "spec.containers[0].resources.requests",
    )
    .await
}

#[tokio::test]
async fn by_an_admission_policy() -> Test {
    let scenario = Scenario::new().await?;
    let name = &scenario.namespace;
    let api = "admissionregistration.k8s.io/v1";
    let policy = json!({
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        },
        "validations": [{"expression": "false", "message": "use the team registry", "reason": "Forbidden"}],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (kind, spec) in [
        ("ValidatingAdmissionPolicy", policy),
        ("ValidatingAdmissionPolicyBinding", binding),
    ] {
        scenario
            .cluster
            .apply(&json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}))
            .await?;
    }
    is_denied(
        &scenario,
        scripted("exit 0"),
        "AdmissionPolicy",
        "use the team registry",
    )
    .await
}

#[tokio::test]
async fn by_pod_security() -> Test {
    let scenario = Scenario::new().await?;
    scenario
        .kubectl(&format!(
            "label namespace {} pod-security.kubernetes.io/enforce=restricted",
            scenario.namespace
        ))
        .await?;
    is_denied(
        &scenario,
        scripted("exit 0"),
        "PodSecurity",
        "violates PodSecurity",
    )
    .await
}

#[tokio::test]
async fn by_a_limit_range() -> Test {
    let scenario = Scenario::new().await?;
    let range = json!({"metadata": {"name": "small"}, "spec": {"limits": [{"type": "Container", "max": {"memory": "1Gi"}}]}});
    scenario
        .cluster
        .call("POST", &scenario.path("limitranges"), &range)
        .await?;
    let spec = scripted("exit 0").with("template.spec.containers.0.resources.limits.memory", "2Gi");
    is_denied(
        &scenario,
        spec,
        "LimitRange",
        "maximum memory usage per Container is 1Gi",
    )
    .await
}

#[tokio::test]
async fn of_a_request_above_the_whole_quota() -> Test {
    let scenario = Scenario::new().await?;
    scenario.quota(json!({"requests.cpu": "2"})).await?;
    let spec = scripted("exit 0").with("template.spec.containers.0.resources.requests.cpu", 4);
    is_denied(&scenario, spec, "Quota", "requested: requests.cpu=4").await
}

#[tokio::test]
async fn an_administrators_rule_makes_a_denial_a_wait() -> Test {
    let scenario = Scenario::new().await?;
    let deny = async |_| Answer::Deny(403, "no licences left".to_owned());
    let _webhook = Webhook::start(&scenario.cluster, &scenario.namespace, &["CREATE"], deny).await?;
    let config = scenario.write(
        "config",
        &"verdictRules: [{code: 403, message: 'licen[cs]es', verdict: wait}]",
    )?;
    let _operator = scenario.operator(&format!("--config={config}")).await?;
    scenario.create("task", &scripted("exit 0")).await?;
    assert!(
        scenario
            .waits_for("task", "Rule")
            .await?
            .message()
            .contains("no licences left")
    );
    scenario
        .kubectl(&format!(
            "delete validatingwebhookconfiguration {}",
            scenario.namespace
        ))
        .await?;
    assert_eq!(counters(&scenario.reaches("task", "Completed").await?), [1, 0, 0]);
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_huge_message_is_cut_at_a_character() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let deny = async |_| Answer::Deny(400, "\u{1b}€".repeat(750_000));
    let _webhook = Webhook::start(&scenario.cluster, &scenario.namespace, &["CREATE"], deny).await?;
    scenario.create("task", &scripted("exit 0")).await?;
    let status = scenario.fails("task", "AdmissionDenied", "€\u{FFFD}€").await?;
    assert!(status.message().len() <= 8192 && status.message().ends_with("[...]"));
    scenario.check().await.map(drop)
}
