//! What users write, and what they read back.

use serde_json::json;
use taskaction_testbed::{
    scenario::Scenario,
    spec::{Edit, manifest, scripted},
};

use crate::Test;

#[tokio::test]
async fn the_schema_refuses_what_it_can_tell_is_wrong() -> Test {
    let scenario = Scenario::new().await?;
    let valid = || scripted("run").with("abort", true);
    scenario
        .kubectl_with("apply -f -", &manifest("old", &valid()).to_string())
        .await?;
    for (name, spec, complaint) in [
        ("new", json!({}), "set exactly one of"),
        ("new", valid().with("sleep", "1s"), "set exactly one of"),
        ("new", valid().with("retries", -1), "spec.retries"),
        ("new", valid().with("priority", 1_i64 << 31), "spec.priority"),
        (
            "new",
            valid().with("concurrency", json!({"key": "k", "limit": 9_999_999_999_i64})),
            "spec.concurrency.limit",
        ),
        (
            "new",
            valid().with("ttlSecondsAfterFinished", -1),
            "spec.ttlSecondsAfterFinished",
        ),
        ("new", valid().with("timeout", "10 minutes"), "spec.timeout"),
        ("new", valid().with("deadline", "0s"), "must be above zero"),
        ("new", valid().with("retrys", 1), "unknown field \"spec.retrys\""),
        (
            "new",
            valid().with("template.spec.restartPolicy", "OnFailure"),
            "spec.template.spec.restartPolicy",
        ),
        (
            "old",
            valid().with("template.spec.containers.0.image", "other"),
            "cannot be changed",
        ),
        (
            "old",
            valid().with("template.spec.hostNetwork", true),
            "cannot be changed",
        ),
        (
            "old",
            valid().with("template.metadata.labels.a", "b"),
            "cannot be changed",
        ),
        (
            "old",
            valid().with("primaryContainer", "main"),
            "cannot be changed",
        ),
        ("old", valid().with("sleep", "1s"), "cannot be changed"),
        ("old", json!({"abort": true}), "cannot be changed"),
        ("old", scripted("run"), "an abort cannot be undone"),
    ] {
        let answer = scenario
            .kubectl_with("apply -f -", &manifest(name, &spec).to_string())
            .await;
        assert!(
            answer
                .as_ref()
                .is_err_and(|error| error.to_string().contains(complaint)),
            "{spec}: {answer:?}"
        );
    }
    scenario
        .edit("old", json!({"retries": 3, "timeout": "1.5h"}))
        .await
        .map(drop)
}

#[tokio::test]
async fn what_the_schema_cannot_tell_fails_the_action_by_name() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let valid = || scripted("exit 0");
    for (number, (spec, code, words)) in [
        (
            valid().with("template.spec.containers.0.comand", ["x"]),
            "AdmissionDenied",
            "spec.containers[0].comand",
        ),
        (
            valid().with("template.metadata.labels.a", 1),
            "AdmissionDenied",
            "metadata.labels",
        ),
        (
            valid().with("primaryContainer", "other"),
            "InvalidSpec",
            "spec.primaryContainer",
        ),
        (
            valid().with("timeout", "9999999999999999999h"),
            "InvalidSpec",
            "spec.timeout",
        ),
        (valid().with("targets", ["east"]), "InvalidSpec", "spec.targets"),
        (
            valid().with("onOutOfMemory.limit", "8GB"),
            "InvalidSpec",
            "spec.onOutOfMemory.limit",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        scenario.create(&format!("task-{number}"), &spec).await?;
        scenario.fails(&format!("task-{number}"), code, words).await?;
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn any_legal_name_works() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let spec = scripted("exit 1").with("retries", 1).with("retryBackoff", "0s");
    let spec = spec.with("template.spec.containers.0.resources.requests.cpu", 0.5);
    for name in [
        "0".to_owned(),
        "a".repeat(253),
        "a".repeat(252) + "b",
        "a.".repeat(126) + "a",
    ] {
        scenario.create(&name, &spec).await?;
        assert_eq!(
            scenario
                .fails(&name, "NonZeroExit", "code 1")
                .await?
                .attempt_history
                .len(),
            2
        );
        let events = scenario.path(&format!("events?fieldSelector=involvedObject.name={name}"));
        scenario
            .object(&events, |list| list["items"][0].is_object())
            .await?;
    }
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn kubectl_shows_the_state_and_explains_the_fields() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    scenario.create("task", &scripted("exit 3")).await?;
    scenario
        .kubectl("wait --for=condition=Progressing=False --timeout=2m ta/task")
        .await?;
    let words = |table: String| table.split_whitespace().collect::<Vec<_>>().join(" ");
    let table = words(scenario.kubectl("get ta").await?);
    assert!(
        table.starts_with(
            "NAME STATUS REASON ATTEMPTS ITEMS DURATION AGE task PermanentFailure NonZeroExit 1 "
        ),
        "{table}"
    );
    let wide = words(scenario.kubectl("get ta -o wide").await?);
    assert!(
        wide.contains("AGE RUN ACTION TASKTYPE PROGRESSING SUCCEEDED FAILED SYSTEMFAILURES ERROR MESSAGE"),
        "{wide}"
    );
    assert!(
        wide.ends_with("False True 0 NonZeroExit container main exited with code 3"),
        "{wide}"
    );
    let explained = scenario.kubectl("explain taskaction.spec").await?
        + &scenario.kubectl("explain taskaction.status").await?;
    assert!(
        explained.contains("Further attempts") && !explained.contains("<no description>"),
        "{explained}"
    );
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn an_object_that_cannot_be_decoded_holds_up_nothing() -> Test {
    let scenario = Scenario::new().await?;
    // The server takes both: nesting beyond our parser's depth, and a time that only its pattern allows.
    let deep = (0..200).fold(json!(0), |inner, _| json!([inner]));
    let deep = manifest("deep", &scripted("exit 0").with("template.spec.extra", deep));
    scenario.kubectl_with("create -f -", &deep.to_string()).await?;
    scenario.create("odd", &scripted("exit 0")).await?;
    let status = json!({"status": {"failingSince": "2030-01-01T00:00:00+99:00"}});
    scenario
        .cluster
        .call("PATCH", &(scenario.action_path("odd") + "/status"), &status)
        .await?;
    scenario.create("sound", &scripted("exit 0")).await?;

    let operator = scenario.operator("").await?;
    scenario.reaches("sound", "Completed").await?;
    assert!(scenario.event("InvalidSpec").await?.contains("spec.template"));
    assert!(
        scenario
            .event("Undecodable")
            .await?
            .contains("status.failingSince")
    );
    operator.shows("taskaction_undecodable 1").await?;
    scenario
        .kubectl("delete taskaction deep odd --timeout=2m")
        .await?;
    operator.shows("taskaction_undecodable 0").await?;
    scenario.check().await.map(drop)
}

#[tokio::test]
async fn an_action_that_fills_the_store_still_gets_its_last_status() -> Test {
    let (scenario, _operator) = Scenario::with_operator("").await?;
    let padded = |bytes| {
        scripted("exit 0").with(
            "template.spec",
            json!({"containers": [{"name": "x".repeat(bytes)}]}),
        )
    };
    // Within 8 KiB of etcd's limit, and its error quotes the padding.
    scenario.create("task", &padded(1_564_000)).await?;
    let status = scenario.fails("task", "AdmissionDenied", "is invalid").await?;
    assert!(status.message().len() <= 128);
    scenario.check().await.map(drop)
}
