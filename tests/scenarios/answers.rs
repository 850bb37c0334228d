//! Answers of the API server, and of what stands before it, that are easily misjudged.

use std::time::Duration;

use serde_json::{Value, json};
use taskaction_testbed::{
    cluster::Cluster,
    proxy::Fault,
    scenario::Scenario,
    spec::{Edit, scripted},
    wait::eventually,
    webhook::await_refusal,
};

use crate::{Test, cli::taskaction, counters};

/// Applies a ValidatingAdmissionPolicy for one resource in the scenario's namespace.
async fn add_policy(scenario: &Scenario, resource: &str, policy: Value, binding: Value) -> Test {
    let name = &scenario.namespace;
    let constraints = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        "resourceRules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}],
    });
    let policy = policy.with("matchConstraints", constraints);
    let binding = binding
        .with("policyName", name)
        .with("validationActions", ["Deny"]);
    for (kind, spec) in [
        ("ValidatingAdmissionPolicy", policy),
        ("ValidatingAdmissionPolicyBinding", binding),
    ] {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        scenario.cluster.apply(&object).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_built_in_plugins_lasting_refusal_is_a_denial_after_one_create() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": scenario.namespace}, "handler": "runc"});
    scenario
        .cluster
        .apply(&class.with("scheduling.nodeSelector.pool", "a"))
        .await?;
    let account = json!({"metadata": {"name": "strict", "annotations": {"kubernetes.io/enforce-mountable-secrets": "true"}}});
    scenario
        .cluster
        .call("POST", &scenario.path("serviceaccounts"), &account)
        .await?;
    let pod = |field: &str, value: Value| scripted("exit 0").with(&format!("template.spec.{field}"), value);
    let secret = json!([{"name": "v", "secret": {"secretName": "other"}}]);
    let cases = [
        (pod("priority", json!(7)), "the integer value of priority"),
        (
            pod("preemptionPolicy", json!("Never")),
            "the string value of PreemptionPolicy",
        ),
        (
            pod("runtimeClassName", json!("absent")),
            "RuntimeClass \"absent\" not found",
        ),
        (
            pod("runtimeClassName", json!(scenario.namespace)).with("template.spec.nodeSelector.pool", "b"),
            "conflict: runtimeClass",
        ),
        (
            pod("overhead.cpu", json!("1")),
            "Overhead set without corresponding RuntimeClass",
        ),
        (
            pod("serviceAccountName", json!("strict")).with("template.spec.volumes", secret),
            "does not reference that secret",
        ),
    ];
    for (index, (spec, words)) in cases.iter().enumerate() {
        scenario.create(&format!("task{index}"), spec).await?;
        assert_eq!(
            counters(
                &scenario
                    .fails(&format!("task{index}"), "AdmissionDenied", words)
                    .await?
            ),
            [1, 0, 0]
        );
    }
    assert_eq!(scenario.proxy.count("POST pods"), cases.len());
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_policy_that_cannot_be_evaluated_yet_is_a_system_failure() -> Test {
    let (scenario, operator) = Scenario::with_operator("--system-failure-backoff=2s").await?;
    let policy = json!({"paramKind": {"apiVersion": "example.com/v1", "kind": "NotYet"}, "validations": [{"expression": "true"}]});
    add_policy(
        &scenario,
        "pods",
        policy,
        json!({"paramRef": {"name": "a", "parameterNotFoundAction": "Allow"}}),
    )
    .await?;
    let probe = json!({"metadata": {"name": "probe"}, "spec": scripted("")["template"]["spec"]});
    await_refusal(
        &scenario.cluster,
        &scenario.namespace,
        &probe,
        "failed to configure policy",
    )
    .await?;
    scenario.create("task", &scripted("exit 0")).await?;
    assert!(
        scenario
            .waits_for("task", "SystemFailure")
            .await?
            .message()
            .contains("failed to configure policy")
    );
    operator
        .answers("/metrics", 200, "cause=\"PolicyUnavailable\"} 1")
        .await?;
    scenario
        .kubectl(&format!(
            "delete validatingadmissionpolicy {}",
            scenario.namespace
        ))
        .await?;
    scenario.reaches("task", "Completed").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn retry_after_is_honoured_for_every_verb_and_counts_no_failure() -> Test {
    let verbs = ["POST pods", "PUT taskactions/status", "PATCH pods", "LIST pods"];
    let bodies = [
        "Too many requests, please try again later.\n",
        r#"{"message": "slow down"}"#,
    ];
    let checks = verbs
        .into_iter()
        .zip(bodies.into_iter().cycle())
        .map(async |(what, body)| {
            let scenario = Scenario::new().await?;
            scenario.proxy.spoil(
                what,
                [Fault::Gateway {
                    code: 429,
                    body,
                    retry_after: 4,
                }],
            );
            let _operator = scenario.operator("--max-system-failures=0").await?;
            scenario.create("task", &scripted("exit 0")).await?;
            assert_eq!(counters(&scenario.reaches("task", "Completed").await?), [1, 0, 0]);
            scenario.check().await?;
            let times: Vec<_> = scenario
                .proxy
                .calls()
                .into_iter()
                .filter(|call| call.what == what)
                .map(|call| call.at)
                .collect();
            assert!(times[1] - times[0] >= Duration::from_secs(4), "{what}: {times:?}");
            anyhow::Ok(())
        });
    futures::future::try_join_all(checks).await.map(drop)
}

#[tokio::test]
async fn after_a_gateways_timeout_no_other_target_is_tried() -> Test {
    let scenario = Scenario::new().await?;
    let config = scenario.write("config", &"targets: [{name: other, allowedNamespaces: ['*']}]")?;
    let _operator = scenario
        .operator(&format!("--config={config} --system-failure-backoff=1s"))
        .await?;
    scenario.proxy.spoil(
        "POST pods",
        [Fault::Gateway {
            code: 504,
            body: r#"{"message": "upstream timed out"}"#,
            retry_after: 0,
        }],
    );
    scenario
        .create("task", &scripted("exit 0").with("targets", ["local", "other"]))
        .await?;
    assert_eq!(
        scenario.reaches("task", "Completed").await?.attempt_history[0].target,
        "local"
    );
    assert!(
        scenario
            .event("SystemFailure")
            .await?
            .contains("504 Gateway Timeout: upstream timed out")
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn a_refused_status_write_shows_in_an_event_and_in_why() -> Test {
    let scenario = Scenario::new().await?;
    let policy = json!({"validations": [{"expression": "false", "message": "status is frozen"}]});
    add_policy(&scenario, "taskactions/status", policy, json!({})).await?;
    scenario.create("task", &json!({"sleep": "0s"})).await?;
    let dry_run = format!("{}/status?dryRun=All", scenario.action_path("task"));
    eventually(async || {
        anyhow::ensure!(
            scenario
                .cluster
                .call("PATCH", &dry_run, &json!({"status": {"attempts": 1}}))
                .await
                .is_err()
        );
        Ok(())
    })
    .await?;
    let _operator = scenario.operator("").await?;
    assert!(
        scenario
            .event("UpdateRefused")
            .await?
            .contains("status is frozen")
    );
    for command in ["why task", "why"] {
        let said = taskaction(&scenario, 0, command, "").await?;
        assert!(
            said.out.contains("UpdateRefused") && said.out.contains("cannot update the action"),
            "{said:?}"
        );
    }
    scenario
        .kubectl(&format!(
            "delete validatingadmissionpolicy {}",
            scenario.namespace
        ))
        .await?;
    scenario.reaches("task", "Completed").await?;
    assert!(
        !taskaction(&scenario, 0, "why task", "")
            .await?
            .out
            .contains("UpdateRefused")
    );
    Ok(())
}

/// The checker's own watches would be blind after the restore, so it is not asked.
#[tokio::test]
async fn a_restore_of_etcd_from_an_older_copy_is_noticed() -> Test {
    let scenario = Scenario::on(Cluster::private(true).await?).await?;
    scenario.create("early", &json!({"sleep": "1h"})).await?;
    scenario.cluster.with_etcd_stopped("cp -a etcd backup").await?;
    let _operator = scenario.operator("--watch-timeout=3s").await?;
    // The restored cluster must not reach this revision by itself while the test runs.
    for count in 0..1500 {
        let change = json!({"metadata": {"annotations": {"count": count.to_string()}}});
        scenario
            .cluster
            .call("PATCH", &scenario.path("serviceaccounts/default"), &change)
            .await?;
    }
    scenario.edit("early", json!({"abort": true})).await?;
    scenario.reaches("early", "Aborted").await?;
    scenario
        .cluster
        .with_etcd_stopped("rm -r etcd && mv backup etcd")
        .await?;
    scenario.reaches("early", "Executing").await?;
    scenario.create("late", &json!({"sleep": "0s"})).await?;
    scenario.reaches("late", "Completed").await.map(drop)
}

#[tokio::test]
async fn a_field_that_does_nothing_and_a_function_that_does_not_exist_are_named() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let unused = scripted("exit 0").with("envVars.A", "b");
    scenario.create("unused", &unused).await?;
    assert!(
        scenario
            .reaches("unused", "Completed")
            .await?
            .true_condition("FieldIgnored")
            .unwrap()
            .message
            .starts_with("spec.envVars")
    );
    let manifest = taskaction_testbed::spec::manifest("a", &unused);
    assert!(
        taskaction(&scenario, 0, "preview -f -", &manifest.to_string())
            .await?
            .err
            .contains("warning: <stdin>:1: spec.envVars")
    );
    let misspelt = format!("{manifest}\n---\n{}", manifest.clone().with("kind", "taskaction"));
    assert!(
        taskaction(&scenario, 2, "preview -f -", &misspelt)
            .await?
            .err
            .contains(":3: kind: is taskaction")
    );

    let rule = "self.status.conditions[0].type.startswith('C')";
    scenario
        .create(
            "job",
            &taskaction_testbed::spec::as_job(scripted("run")).with("resource.succeededWhen", rule),
        )
        .await?;
    scenario
        .fails("job", "InvalidSpec", "there is no function startswith")
        .await?;
    assert_eq!(scenario.proxy.count("POST jobs"), 0);
    scenario.check().await.map(drop)
}
