use serde_json::json;

use super::{build, env};
use crate::{
    pod::{Lookups, secrets},
    task::FlyteTask,
    tests::{encoded, task_of},
};

#[test]
fn native_secrets_are_references_by_flytes_names() {
    let wanted = json!([{"key": "k", "mountRequirement": "ENV_VAR", "envVar": "TOKEN"}, {"key": "Cert", "mountRequirement": "FILE", "envVar": "CERT"}]);
    let template = encoded(
        json!({"container": {"env": [{"key": "TOKEN", "value": "own"}]}, "securityContext": {"secrets": wanted}}),
    );
    let with = |webhook| {
        task_of(
            template.clone(),
            json!({"webhook": webhook}),
            json!({"secrets": "native"}),
            json!({"domain": "development"}),
        )
        .unwrap()
    };
    let first_candidates = |task: &FlyteTask| secrets::likeliest(task).map_err(|fault| fault.message);
    let task = with(json!({}));
    let pod = build(
        &task,
        &Lookups {
            secrets: first_candidates(&task).unwrap(),
            ..Lookups::default()
        },
    )
    .unwrap();
    let container = &pod["spec"]["containers"][0];
    let reference = json!({"name": "2f4c61615bddaddf91f81891b7de6dfd", "key": "u__org__flyte__domain__development__project__p__key__k"});
    assert_eq!(
        container["env"][0],
        json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": reference}})
    );
    assert!(
        env(container).contains(&"CERT=/etc/flyte/secrets/Cert".to_owned())
            && !env(container).contains(&"TOKEN=own".to_owned())
    );
    assert_eq!(
        pod["spec"]["volumes"][0]["projected"]["sources"][0]["secret"]["items"][0]["path"],
        "Cert"
    );
    assert!(pod["metadata"]["labels"].get("inject-flyte-secrets").is_none());
    let elsewhere = with(json!({"embeddedSecretManagerConfig": {"type": "AWS"}}));
    assert!(
        first_candidates(&elsewhere)
            .err()
            .unwrap()
            .contains("set flyte.secrets to webhook")
    );
}
